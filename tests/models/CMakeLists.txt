# The C++ itself, in those cases of the models that a test can bring about.
weft_add_test(mirrored_test INTERNAL LABEL faults TIMEOUT 60 SOURCES guard.cpp shm.cpp)

if(WEFT_SANITIZE)
  return()  # the models do not depend on how Weft is built
endif()
find_program(SPIN spin)
if(NOT SPIN)
  message(STATUS "spin is missing, so the models of tests/models are not checked")
  return()
endif()

# weft_check_model(MODEL EXPECTED [MACRO...]): see ./check.
function(weft_check_model model expected)
  string(JOIN . name Model ${model} ${ARGN})
  add_test(NAME ${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml ${expected} ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS models TIMEOUT 120 ENVIRONMENT SPIN=${SPIN})
endfunction()

weft_check_model(guard correct)
foreach(mutation NO_MEMBARRIER NO_COMPILER_FENCE FORGET_OWNER LIGHTEN_AT_ONCE LIGHTEN_FORGETS)
  weft_check_model(guard assertion ${mutation})
endforeach()
weft_check_model(guard deadlock LOCK_STAYS_INSIDE)

weft_check_model(shm correct)
foreach(mutation
    NO_RECHECK ONE_RECHECK DISARM_CANCELS NO_PEER_FENCE NO_SLEEPER_FENCE NO_LAST_POLL NO_IDLE_SCAN SILENT_AWAKE)
  weft_check_model(shm assertion ${mutation})
endforeach()

weft_check_model(shm correct ROOM)
foreach(mutation NO_RECHECK NO_PEER_FENCE NO_LAST_POLL)
  weft_check_model(shm assertion ROOM ${mutation})
endforeach()

# The socket library: against plain TCP, call by call, and under other people's programs.
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

# A sanitized library cannot be preloaded into programs that are not.
if(WEFT_SANITIZE)
  return()
endif()
# Those of the label `servers` need the packages of `make test-sockets`.
foreach(suite_and_label run:sockets relay:sockets servers:servers python:servers)
  string(REPLACE ":" ";" pair ${suite_and_label})
  list(GET pair 0 suite)
  list(GET pair 1 label)
  add_test(NAME sockets.${suite} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${suite}.py)
  set_tests_properties(sockets.${suite} PROPERTIES LABELS ${label} TIMEOUT 600
    ENVIRONMENT "BUILD_DIRECTORY=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}")
endforeach()

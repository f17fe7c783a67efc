# Tests that run the command, the examples and an installed copy from outside, as their users do.
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

set(suites command run perf doctor examples)
if(NOT WEFT_SANITIZE)  # a sanitized library is not for installing
  list(APPEND suites headers install)
endif()
set(compilers CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER} PYTHON=${WEFT_PYTHON})
foreach(suite ${suites})
  add_test(NAME programs.${suite} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${suite}.py)
  set_tests_properties(programs.${suite} PROPERTIES LABELS programs TIMEOUT 400
    ENVIRONMENT "BUILD_DIRECTORY=${PROJECT_BINARY_DIR};SANITIZE=${WEFT_SANITIZE};${compilers}")
endforeach()
if(install IN_LIST suites)
  set_tests_properties(programs.install PROPERTIES COST 60)  # it takes longest, so it starts first
endif()
# Where they cannot have a network of their own, these share the host's port 7400.
list(REMOVE_ITEM suites command headers)
list(TRANSFORM suites PREPEND programs.)
set_tests_properties(${suites} PROPERTIES RESOURCE_LOCK port_7400)

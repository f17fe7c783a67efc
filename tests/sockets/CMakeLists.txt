# The socket library: against plain TCP, call by call, and under other people's programs.
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

function(add_sockets_suite suite label)
  add_test(NAME sockets.${suite} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${suite}.py)
  set_tests_properties(sockets.${suite} PROPERTIES LABELS ${label} TIMEOUT 600)
  set_property(TEST sockets.${suite} PROPERTY ENVIRONMENT BUILD_DIRECTORY=${PROJECT_BINARY_DIR}
    SANITIZE=${WEFT_SANITIZE} PYTHONPATH=${PROJECT_SOURCE_DIR})
endfunction()

file(GLOB script_sources CONFIGURE_DEPENDS script/*.cpp)
add_executable(sockets_script ${script_sources})
target_include_directories(sockets_script PRIVATE ..)
target_link_libraries(sockets_script PRIVATE Threads::Threads)
weft_allow_socket_preload(sockets_script)
add_sockets_suite(differential sockets)

weft_add_test(sockets_test LABEL sockets SOURCES
  handovers.cpp hostile.cpp interruptions.cpp rig.cpp transfers.cpp waits.cpp)
target_include_directories(sockets_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(sockets_test PRIVATE SOCKETS_LIBRARY="$<TARGET_FILE:weft-sockets>")
weft_allow_socket_preload(sockets_test)
add_dependencies(sockets_test weft-sockets)

# A sanitized library cannot be preloaded into programs that are not.
if(WEFT_SANITIZE)
  return()
endif()
add_sockets_suite(run sockets)
add_sockets_suite(relay sockets)
# These need the packages of `make test-sockets`.
add_sockets_suite(servers servers)
add_sockets_suite(python servers)

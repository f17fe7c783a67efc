set(front ${PROJECT_SOURCE_DIR}/src/front/ucp)
weft_add_test(ucp_parts_test LABEL ucp INTERNAL TIMEOUT 60 LIBRARIES weft_ucp_settings SOURCES
  settings.cpp tray.cpp ${front}/config.cpp ${front}/status.cpp)

if(WEFT_SANITIZE)
  # libucp.so.0 is never sanitized, so this program has a copy of the shell that is.
  add_executable(ucp_caller caller.c ${front}/shell/shell.cpp)
  target_include_directories(ucp_caller PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(ucp_caller PRIVATE WEFT_ENGINE="../lib/weft/$<TARGET_FILE_NAME:weft-ucp>")
  target_link_libraries(ucp_caller PRIVATE ucx_headers Boost::headers Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(ucp_caller weft-ucp-shell)
  add_test(NAME ucp.first_calls COMMAND ucp_caller)
  add_test(NAME ucp.preload COMMAND env LD_PRELOAD=$<TARGET_FILE:weft-ucp-shell> grep -q libucp /proc/self/maps)
  set_tests_properties(ucp.first_calls ucp.preload PROPERTIES LABELS ucp TIMEOUT 60)
  return()
endif()

foreach(program caller loader)
  add_executable(ucp_${program} ${program}.c)
  target_link_libraries(ucp_${program} PRIVATE weft-ucp-shell Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(ucp_${program} PROPERTIES SKIP_BUILD_RPATH ON)  # the tests preload the shell
endforeach()
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
set(variables BUILD_DIRECTORY=${PROJECT_BINARY_DIR} PYTHONPATH=${PROJECT_SOURCE_DIR}
  UCX_HEADERS=${UCX_INCLUDE_DIR} CC=${CMAKE_C_COMPILER} PRIVATE_OPENSSL=$<BOOL:${WEFT_PRIVATE_OPENSSL}>
  STATIC_LIBSTDCXX=$<BOOL:${WEFT_HAVE_STATIC_LIBSTDCXX}>)
add_test(NAME ucp.shell COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_shell.py)
set_tests_properties(ucp.shell PROPERTIES LABELS ucp TIMEOUT 120 ENVIRONMENT "${variables}")

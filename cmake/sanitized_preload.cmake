# For a program that the socket library is preloaded into. Clang links ThreadSanitizer into the program, where its
# interceptors would run before the library's wrappers, and it cannot follow instrumented code inside a blocking call.
# As a shared library it comes after them.
function(weft_allow_socket_preload target)
  if(WEFT_SANITIZE STREQUAL thread AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.tsan-${CMAKE_SYSTEM_PROCESSOR}.so
      OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
    cmake_path(GET runtime PARENT_PATH directory)
    target_link_options(${target} PRIVATE -shared-libsan LINKER:-rpath,${directory})
  endif()
endfunction()

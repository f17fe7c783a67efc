# Makes a target a program in strict C99 that uses libweft.
function(weft_c_program target)
  set_target_properties(${target} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_compile_options(${target} PRIVATE -pedantic)
  target_link_libraries(${target} PRIVATE weft::weft)
  if(WEFT_SANITIZE)  # the library then needs the C++ part of the sanitizer's run time
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  endif()
endfunction()

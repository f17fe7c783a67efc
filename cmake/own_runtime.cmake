# For what runs in other programs' processes or environments, where libstdc++ may be older than Weft needs: links a
# copy of that, and of {fmt}.
include(CheckLinkerFlag)
check_linker_flag(CXX -static-libstdc++ WEFT_HAVE_STATIC_LIBSTDCXX)
if(NOT WEFT_HAVE_STATIC_LIBSTDCXX)
  message(WARNING "There is no libstdc++.a, so jobs under `weft run` will load the system's libstdc++: see docs/building.md")
endif()

function(weft_use_own_runtime target)
  target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src/base/own_fmt/fmt.cpp)
  target_link_options(${target} PRIVATE LINKER:--as-needed)
  if(WEFT_HAVE_STATIC_LIBSTDCXX AND NOT WEFT_SANITIZE)  # a sanitizer must intercept the C++ library
    target_link_options(${target} PRIVATE -static-libstdc++)
  endif()
endfunction()

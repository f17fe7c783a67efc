# weft_precompile(TARGET GROUP [header...]): in a sanitizer's build, precompiles the common standard headers and those
# given, once for all targets of GROUP, which must have the same options. It saves over a second on each unit.
#
# Other builds go without, so that they notice a missing #include, and so that clang-tidy can read their commands.
function(weft_precompile target group)
  if(NOT WEFT_SANITIZE OR NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)  # g++ needs the same definitions too
    return()
  endif()
  get_property(owner GLOBAL PROPERTY weft_precompiled_${group})
  if(owner)
    target_precompile_headers(${target} REUSE_FROM ${owner})
  else()
    set_property(GLOBAL PROPERTY weft_precompiled_${group} ${target})
    target_precompile_headers(${target} PRIVATE <algorithm> <atomic> <chrono> <deque> <filesystem> <functional> <map>
      <memory> <mutex> <optional> <random> <span> <string> <thread> <vector> ${ARGN})
  endif()
endfunction()

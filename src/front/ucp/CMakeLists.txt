# UCX's UCP API: a shell, which programs load, and the engine, which the shell opens at the first call.
find_path(UCX_INCLUDE_DIR ucp/api/ucp.h)
if(NOT UCX_INCLUDE_DIR)
  message(STATUS "UCX's headers were not found: libucp.so.0 is left out")
  return()
endif()
add_library(ucx_headers INTERFACE)
target_include_directories(ucx_headers SYSTEM INTERFACE ${UCX_INCLUDE_DIR})

file(GLOB sources CONFIGURE_DEPENDS settings/*.cpp)
add_library(weft_ucp_settings STATIC ${sources})  # the tests link it too
target_link_libraries(weft_ucp_settings PUBLIC weft_core ucx_headers)

# The engine loads no library of which the program may later want its own copy.
file(GLOB sources CONFIGURE_DEPENDS *.cpp calls/*.cpp engine/*.cpp)
add_library(weft-ucp MODULE ${sources})
target_link_libraries(weft-ucp PRIVATE weft_ucp_settings weft_core ucx_headers)
target_compile_options(weft-ucp PRIVATE -fno-semantic-interposition)
if(WEFT_HAVE_VERBS)
  target_sources(weft-ucp PRIVATE ${PROJECT_SOURCE_DIR}/src/rdma/on_demand.cpp)
  set_target_properties(weft-ucp PROPERTIES WEFT_VERBS_ON_DEMAND ON)
endif()
weft_use_own_runtime(weft-ucp)

add_library(weft-ucp-shell SHARED shell/shell.cpp)
target_include_directories(weft-ucp-shell PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weft-ucp-shell PUBLIC ucx_headers PRIVATE Boost::headers ${CMAKE_DL_LIBS})
target_compile_definitions(weft-ucp-shell PRIVATE WEFT_ENGINE="$<TARGET_FILE_NAME:weft-ucp>")
set_target_properties(weft-ucp-shell PROPERTIES OUTPUT_NAME ucp SUFFIX .so.0)
add_dependencies(weft-ucp-shell weft-ucp)
if(WEFT_SANITIZE)  # it is also preloaded into programs that have no sanitizer, such as sh
  target_compile_options(weft-ucp-shell PRIVATE -fno-sanitize=all)
  target_link_options(weft-ucp-shell PRIVATE -fno-sanitize=all)
endif()

function(weft_ucp_library target exports)
  # nodelete: Open MPI unloads its components, while a worker that was never destroyed still has its thread.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:--as-needed
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${exports})
  if(NOT WEFT_SANITIZE)  # a sanitizer's symbols are in the program
    target_link_options(${target} PRIVATE LINKER:-z,defs)
  endif()
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft SKIP_BUILD_RPATH ON)
  install(TARGETS ${target} LIBRARY DESTINATION lib/weft)
endfunction()
weft_ucp_library(weft-ucp engine/exports.map)
weft_ucp_library(weft-ucp-shell shell/exports.map)

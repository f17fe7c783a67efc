# The verbs layer, if rdma-core is there. WEFT_HAVE_VERBS says so, to CMake and to the compiler.
include(CheckCSourceCompiles)
option(WEFT_RDMA "Build the RDMA links if rdma-core is installed" ON)

# Most of what verbs offers is an enumerator or a field, which only compiling can find.
function(weft_probe result header library expression)
  set(CMAKE_REQUIRED_LIBRARIES ${library})
  check_c_source_compiles("#include <${header}>\nint main(void) { return (int)(long)(${expression}); }" ${result})
endfunction()

if(WEFT_RDMA)
  # The newest call that Weft uses. Every upstream feature that it asks a device about is older.
  weft_probe(WEFT_HAVE_VERBS infiniband/verbs.h ibverbs "ibv_query_qp_data_in_order(0, IBV_WR_SEND, 0)")
else()
  unset(WEFT_HAVE_VERBS CACHE)
endif()
target_compile_definitions(weft_core PUBLIC WEFT_HAVE_VERBS=$<BOOL:${WEFT_HAVE_VERBS}>)
if(NOT WEFT_HAVE_VERBS)
  message(STATUS "Weft: the RDMA links are left out; they need WEFT_RDMA and rdma-core 36 or later (libibverbs-dev)")
  return()
endif()

file(GLOB rdma_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
target_sources(weft_core PRIVATE ${rdma_sources})
target_link_libraries(weft_core PUBLIC ibverbs)

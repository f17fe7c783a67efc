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

file(GLOB rdma_sources CONFIGURE_DEPENDS rdma/*.cpp link/rc/*.cpp)
list(FILTER rdma_sources EXCLUDE REGEX "/(capabilities|on_demand).cpp$")
target_sources(weft_core PRIVATE ${rdma_sources})
# A target with this property has on_demand.cpp instead.
target_link_libraries(weft_core PUBLIC $<$<NOT:$<BOOL:$<TARGET_PROPERTY:WEFT_VERBS_ON_DEMAND>>>:ibverbs>)

weft_probe(WEFT_HAVE_MLX5 infiniband/mlx5dv.h mlx5 "mlx5dv_is_supported(0) + MLX5DV_CONTEXT_MASK_NUM_LAG_PORTS")
weft_probe(WEFT_HAVE_RDMACM rdma/rdma_cma.h rdmacm "rdma_create_event_channel()")
add_library(weft_rdma_capabilities STATIC rdma/capabilities.cpp)
target_compile_definitions(weft_core PUBLIC WEFT_HAVE_MLX5=$<BOOL:${WEFT_HAVE_MLX5}>)
target_compile_definitions(weft_rdma_capabilities PRIVATE WEFT_HAVE_RDMACM=$<BOOL:${WEFT_HAVE_RDMACM}>)
target_link_libraries(weft_rdma_capabilities
  PUBLIC weft_core PRIVATE $<$<BOOL:${WEFT_HAVE_MLX5}>:mlx5> $<$<BOOL:${WEFT_HAVE_RDMACM}>:rdmacm>)

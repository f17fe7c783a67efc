weft_add_test(rdma_test INTERNAL LABEL rdma SOURCES decisions_test.cpp round_trip_test.cpp)

# Needs the two devices of tools/rdma-lab, so it is run by `make test-rdma` and not by ctest.
add_executable(rdma_lab_test EXCLUDE_FROM_ALL port_test.cpp rc_test.cpp replacements.cpp stale_test.cpp)
target_link_libraries(rdma_lab_test PRIVATE weft_test_support weft_core)
add_executable(rdma_paths_test EXCLUDE_FROM_ALL paths_test.cpp ../multipath/traffic.cpp)
target_link_libraries(rdma_paths_test PRIVATE weft_test_support weft)
add_dependencies(rdma_lab_test rdma_paths_test)
if(TARGET weft-fi)
  target_sources(rdma_lab_test PRIVATE provider_test.cpp ../provider/node.cpp)
  target_link_libraries(rdma_lab_test PRIVATE libfabric)
  target_compile_definitions(rdma_lab_test PRIVATE PROVIDER_PATH="${PROJECT_BINARY_DIR}/lib/libfabric")
  add_dependencies(rdma_lab_test weft-fi)
endif()

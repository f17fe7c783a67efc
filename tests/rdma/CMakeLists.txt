weft_add_test(rdma_test INTERNAL LABEL rdma SOURCES decisions_test.cpp)

# Needs the two devices of tools/rdma-lab, so it is run by `make test-rdma` and not by ctest.
add_executable(rdma_lab_test EXCLUDE_FROM_ALL port_test.cpp rc_test.cpp)
target_link_libraries(rdma_lab_test PRIVATE weft_test_support weft_core)

foreach(name idle_peers matching patterns)
  add_executable(bench_${name} ${name}.cpp)
  target_link_libraries(bench_${name} PRIVATE weft::weft)
endforeach()

# For `instructions`; it needs valgrind's header. The release's counts were taken with calls through the PLT, which is
# how a user's program makes them.
add_executable(bench_instructions EXCLUDE_FROM_ALL instructions.cpp)
target_link_libraries(bench_instructions PRIVATE weft::weft)
target_compile_options(bench_instructions PRIVATE -fplt)

# `compare` builds these two itself. They are named here so that the linters know how to read them.
add_executable(bench_floor EXCLUDE_FROM_ALL floor.cpp)
find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  add_executable(bench_mpi EXCLUDE_FROM_ALL mpi_bench.c)
  target_link_libraries(bench_mpi PRIVATE MPI::MPI_C)
  add_executable(bench_allreduce mpi_allreduce.c)
  target_link_libraries(bench_allreduce PRIVATE MPI::MPI_C)
endif()

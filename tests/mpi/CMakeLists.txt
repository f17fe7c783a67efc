# Unmodified MPI programs on the provider. They load it into programs that were built without a sanitizer.
set(WEFT_MPI_PREFIXES "$ENV{WEFT_MPI_PREFIXES}" CACHE STRING
  "More installations of Open MPI, MPICH or libfabric to test with, as a list of their prefixes")
if(WEFT_SANITIZE)
  return()
endif()

function(add_mpi_test name test launcher layout ranks program)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh
    ${test} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weft ${launcher} ${layout} ${ranks} ${program})
  set_tests_properties(${name} PROPERTIES LABELS mpi TIMEOUT 120 PROCESSORS 2 SKIP_RETURN_CODE 77)
endfunction()

function(add_mpi_checks name launcher program)
  foreach(layout shm tcp split)
    foreach(ranks 2 4 8)
      add_mpi_test(mpi.${name}.${layout}.${ranks} check ${launcher} ${layout} ${ranks} ${program})
    endforeach()
  endforeach()
endfunction()

find_package(MPI REQUIRED COMPONENTS C)
find_program(HPCC hpcc REQUIRED)
find_program(LAMMPS lmp REQUIRED)
add_executable(mpi_check check.c)
target_link_libraries(mpi_check PRIVATE MPI::MPI_C)
add_mpi_checks(system ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:mpi_check>)
add_mpi_test(mpi.hpcc hpcc ${MPIEXEC_EXECUTABLE} shm 4 ${HPCC})
add_mpi_test(mpi.lammps lammps ${MPIEXEC_EXECUTABLE} shm 4 ${LAMMPS})

foreach(prefix IN LISTS WEFT_MPI_PREFIXES)
  cmake_path(GET prefix FILENAME name)
  set(program ${CMAKE_CURRENT_BINARY_DIR}/mpi_check_${name})
  add_custom_command(OUTPUT ${program} DEPENDS check.c COMMAND ${CMAKE_COMMAND} -E env
    OMPI_CC=${CMAKE_C_COMPILER} MPICH_CC=${CMAKE_C_COMPILER}
    ${prefix}/bin/mpicc -O2 -Wl,-rpath,${prefix}/lib ${CMAKE_CURRENT_SOURCE_DIR}/check.c -o ${program})
  add_custom_target(mpi_check_for_${name} ALL DEPENDS ${program})
  add_mpi_checks(${name} ${prefix}/bin/mpiexec ${program})
endforeach()

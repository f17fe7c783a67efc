// Rank 0 starts more sends than WEFT_COPY_LIMIT holds, or than MPICH's queue has cells, before any is received.
#include <mpi.h>
#include <stdio.h>

enum { count = 39000, size = 8192 };

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  static char data[size];
  static MPI_Request sends[count];
  if (rank == 0) {
    for (int i = 0; i < count; ++i) MPI_Isend(data, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &sends[i]);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  for (int i = 0; i < count; ++i) {
    if (rank == 0) {
      MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
    } else {
      MPI_Recv(data, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
  }
  if (rank == 0) puts("all checks passed");
  return MPI_Finalize();
}

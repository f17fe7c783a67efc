// What Open MPI's mtl/ofi gets wrong: a matched receive into a datatype with gaps, and of a synchronous send.
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Datatype gaps;
  MPI_Type_vector(2, 1, 2, MPI_INT, &gaps);
  MPI_Type_commit(&gaps);

  int in[3] = {0, 0, 0};
  for (int sender = 0; sender < 2; ++sender) {
    if (rank == sender) {
      MPI_Ssend((int[]){7, 9}, 2, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
    } else {
      MPI_Message message;
      MPI_Mprobe(sender, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
      MPI_Mrecv(in, 1, gaps, &message, MPI_STATUS_IGNORE);
    }
  }
  if (in[0] != 7 || in[1] != 0 || in[2] != 9) MPI_Abort(MPI_COMM_WORLD, 1);
  if (rank == 0) puts("all checks passed");
  return MPI_Finalize();
}

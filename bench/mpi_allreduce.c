// The mean time of a one-word allreduce. With more ranks than cores, it shows what a hop costs when a rank must wait
// for its turn on a core.
#include <mpi.h>
#include <stdio.h>

enum { warm_up = 200, rounds = 20000 };

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  double start = 0;
  for (int round = -warm_up; round < rounds; ++round) {
    if (round == 0) start = MPI_Wtime();
    int sum = 0;
    MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (sum != round * ranks) MPI_Abort(MPI_COMM_WORLD, 1);
  }
  if (rank == 0) printf("allreduce_%d %.1f us\n", ranks, (MPI_Wtime() - start) / rounds * 1e6);
  return MPI_Finalize();
}

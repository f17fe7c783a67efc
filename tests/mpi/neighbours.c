// The ranks of one host know of each other, and share a window. Rank 0 prints how many are on its host.
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm host;
  int rank, local_rank, local_size;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &local_rank);
  MPI_Comm_size(host, &local_size);

  MPI_Win window;
  int* mine;
  MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, host, &mine, &window);
  MPI_Win_fence(0, window);
  *mine = 100 + local_rank;
  MPI_Win_fence(0, window);
  int wrong = 0;
  for (int other = 0; other < local_size; ++other) {
    MPI_Aint size;
    int unit;
    int* theirs;
    MPI_Win_shared_query(window, other, &size, &unit, &theirs);
    wrong += *theirs != 100 + other;
  }
  MPI_Win_free(&window);

  int ranks;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int step = 1; step < ranks; ++step) {  // so that every rank sends to every host
    int theirs;
    MPI_Sendrecv(&wrong, 1, MPI_INT, (rank + step) % ranks, 0, &theirs, 1, MPI_INT, (rank + ranks - step) % ranks, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    wrong += theirs;
  }
  if (rank == 0 && wrong == 0) printf("all checks passed, with %d ranks on this host\n", local_size);
  return MPI_Finalize();
}

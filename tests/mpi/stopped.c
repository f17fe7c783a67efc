// stopped SECONDS: rank 1 is stopped for that long three times: before rank 0 has connected to it, while rank 0 sends
// to it, and while rank 0 closes.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int rank;
static double seconds;

// Rank 0 returns in the middle of the stop.
static void stop_rank_1(void) {
  if (rank == 0) {
    usleep(100000);
    return;
  }
  char command[100];
  snprintf(command, sizeof command, "(sleep %f; kill -CONT %d) &", seconds, getpid());
  if (system(command) != 0) abort();
  raise(SIGSTOP);
}

static void exchange(void) {
  int token = 0;
  for (int sender = 0; sender < 2; ++sender) {
    if (rank == sender) {
      MPI_Ssend(&token, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
    } else {
      MPI_Recv(&token, 1, MPI_INT, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  seconds = atof(argv[1]);
  for (int round = 0; round < 2; ++round) {
    stop_rank_1();
    exchange();
  }
  stop_rank_1();
  MPI_Finalize();
  if (rank == 0) puts("all checks passed");
  return 0;
}

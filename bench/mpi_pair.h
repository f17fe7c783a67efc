// What the MPI benchmarks between two ranks share: their start, their timing and their output.
// Each runs as `mpirun -n 2 PROGRAM [seconds for each figure] [how many figures]`, and prints "name value unit" lines.
#pragma once

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { KIB = 1 << 10, MIB = 1 << 20 };

static int rank, peer, figures_left = -1;
static double budget = 0.3;

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "%s\n", what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void start(int* argc, char*** argv) {
  int ranks = 0;
  MPI_Init(argc, argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  require(ranks == 2, "this needs exactly two ranks");
  peer = 1 - rank;
  if (*argc > 1) budget = strtod((*argv)[1], NULL);
  if (*argc > 2) figures_left = (int)strtol((*argv)[2], NULL, 10);
}

// Seconds per call of `step`: the count doubles until one batch fills half the budget.
static double seconds_per(void (*step)(size_t), size_t size) {
  step(size);
  for (long calls = 1;; calls *= 2) {
    MPI_Barrier(MPI_COMM_WORLD);
    double took = -MPI_Wtime();
    for (long i = 0; i < calls; ++i) step(size);
    took += MPI_Wtime();
    MPI_Bcast(&took, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    if (took >= budget / 2) return took / (double)calls;
  }
}

static void report(const char* name, double value, const char* unit) {
  if (rank == 0) printf("%s %.4f %s\n", name, value, unit), fflush(stdout);
  if (--figures_left == 0) MPI_Finalize(), exit(0);
}

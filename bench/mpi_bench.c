// Point-to-point figures for any MPI stack, between two ranks, so that stacks compare on the same work.
// Build: mpicc -O2 mpi_bench.c -o mpi_bench      Run: mpirun -n 2 mpi_bench [seconds each] [how many figures]
// Output: "name value unit", one figure a line. Every message is stamped and checked at both ends.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW = 64, DEPTH = 10000, MIB = 1 << 20, ARENA = 256 * MIB };

static int rank, peer, figures_left = -1;
static double budget = 0.3;
static char* arena;
static uint64_t serial;

static void stamp(char* at, int size, uint64_t value) {
  memcpy(at, &value, 8);
  memcpy(at + size - 8, &value, 8);
}

static void check(const char* at, int size, uint64_t value) {
  if (memcmp(at, &value, 8) == 0 && memcmp(at + size - 8, &value, 8) == 0) return;
  fprintf(stderr, "wrong data in a message of %d bytes\n", size);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void ping_pong(int size, int unused) {
  (void)unused;
  for (int sender = 0; sender < 2; ++sender, ++serial) {
    if (rank == sender) {
      stamp(arena, size, serial);
      MPI_Send(arena, size, MPI_BYTE, peer, 1, MPI_COMM_WORLD);
    } else {
      MPI_Recv(arena + MIB, size, MPI_BYTE, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      check(arena + MIB, size, serial);
    }
  }
}

// `window` messages in flight, each in a buffer of its own, then one acknowledgement.
static void stream(int size, int window) {
  MPI_Request requests[ARENA / MIB];
  for (int i = 0; i < window; ++i) {
    char* at = arena + i * size;
    if (rank == 0) {
      stamp(at, size, serial + i);
      MPI_Isend(at, size, MPI_BYTE, peer, 2, MPI_COMM_WORLD, &requests[i]);
    } else {
      MPI_Irecv(at, size, MPI_BYTE, peer, 2, MPI_COMM_WORLD, &requests[i]);
    }
  }
  MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
  if (rank == 0) {
    MPI_Recv(NULL, 0, MPI_BYTE, peer, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  } else {
    for (int i = 0; i < window; ++i) check(arena + i * size, size, serial + i);
    MPI_Send(NULL, 0, MPI_BYTE, peer, 3, MPI_COMM_WORLD);
  }
  serial += window;
}

// `depth` receives with distinct tags, matched in the opposite order to their posting.
static void deep_queue(int size, int depth) {
  static MPI_Request requests[DEPTH];
  if (rank == 1)
    for (int i = 0; i < depth; ++i) MPI_Irecv(arena + i * size, size, MPI_BYTE, peer, i, MPI_COMM_WORLD, &requests[i]);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0)
    for (int i = depth - 1; i >= 0; --i) {
      stamp(arena + i * size, size, serial + i);
      MPI_Isend(arena + i * size, size, MPI_BYTE, peer, i, MPI_COMM_WORLD, &requests[i]);
    }
  MPI_Waitall(depth, requests, MPI_STATUSES_IGNORE);
  for (int i = 0; i < depth; ++i) check(arena + i * size, size, serial + i);
  serial += depth;
}

// Seconds per call of `step`: the count doubles until one batch fills half the budget.
static double seconds_per(void (*step)(int, int), int size, int arg) {
  step(size, arg);
  for (long count = 1;; count *= 2) {
    MPI_Barrier(MPI_COMM_WORLD);
    double took = -MPI_Wtime();
    for (long i = 0; i < count; ++i) step(size, arg);
    took += MPI_Wtime();
    MPI_Bcast(&took, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    if (took >= budget / 2) return took / (double)count;
  }
}

static void report(const char* name, double value, const char* unit) {
  if (rank == 0) printf("%s %.3f %s\n", name, value, unit), fflush(stdout);
  if (--figures_left == 0) MPI_Finalize(), exit(0);
}

int main(int argc, char** argv) {
  int ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  arena = aligned_alloc(4096, ARENA);
  if (ranks != 2 || !arena) {
    fprintf(stderr, "needs exactly two ranks and 256 MiB for each\n");
    MPI_Abort(MPI_COMM_WORLD, 2);
  }
  peer = 1 - rank;
  if (argc > 1) budget = atof(argv[1]);
  if (argc > 2) figures_left = atoi(argv[2]);
  memset(arena, 1, ARENA);

  report("latency_8", seconds_per(ping_pong, 8, 0) / 2 * 1e6, "us");
  report("latency_4K", seconds_per(ping_pong, 4096, 0) / 2 * 1e6, "us");
  report("rate_8", WINDOW / seconds_per(stream, 8, WINDOW) / 1e6, "Mmsg/s");
  report("bandwidth_64K", 16.0 * 65536 / seconds_per(stream, 65536, 16) / 1e9, "GB/s");
  report("bandwidth_1M", 4.0 * MIB / seconds_per(stream, MIB, 4) / 1e9, "GB/s");
  report("bandwidth_1M_uncached", ARENA / seconds_per(stream, MIB, ARENA / MIB) / 1e9, "GB/s");
  report("deep_queue_10000", DEPTH / seconds_per(deep_queue, 8, DEPTH) / 1e6, "Mmsg/s");
  MPI_Finalize();
}

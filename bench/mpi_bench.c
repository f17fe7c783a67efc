// Point-to-point figures for any MPI stack. Every message is stamped and checked at both ends. It runs as mpi_pair.h
// says. Sizes may follow those two arguments; it then gives the time for one message of each, alone and in a stream.
#include <stdint.h>
#include <string.h>

#include "mpi_pair.h"

enum { WINDOW = 64, DEPTH = 10000, ARENA = 256 * MIB, LARGEST = 4 * MIB };

static char* arena;
static uint64_t serial;
static int window;

static void stamp(char* at, size_t size, uint64_t value) {
  memcpy(at, &value, 8);
  memcpy(at + size - 8, &value, 8);
}

static void check(const char* at, size_t size, uint64_t value) {
  require(memcmp(at, &value, 8) == 0 && memcmp(at + size - 8, &value, 8) == 0, "wrong data in a message");
}

static void ping_pong(size_t size) {
  for (int sender = 0; sender < 2; ++sender, ++serial) {
    if (rank == sender) {
      stamp(arena, size, serial);
      MPI_Send(arena, (int)size, MPI_BYTE, peer, 1, MPI_COMM_WORLD);
    } else {
      MPI_Recv(arena + MIB, (int)size, MPI_BYTE, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      check(arena + MIB, size, serial);
    }
  }
}

// `window` messages in flight, each in a buffer of its own, then one acknowledgement.
static void stream(size_t size) {
  MPI_Request requests[ARENA / MIB];
  for (int i = 0; i < window; ++i) {
    char* at = arena + i * size;
    if (rank == 0) {
      stamp(at, size, serial + i);
      MPI_Isend(at, (int)size, MPI_BYTE, peer, 2, MPI_COMM_WORLD, &requests[i]);
    } else {
      MPI_Irecv(at, (int)size, MPI_BYTE, peer, 2, MPI_COMM_WORLD, &requests[i]);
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

static double seconds_per_window(size_t size, int messages) {
  window = messages;
  return seconds_per(stream, size);
}

// DEPTH receives with distinct tags, matched in the opposite order to their posting.
static void deep_queue(size_t size) {
  static MPI_Request requests[DEPTH];
  if (rank == 1)
    for (int i = 0; i < DEPTH; ++i)
      MPI_Irecv(arena + i * size, (int)size, MPI_BYTE, peer, i, MPI_COMM_WORLD, &requests[i]);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0)
    for (int i = DEPTH - 1; i >= 0; --i) {
      stamp(arena + i * size, size, serial + i);
      MPI_Isend(arena + i * size, (int)size, MPI_BYTE, peer, i, MPI_COMM_WORLD, &requests[i]);
    }
  MPI_Waitall(DEPTH, requests, MPI_STATUSES_IGNORE);
  for (int i = 0; i < DEPTH; ++i) check(arena + i * size, size, serial + i);
  serial += DEPTH;
}

// Each is named by its place among them, so that a size can be given several times.
static void time_sizes(int count, char** sizes) {
  enum { IN_FLIGHT = 16 };
  for (int i = 0; i < count; ++i) {
    const size_t size = strtoul(sizes[i], NULL, 10);
    require(size >= 8 && size <= LARGEST, "a size must be from 8 bytes to 4 MiB");
    char name[32];
    snprintf(name, sizeof name, "latency_%d", i);
    report(name, seconds_per(ping_pong, size) / 2 * 1e6, "us");
    snprintf(name, sizeof name, "stream_%d", i);
    report(name, seconds_per_window(size, IN_FLIGHT) / IN_FLIGHT * 1e6, "us");
  }
}

int main(int argc, char** argv) {
  start(&argc, &argv);
  arena = aligned_alloc(4096, ARENA);
  require(arena != NULL, "this needs 256 MiB for each rank");
  memset(arena, 1, ARENA);
  if (argc > 3) {
    time_sizes(argc - 3, argv + 3);
    return MPI_Finalize();
  }

  report("latency_8", seconds_per(ping_pong, 8) / 2 * 1e6, "us");
  report("latency_4K", seconds_per(ping_pong, 4096) / 2 * 1e6, "us");
  report("rate_8", WINDOW / seconds_per_window(8, WINDOW) / 1e6, "Mmsg/s");
  report("bandwidth_64K", 16.0 * 65536 / seconds_per_window(65536, 16) / 1e9, "GB/s");
  report("bandwidth_1M", 4.0 * MIB / seconds_per_window(MIB, 4) / 1e9, "GB/s");
  report("bandwidth_1M_uncached", ARENA / seconds_per_window(MIB, ARENA / MIB) / 1e9, "GB/s");
  report("deep_queue_10000", DEPTH / seconds_per(deep_queue, 8) / 1e6, "Mmsg/s");
  return MPI_Finalize();
}

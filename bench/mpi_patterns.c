// What applications do between two ranks, with data that is really written and read. Every figure is a time. It runs
// as mpi_pair.h says.
#include <stdint.h>
#include <time.h>

#include "mpi_pair.h"

enum { FACES = 6, WORDS = 4 * MIB / 8 };

static uint64_t *out, *in, serial;
static MPI_Win window;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + ((double)time.tv_nsec * 1e-9);
}

static void compute(double seconds) {
  for (const double end = now() + seconds; now() < end;) {
  }
}

// One word in each cache line, so that every line changes hands at little cost in instructions.
static void produce(size_t size) {
  for (size_t i = 0; i < size / 8; i += 8) out[i] = serial;
}

static void consume(size_t size, uint64_t expected, const char* what) {
  uint64_t wrong = 0;
  for (size_t i = 0; i < size / 8; i += 8) wrong |= in[i] ^ expected;
  require(wrong == 0, what);
}

static void ping_pong(size_t size) {
  for (int sender = 0; sender < 2; ++sender, ++serial) {
    if (rank == sender) {
      produce(size);
      MPI_Send(out, (int)size, MPI_BYTE, peer, 1, MPI_COMM_WORLD);
    } else {
      MPI_Recv(in, (int)size, MPI_BYTE, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      consume(size, serial, "wrong data in a ping-pong");
    }
  }
}

static void halo(size_t size) {
  MPI_Request requests[2 * FACES];
  produce(FACES * size);
  for (int i = 0; i < FACES; ++i)
    MPI_Irecv(in + i * size / 8, (int)size, MPI_BYTE, peer, i, MPI_COMM_WORLD, &requests[i]);
  for (int i = 0; i < FACES; ++i)
    MPI_Isend(out + i * size / 8, (int)size, MPI_BYTE, peer, i, MPI_COMM_WORLD, &requests[FACES + i]);
  MPI_Waitall(2 * FACES, requests, MPI_STATUSES_IGNORE);
  consume(FACES * size, serial++, "wrong data in a halo");
}

static void allreduce(size_t size) {
  produce(size);
  MPI_Allreduce(out, in, (int)(size / 8), MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  consume(size, 2 * serial++, "wrong data in an allreduce");
}

// The messages arrive before their receives.
static void unexpected(size_t size) {
  enum { COUNT = 32 };
  MPI_Request requests[COUNT];
  produce(size);
  for (int i = 0; i < COUNT; ++i) MPI_Isend(out, (int)size, MPI_BYTE, peer, i, MPI_COMM_WORLD, &requests[i]);
  MPI_Barrier(MPI_COMM_WORLD);
  for (int i = 0; i < COUNT; ++i) {
    MPI_Recv(in, (int)size, MPI_BYTE, MPI_ANY_SOURCE, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    consume(size, serial, "wrong data in an unexpected message");
  }
  MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
  ++serial;
}

static void fetch_add(size_t unused) {
  (void)unused;
  static uint64_t expected;
  uint64_t one = 1, before = 0;
  MPI_Fetch_and_op(&one, &before, MPI_UINT64_T, peer, 0, MPI_SUM, window);
  MPI_Win_flush(peer, window);
  require(before == expected++, "wrong data in a fetch-and-add");
}

// A producer sends three small messages and computes for 2 ms. The mean age of the last one when it arrives; both
// ranks must share a clock.
static double age_of_burst(void) {
  enum { ROUNDS = 100 };
  double total = 0, sent = 0;
  for (int round = 0; round < ROUNDS; ++round) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
      sent = now();
      for (int i = 0; i < 3; ++i) MPI_Send(&sent, 1, MPI_DOUBLE, peer, i, MPI_COMM_WORLD);
      compute(2e-3);
    } else {
      for (int i = 0; i < 3; ++i) MPI_Recv(&sent, 1, MPI_DOUBLE, peer, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      total += now() - sent;
    }
  }
  return total / ROUNDS;
}

static void report_time(const char* name, double seconds) { report(name, seconds * 1e6, "us"); }

int main(int argc, char** argv) {
  start(&argc, &argv);
  out = calloc(WORDS, 8), in = calloc(WORDS, 8);
  require(out != NULL && in != NULL, "there is no memory");

  report_time("written_16K", seconds_per(ping_pong, 16 * KIB) / 2);
  report_time("written_1M", seconds_per(ping_pong, MIB) / 2);
  report_time("halo_512", seconds_per(halo, 512));
  report_time("halo_32K", seconds_per(halo, 32 * KIB));
  report_time("allreduce_8", seconds_per(allreduce, 8));
  report_time("allreduce_1M", seconds_per(allreduce, MIB));
  report_time("unexpected_64", seconds_per(unexpected, 64));
  report_time("burst_then_compute", age_of_burst());

  static uint64_t counter[8] __attribute__((aligned(64)));
  MPI_Win_create(counter, sizeof counter, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_lock_all(0, window);
  const double fetch = seconds_per(fetch_add, 0);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  report_time("fetch_add", fetch);
  return MPI_Finalize();
}

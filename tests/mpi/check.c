// Checks point-to-point, collective and one-sided MPI on any number of ranks from two up. Every byte that arrives is
// compared with what its sender must have written. Rank 0 prints "all checks passed".
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define WORLD MPI_COMM_WORLD

enum { largest = 1 << 20 };  // in ints

// On either side of the limits for injecting and for sending unasked.
static const int counts[] = {0, 1, 16, 2048, 2049, 16384, 16385, largest};
enum { count_kinds = sizeof counts / sizeof counts[0] };

static int rank, ranks, left, right;
static int *out, *in;

static void check(int holds, const char* text, int line) {
  if (holds) return;
  fprintf(stderr, "rank %d, line %d: %s does not hold\n", rank, line, text);
  MPI_Abort(WORLD, 1);
}

static int word(int seed, int index) { return (seed * 1000003) ^ index; }

static void fill(int* words, int count, int seed) {
  for (int i = 0; i < count; ++i) words[i] = word(seed, i);
}

static int filled(const int* words, int count, int seed) {
  for (int i = 0; i < count; ++i) {
    if (words[i] != word(seed, i)) return 0;
  }
  return 1;
}

static int count_of(const MPI_Status* status) {
  int count = -1;
  MPI_Get_count(status, MPI_INT, &count);
  return count;
}

// ---- Point to point

static void every_size_to_every_rank(void) {
  for (int step = 0; step < ranks; ++step) {
    const int to = (rank + step) % ranks;
    const int from = (rank + ranks - step) % ranks;
    for (int kind = 0; kind < count_kinds; ++kind) {
      if (counts[kind] == largest && step > 1) continue;
      MPI_Status status;
      fill(out, counts[kind], rank + kind);
      MPI_Sendrecv(out, counts[kind], MPI_INT, to, kind, in, largest, MPI_INT, from, kind, WORLD, &status);
      CHECK(count_of(&status) == counts[kind] && filled(in, counts[kind], from + kind));
    }
  }
}

// They are all sent before any receive, and must still be taken in order, whatever their sizes.
static void order_of_unexpected_messages(void) {
  enum { messages = 10 * (count_kinds - 1) };
  MPI_Request sends[messages];
  MPI_Status sent[messages];
  fill(out, largest, rank);
  for (int i = 0; i < messages; ++i) MPI_Isend(out, counts[i % (count_kinds - 1)], MPI_INT, right, i, WORLD, &sends[i]);
  MPI_Barrier(WORLD);
  for (int i = 0; i < messages; ++i) {
    MPI_Status status;
    MPI_Recv(in, largest, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    CHECK(status.MPI_SOURCE == left && status.MPI_TAG == i && count_of(&status) == counts[i % (count_kinds - 1)]);
    CHECK(filled(in, count_of(&status), left));
  }
  MPI_Waitall(messages, sends, sent);
  MPI_Barrier(WORLD);
}

static void synchronous_send_waits_for_its_receive(void) {
  MPI_Request send;
  int done = 0;
  int got = -1;
  MPI_Issend(&rank, 1, MPI_INT, right, 1, WORLD, &send);
  MPI_Barrier(WORLD);
  MPI_Test(&send, &done, MPI_STATUS_IGNORE);
  CHECK(!done);
  MPI_Barrier(WORLD);
  MPI_Recv(&got, 1, MPI_INT, left, 1, WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&send, MPI_STATUS_IGNORE);
  CHECK(got == left);
}

static void probes(void) {
  for (int count = 100; count <= 100000; count *= 1000) {
    MPI_Request send;
    MPI_Status status;
    MPI_Message message;
    int found = 1;
    fill(out, count, rank);
    MPI_Isend(out, count, MPI_INT, right, 2, WORLD, &send);
    MPI_Probe(MPI_ANY_SOURCE, 2, WORLD, &status);
    CHECK(status.MPI_SOURCE == left && count_of(&status) == count);
    MPI_Iprobe(left, 3, WORLD, &found, &status);
    CHECK(!found);
    MPI_Mprobe(left, 2, WORLD, &message, &status);
    MPI_Mrecv(in, count, MPI_INT, &message, &status);
    CHECK(filled(in, count, left));
    MPI_Wait(&send, MPI_STATUS_IGNORE);
  }
}

static void cancelled_receive(void) {
  MPI_Request receive;
  MPI_Status status;
  int cancelled = 0;
  MPI_Irecv(in, 1, MPI_INT, left, 4, WORLD, &receive);
  MPI_Cancel(&receive);
  MPI_Wait(&receive, &status);
  MPI_Test_cancelled(&status, &cancelled);
  CHECK(cancelled);
}

static void truncated_receive(void) {
  MPI_Comm own;
  MPI_Request send;
  int kind = MPI_SUCCESS;
  MPI_Comm_dup(WORLD, &own);
  MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
  in[10] = -1;
  MPI_Isend(out, 20, MPI_INT, right, 5, own, &send);
  MPI_Error_class(MPI_Recv(in, 10, MPI_INT, left, 5, own, MPI_STATUS_IGNORE), &kind);
  CHECK(kind == MPI_ERR_TRUNCATE && in[10] == -1);
  MPI_Wait(&send, MPI_STATUS_IGNORE);
  MPI_Comm_free(&own);
}

static void strided_datatype(void) {
  enum { blocks = 30000 };
  MPI_Datatype every_other;
  MPI_Type_vector(blocks, 1, 2, MPI_INT, &every_other);
  MPI_Type_commit(&every_other);
  fill(out, 2 * blocks, rank);
  MPI_Sendrecv(out, 1, every_other, right, 6, in, blocks, MPI_INT, left, 6, WORLD, MPI_STATUS_IGNORE);
  for (int i = 0; i < blocks; ++i) CHECK(in[i] == word(left, 2 * i));
  MPI_Type_free(&every_other);
}

// ---- Collectives

static void collectives(MPI_Comm group, int count) {
  int me = 0;
  int members = 0;
  MPI_Comm_rank(group, &me);
  MPI_Comm_size(group, &members);

  fill(in, count, me);
  MPI_Bcast(in, count, MPI_INT, members - 1, group);
  CHECK(filled(in, count, members - 1));

  for (int i = 0; i < count; ++i) out[i] = i + me;
  MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, group);
  for (int i = 0; i < count; ++i) CHECK(in[i] == (i * members) + (members * (members - 1) / 2));

  const int share = (count + members - 1) / members;
  fill(out, share, me);
  MPI_Allgather(out, share, MPI_INT, in, share, MPI_INT, group);
  for (int from = 0; from < members; ++from) CHECK(filled(&in[from * share], share, from));

  MPI_Request exchange;
  for (int to = 0; to < members; ++to) fill(&out[to * share], share, (me * members) + to);
  MPI_Ialltoall(out, share, MPI_INT, in, share, MPI_INT, group, &exchange);
  MPI_Wait(&exchange, MPI_STATUS_IGNORE);
  for (int from = 0; from < members; ++from) CHECK(filled(&in[from * share], share, (from * members) + me));
}

// ---- One-sided

static void puts_and_gets(MPI_Win window, int* memory) {
  for (int count = 1; count <= 250000; count *= 500) {
    fill(out, count, rank + count % 7);
    MPI_Win_fence(0, window);
    MPI_Put(out, count, MPI_INT, right, 3, count, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(filled(memory + 3, count, left + count % 7));
    MPI_Get(in, count, MPI_INT, right, 3, count, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(filled(in, count, rank + count % 7));
  }
}

static void atomics(MPI_Win window, int* memory) {
  enum { tickets, winner, locked, sums, sum_count = 3000, rounds = 10 };
  const int one = 1;
  const int nobody = 0;
  const int me = rank + 1;
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
  for (int i = 0; i < sums + sum_count; ++i) memory[i] = 0;
  MPI_Win_unlock(rank, window);
  MPI_Barrier(WORLD);

  int mine[2] = {0, 0};  // the sum of this rank's tickets, and whether it won
  int before = -1;
  for (int i = 0; i < sum_count; ++i) out[i] = i;
  MPI_Win_lock_all(0, window);
  for (int i = 0; i < rounds; ++i) {
    MPI_Fetch_and_op(&one, &before, MPI_INT, 0, tickets, MPI_SUM, window);
    MPI_Win_flush(0, window);
    mine[0] += before;
  }
  MPI_Compare_and_swap(&me, &nobody, &before, MPI_INT, 0, winner, window);
  MPI_Accumulate(out, sum_count, MPI_INT, 0, sums, sum_count, MPI_INT, MPI_SUM, window);
  MPI_Win_unlock_all(window);
  mine[1] = before == nobody;
  MPI_Barrier(WORLD);

  // Under an exclusive lock, a plain read and write lose no update.
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
  MPI_Get(&before, 1, MPI_INT, 0, locked, 1, MPI_INT, window);
  MPI_Win_flush(0, window);
  ++before;
  MPI_Put(&before, 1, MPI_INT, 0, locked, 1, MPI_INT, window);
  MPI_Win_unlock(0, window);

  int all[2] = {0, 0};
  MPI_Allreduce(mine, all, 2, MPI_INT, MPI_SUM, WORLD);
  CHECK(all[0] == rounds * ranks * (rounds * ranks - 1) / 2 && all[1] == 1);
  MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
  MPI_Get(in, sums + sum_count, MPI_INT, 0, 0, sums + sum_count, MPI_INT, window);
  MPI_Win_unlock(0, window);
  CHECK(in[tickets] == rounds * ranks && in[locked] == ranks && (in[winner] == me) == mine[1]);
  for (int i = 0; i < sum_count; ++i) CHECK(in[sums + i] == i * ranks);
  MPI_Barrier(WORLD);
}

static void one_sided(void) {
  MPI_Win window;
  int* const memory = calloc(largest, sizeof(int));
  // Without these, MPICH carries out atomics by messages of its own.
  MPI_Info hints;
  MPI_Info_create(&hints);
  MPI_Info_set(hints, "disable_shm_accumulate", "true");
  MPI_Info_set(hints, "accumulate_ops", "same_op");
  MPI_Win_create(memory, largest * sizeof(int), sizeof(int), hints, WORLD, &window);
  MPI_Info_free(&hints);
  puts_and_gets(window, memory);
  atomics(window, memory);
  MPI_Win_free(&window);
  free(memory);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  left = (rank + ranks - 1) % ranks;
  right = (rank + 1) % ranks;
  out = calloc(largest, sizeof(int));
  in = calloc(largest, sizeof(int));

  every_size_to_every_rank();
  order_of_unexpected_messages();
  synchronous_send_waits_for_its_receive();
  probes();
  cancelled_receive();
  truncated_receive();
  strided_datatype();

  MPI_Comm half;
  MPI_Comm_split(WORLD, rank % 2, -rank, &half);
  collectives(WORLD, 1);
  collectives(WORLD, 200000);
  collectives(half, 5000);
  MPI_Comm_free(&half);

  one_sided();

  if (rank == 0) puts("all checks passed");
  free(out);
  free(in);
  return MPI_Finalize();
}

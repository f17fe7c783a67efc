// Checks OpenSHMEM's puts, gets, atomics, ordering, locks, contexts, collectives and shmem_ptr, on any number of PEs
// from two up. PE 0 prints how many pointers to other PEs shmem_ptr gave in all, and then "all checks passed".
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) check(condition, #condition, __LINE__)

enum { largest = 1 << 18, rounds = 20 };  // the first in longs

static int me, pes, left, right;
static long *heap, *own;

// Static data is symmetric too, but it is the program's memory, where the heap is the library's.
static long data[largest];

static void check(int holds, const char* text, int line) {
  if (holds) return;
  fprintf(stderr, "PE %d, line %d: %s does not hold\n", me, line, text);
  shmem_global_exit(1);
}

static long word(int seed, int index) { return (seed * 1000003L) ^ index; }

static void fill(long* words, int count, int seed) {
  for (int i = 0; i < count; ++i) words[i] = word(seed, i);
}

static int filled(const long* words, int count, int seed) {
  for (int i = 0; i < count; ++i) {
    if (words[i] != word(seed, i)) return 0;
  }
  return 1;
}

static void clear(long* symmetric, int count) {
  shmem_barrier_all();
  for (int i = 0; i < count; ++i) symmetric[i] = 0;
  shmem_barrier_all();
}

static void puts_and_gets(shmem_ctx_t context, long* symmetric) {
  for (int count = 1; count <= largest; count *= 64) {
    fill(own, count, me + count % 7);
    shmem_ctx_long_put(context, symmetric, own, count, right);
    fill(own, count, -1);  // a blocking put has done with its source
    shmem_ctx_quiet(context);
    shmem_barrier_all();
    CHECK(filled(symmetric, count, left + count % 7));
    shmem_ctx_long_get(context, own, symmetric, count, right);
    CHECK(filled(own, count, me + count % 7));
    shmem_barrier_all();
  }
}

static void quiet_completes_nonblocking_calls(long* symmetric) {
  enum { piece = 1000, count = 100 * piece };
  fill(own, count, me);
  for (int at = 0; at < count; at += piece) shmem_long_put_nbi(symmetric + at, own + at, piece, right);
  shmem_quiet();
  fill(own, count, -1);
  for (int at = 0; at < count; at += piece) shmem_long_get_nbi(own + at, symmetric + at, piece, right);
  shmem_quiet();
  CHECK(filled(own, count, me));
}

// A small put would overtake a large one but for the fence.
static void fence_orders_puts(long* symmetric) {
  clear(symmetric, largest);
  fill(own, largest - 1, me);
  shmem_long_put_nbi(symmetric + 1, own, largest - 1, right);
  shmem_fence();
  shmem_long_p(symmetric, 1, right);
  shmem_long_wait_until(symmetric, SHMEM_CMP_EQ, 1);
  CHECK(filled(symmetric + 1, largest - 1, left));
}

static void atomics(long* symmetric) {
  enum { tickets, ticket_sum, winner, winners, members, swapped, count };
  clear(symmetric, count);
  for (int i = 0; i < rounds; ++i) {
    shmem_long_atomic_add(&symmetric[ticket_sum], shmem_long_atomic_fetch_inc(&symmetric[tickets], 0), 0);
  }
  if (shmem_long_atomic_compare_swap(&symmetric[winner], 0, me + 1, 0) == 0) {
    shmem_long_atomic_inc(&symmetric[winners], 0);
  }
  shmem_long_atomic_or(&symmetric[members], 1L << (me % 32), 0);
  CHECK(shmem_long_atomic_swap(&symmetric[swapped], me + 1, right) == 0);
  shmem_barrier_all();

  const long drawn = (long)rounds * pes;
  CHECK(shmem_long_atomic_fetch(&symmetric[tickets], 0) == drawn);
  CHECK(shmem_long_g(&symmetric[ticket_sum], 0) == drawn * (drawn - 1) / 2);
  CHECK(shmem_long_g(&symmetric[winners], 0) == 1);
  CHECK(shmem_long_g(&symmetric[members], 0) == (1L << (pes < 32 ? pes : 32)) - 1);
  CHECK(symmetric[swapped] == left + 1);
}

// Under a lock, a plain read and write lose no update.
static void lock_excludes(long* symmetric) {
  static long lock;
  clear(symmetric, 1);
  for (int i = 0; i < rounds; ++i) {
    shmem_set_lock(&lock);
    shmem_long_p(symmetric, shmem_long_g(symmetric, 0) + 1, 0);
    shmem_quiet();
    shmem_clear_lock(&lock);
  }
  shmem_barrier_all();
  CHECK(shmem_long_g(symmetric, 0) == (long)rounds * pes);
}

// Loads, stores and the CPU's atomics through a pointer meet the library's calls on the same words. Returns how many
// other PEs this one has a pointer to.
static long pointers(void) {
  long* const counter = &heap[pes];
  long* const name = &heap[pes + 1];
  long mapped = 0;
  clear(heap, pes + 1);
  *name = word(me, 0);
  shmem_barrier_all();
  CHECK(shmem_ptr(heap, me) == heap);
  for (int pe = 0; pe < pes; ++pe) {
    long* const theirs = shmem_ptr(heap, pe);
    shmem_long_atomic_inc(counter, pe);
    if (theirs == NULL) {
      shmem_long_p(&heap[me], me + 1, pe);
      shmem_long_atomic_inc(counter, pe);
      continue;
    }
    CHECK(shmem_ptr(name, pe) == &theirs[pes + 1] && theirs[pes + 1] == word(pe, 0));
    theirs[me] = me + 1;
    CHECK(shmem_long_g(&heap[me], pe) == me + 1);
    __atomic_fetch_add(&theirs[pes], 1, __ATOMIC_SEQ_CST);
    mapped += pe != me;
  }
  shmem_barrier_all();
  for (int pe = 0; pe < pes; ++pe) CHECK(heap[pe] == pe + 1);
  CHECK(*counter == 2L * pes);
  return mapped;
}

static long sum_over_all(long mine) {
  static long source;
  static long sum;
  static long work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
  static long sync[SHMEM_REDUCE_SYNC_SIZE];
  for (int i = 0; i < SHMEM_REDUCE_SYNC_SIZE; ++i) sync[i] = SHMEM_SYNC_VALUE;
  source = mine;
  shmem_barrier_all();
  shmem_long_sum_to_all(&sum, &source, 1, 0, 0, pes, work, sync);
  shmem_barrier_all();
  return sum;
}

int main(void) {
  shmem_init();
  me = shmem_my_pe();
  pes = shmem_n_pes();
  left = (me + pes - 1) % pes;
  right = (me + 1) % pes;
  heap = shmem_malloc(largest * sizeof(long));
  own = calloc(largest, sizeof(long));
  shmem_ctx_t second;
  CHECK(heap != NULL && shmem_ctx_create(0, &second) == 0);

  long* const kinds[] = {heap, data};
  for (int i = 0; i < 2; ++i) {
    puts_and_gets(SHMEM_CTX_DEFAULT, kinds[i]);
    puts_and_gets(second, kinds[i]);
    quiet_completes_nonblocking_calls(kinds[i]);
    fence_orders_puts(kinds[i]);
    atomics(kinds[i]);
    lock_excludes(kinds[i]);
  }
  CHECK(sum_over_all(me) == pes * (pes - 1L) / 2);
  const long mapped = sum_over_all(pointers());

  if (me == 0) printf("%ld pointers to peers\nall checks passed\n", mapped);
  shmem_ctx_destroy(second);
  shmem_free(heap);
  free(own);
  shmem_finalize();
  return 0;
}

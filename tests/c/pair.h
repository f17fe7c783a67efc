// What the tests share: a worker in each of two processes, payloads, and a context that counts its uses.
#ifndef WEFT_TESTS_C_PAIR_H
#define WEFT_TESTS_C_PAIR_H

#include <sys/types.h>

#include "harness.h"

// One process's side of a connection.
typedef struct side {
  weft_worker* worker;
  weft_peer peer;
  pid_t child;  // the other process, if this one started it
} side;

// Forks a process that runs `far` and then closes its worker. It must come before this process has a worker.
side start_pair(void (*far)(side));
// Waits for the far side to return, closes the worker, and checks that the other process has succeeded.
void end_pair(side near);
void kill_far_side(side near);
void stop_far_side(side near);
void resume_far_side(side near);
// Returns once the other side has called it too, and so after what that has sent before has begun to arrive.
void meet(side own);
// For a far side that only has to be there.
void stay_idle(side far);

weft_worker* open_worker(void);
weft_peer connect_to(weft_worker* from, const weft_worker* to);

// Of an operation that must end with that status. It ends the request.
weft_outcome outcome_of(weft_request* request, weft_status status);
// Drives the worker until the count has reached `wanted`.
void await_count(weft_worker* worker, const int* count, int wanted);

// For free(). The bytes depend on their place and on `size`.
unsigned char* make_pattern(size_t size);
// Whether these are the first `count` bytes of the pattern for `size`.
bool starts_pattern(const void* bytes, size_t count, size_t size);
void send_pattern(weft_peer peer, uint64_t tag, size_t size);
bool holds_text(weft_piece piece, const char* text);

typedef struct tally {
  int calls, drops;
} tally;
// These take a tally, or a structure that starts with one.
void count_drop(void* context);
void count_outcome(void* context, const weft_outcome* outcome);
void count_message(void* context, const weft_message* message);

#endif

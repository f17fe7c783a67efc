// Implements pair.h.
#include "pair.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const uint64_t meeting = UINT64_MAX;

static void run_far_side(void (*far)(side), int to_parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  start_time_limit();
  side own = {.worker = open_worker()};
  char* address;
  OK(weft_worker_address(own.worker, &address));
  CHECK(write(to_parent, address, strlen(address)) > 0);
  weft_free(address);
  own.peer = outcome_of(POST(weft_receive, own.worker, meeting, NULL, 0, NULL), WEFT_OK).peer;
  RUN(weft_send, own.peer, meeting, NULL, 0);
  far(own);
  meet(own);
  OK(weft_worker_close(own.worker));
}

side start_pair(void (*far)(side)) {
  int ends[2];
  CHECK(pipe(ends) == 0);
  side near = {.child = fork()};
  CHECK(near.child >= 0);
  if (near.child == 0) {
    run_far_side(far, ends[1]);
    exit(EXIT_SUCCESS);
  }
  close(ends[1]);
  char address[4096] = "";
  CHECK(read(ends[0], address, sizeof address - 1) > 0);
  close(ends[0]);
  near.worker = open_worker();
  OK(weft_worker_connect(near.worker, address, NULL, &near.peer));
  meet(near);
  return near;
}

void end_pair(side near) {
  meet(near);
  OK(weft_worker_close(near.worker));
  int status;
  CHECK(waitpid(near.child, &status, 0) == near.child && status == 0);
}

void kill_far_side(side near) {
  int status;
  CHECK(kill(near.child, SIGKILL) == 0 && waitpid(near.child, &status, 0) == near.child && WIFSIGNALED(status));
}

void stop_far_side(side near) {
  CHECK(kill(near.child, SIGSTOP) == 0 && waitpid(near.child, NULL, WUNTRACED) == near.child);
}

void resume_far_side(side near) { CHECK(kill(near.child, SIGCONT) == 0); }

void meet(side own) {
  const weft_receive_options from_peer = {.struct_size = sizeof from_peer, .from = own.peer};
  RUN(weft_send, own.peer, meeting, NULL, 0);
  RUN(weft_receive, own.worker, meeting, NULL, 0, &from_peer);
}

void stay_idle(side far) { (void)far; }

weft_worker* open_worker(void) {
  weft_worker* worker;
  OK(weft_worker_open(NULL, NULL, &worker));
  return worker;
}

weft_peer connect_to(weft_worker* from, const weft_worker* to) {
  char* address;
  weft_peer peer;
  OK(weft_worker_address(to, &address));
  OK(weft_worker_connect(from, address, NULL, &peer));
  weft_free(address);
  return peer;
}

weft_outcome outcome_of(weft_request* request, weft_status status) {
  weft_outcome outcome = {.struct_size = sizeof outcome, .status = -1};
  GIVES(weft_request_finish(request, &outcome), status);
  CHECK(outcome.status == status);
  return outcome;
}

void await_count(weft_worker* worker, const int* count, int wanted) {
  while (*count < wanted) OK(weft_worker_wait(worker, WEFT_FOREVER, NULL));
  CHECK(*count == wanted);
}

// Loops over bytes are slow under a sanitizer, so it doubles the first period.
unsigned char* make_pattern(size_t size) {
  const size_t period = 251;
  unsigned char* const bytes = malloc(size + period);
  CHECK(bytes != NULL);
  for (size_t i = 0; i < period; ++i) bytes[i] = (unsigned char)(i + size);
  for (size_t made = period; made < size; made *= 2)
    memcpy(bytes + made, bytes, made < size - made ? made : size - made);
  return bytes;
}

bool starts_pattern(const void* bytes, size_t count, size_t size) {
  unsigned char* const pattern = make_pattern(size);
  const bool same = count == 0 || memcmp(bytes, pattern, count) == 0;
  free(pattern);
  return same;
}

void send_pattern(weft_peer peer, uint64_t tag, size_t size) {
  unsigned char* const bytes = make_pattern(size);
  RUN(weft_send, peer, tag, bytes, size);
  free(bytes);
}

bool holds_text(weft_piece piece, const char* text) {
  return piece.size == strlen(text) && memcmp(piece.data, text, piece.size) == 0;
}

void count_drop(void* context) { ++((tally*)context)->drops; }

void count_outcome(void* context, const weft_outcome* outcome) {
  CHECK(outcome->struct_size == sizeof *outcome);
  ++((tally*)context)->calls;
}

void count_message(void* context, const weft_message* message) {
  CHECK(message != NULL);
  ++((tally*)context)->calls;
}

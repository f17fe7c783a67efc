// instructions.cpp, through the C API.
// Usage: instructions_c send|post|deliver|release|empty-poll
#include <stdlib.h>
#include <string.h>
#include <valgrind/callgrind.h>
#include <weft/weft.h>

#define CHECK(call) \
  if ((call) != WEFT_OK) abort()

#define STEP(name, work)                     \
  if (i < 0 || strcmp(name, argv[1]) != 0) { \
    work;                                    \
  } else {                                   \
    CALLGRIND_TOGGLE_COLLECT;                \
    work;                                    \
    CALLGRIND_TOGGLE_COLLECT;                \
  }

// A send that has succeeded at once gives no request.
static inline void send_word(weft_peer peer, const uint64_t* word) {
  weft_request* send;
  CHECK(weft_send(peer, 1, word, sizeof *word, &send));
  if (send != NULL) CHECK(weft_request_finish(send, NULL));
}

int main(int argc, char** argv) {
  if (argc != 2) return EXIT_FAILURE;
  const int warm_up = 5000, counted = 20000;
  const weft_options options = {.struct_size = sizeof options, .links = "shm"};
  weft_worker *sender, *receiver;
  weft_request* receive;
  weft_peer peer;
  char* address;
  uint64_t word = 0;
  CHECK(weft_worker_open(&options, NULL, &sender));
  CHECK(weft_worker_open(&options, NULL, &receiver));
  CHECK(weft_worker_address(receiver, &address));
  CHECK(weft_worker_connect(sender, address, NULL, &peer));
  weft_free(address);
  send_word(peer, &word);
  CHECK(weft_receive(receiver, 1, &word, sizeof word, NULL, &receive));
  CHECK(weft_request_finish(receive, NULL));

  for (int i = -warm_up; i < counted; ++i) {
    STEP("post", CHECK(weft_receive(receiver, 1, &word, sizeof word, NULL, &receive)))
    STEP("empty-poll", CHECK(weft_worker_progress(receiver, NULL)))
    STEP("send", send_word(peer, &word))
    STEP("deliver", while (!weft_request_done(receive)) CHECK(weft_worker_progress(receiver, NULL)))
    STEP("release", weft_request_release(receive))
    if (i % 16 == 0) CHECK(weft_worker_progress(sender, NULL));
  }
  CHECK(weft_worker_close(sender));
  CHECK(weft_worker_close(receiver));
}

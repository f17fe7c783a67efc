// hello_c            listens, and answers one greeting
// hello_c HOST:PORT  greets it
#include <stdio.h>
#include <stdlib.h>
#include <weft/weft.h>

static void check(weft_status status) {
  if (status == WEFT_OK) return;
  fprintf(stderr, "%s: %s\n", weft_last_error(), weft_status_text(status));
  exit(EXIT_FAILURE);
}

int main(int argc, char** argv) {
  const uint64_t greeting = 1;
  const bool client = argc > 1;

  const weft_options options = {.struct_size = sizeof options, .listen = client ? NULL : "127.0.0.1:7400"};
  weft_worker* worker;
  weft_request* request;
  check(weft_worker_open(&options, NULL, &worker));
  if (client) {
    weft_peer server;
    check(weft_worker_connect(worker, argv[1], NULL, &server));
    check(weft_send(server, greeting, "hello", 5, &request));
    check(weft_request_finish(request, NULL));
  }

  char text[64];
  weft_outcome got = {.struct_size = sizeof got};
  check(weft_receive(worker, greeting, text, sizeof text, NULL, &request));
  check(weft_request_finish(request, &got));
  printf("%.*s over %s\n", (int)got.size, text, weft_peer_link(got.peer));
  if (!client) {
    check(weft_send(got.peer, greeting, "welcome", 7, &request));
    check(weft_request_finish(request, NULL));
  }
  check(weft_worker_close(worker));
}

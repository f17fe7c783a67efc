// The parts of the C API that docs/c.md shows, between two workers in one process.
#include <stdio.h>
#include <stdlib.h>
#include <weft/weft.h>

#define CHECK(call)                                                  \
  do {                                                               \
    if ((call) != WEFT_OK) {                                         \
      fprintf(stderr, "line %d: %s\n", __LINE__, weft_last_error()); \
      exit(EXIT_FAILURE);                                            \
    }                                                                \
  } while (0)

static weft_peer connect_to(weft_worker* client, const weft_worker* server) {
  weft_peer peer;
  char* address;
  CHECK(weft_worker_address(server, &address));
  CHECK(weft_worker_connect(client, address, NULL, &peer));
  weft_free(address);
  return peer;
}

static void receive_any_length(weft_peer peer, weft_worker* server) {
  weft_request* request;
  const weft_send_options options = {.struct_size = sizeof options, .has_data = true, .data = 42};
  const weft_piece pieces[] = {{"of any", 6}, {" length", 7}};
  CHECK(weft_send_vector(peer, 1, pieces, 2, &options, &request));
  CHECK(weft_request_finish(request, NULL));

  void* payload;
  weft_outcome got = {.struct_size = sizeof got};
  CHECK(weft_receive_allocating(server, 1, &payload, 1 << 20, NULL, &request));
  CHECK(weft_request_finish(request, &got));
  printf("%.*s, with %d\n", (int)got.size, (char*)payload, (int)got.data);
  weft_free(payload);
}

static void give_up(weft_worker* server) {
  weft_request* request;
  CHECK(weft_receive(server, 2, NULL, 0, NULL, &request));
  CHECK(weft_request_timeout(request, 1000000));  // 1 ms
  if (weft_request_finish(request, NULL) == WEFT_TIMED_OUT) puts(weft_last_error());
}

static void print_text(void* text, const weft_outcome* got) {
  if (got->status == WEFT_OK) printf("%.*s\n", (int)got->size, (char*)text);
}

static void call_back(weft_peer peer, weft_worker* server) {
  weft_request* request;
  char* const text = malloc(64);
  CHECK(weft_receive(server, 3, text, 64, NULL, &request));
  CHECK(weft_request_then(request, print_text, text, free));
  weft_request_detach(request);

  CHECK(weft_send(peer, 3, "called back", 11, &request));
  CHECK(weft_request_finish(request, NULL));
  CHECK(weft_worker_wait(server, WEFT_FOREVER, NULL));
}

int main(void) {
  weft_worker *client, *server;
  CHECK(weft_worker_open(NULL, NULL, &client));
  CHECK(weft_worker_open(NULL, NULL, &server));
  const weft_peer peer = connect_to(client, server);
  receive_any_length(peer, server);
  give_up(server);
  call_back(peer, server);
  CHECK(weft_worker_close(client));
  CHECK(weft_worker_close(server));
}

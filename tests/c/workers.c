// Workers and contexts: their options, whom they admit, how they sleep, their threads, and the log.
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "pair.h"

static weft_worker* open_with(weft_options options, const weft_worker_options* own) {
  options.struct_size = sizeof options;
  weft_worker* worker;
  OK(weft_worker_open(&options, own, &worker));
  return worker;
}

// How a first send ends, while both workers are driven.
static weft_status greet(weft_worker* client, weft_worker* server) {
  weft_request* const send = POST(weft_send, connect_to(client, server), 1, NULL, 0);
  while (weft_request_wait_for(send, MILLISECOND, NULL) == WEFT_WOULD_BLOCK) OK(weft_worker_progress(server, NULL));
  return weft_request_finish(send, NULL);
}

// The same from a new worker with those options.
static weft_status greet_with(weft_options options, weft_worker* server) {
  weft_worker* const client = open_with(options, NULL);
  const weft_status status = greet(client, server);
  OK(weft_worker_close(client));
  return status;
}

TEST(texts) {
  CHECK(equal(weft_version(), RELEASE) && equal(weft_last_error(), ""));
  CHECK(equal(weft_status_text(WEFT_OK), "success") && equal(weft_status_text(WEFT_PEER_FAILED), "peer failed"));
  CHECK(equal(weft_status_text(-1), "unknown error"));
  OK(weft_address_check("127.0.0.1:7400"));
  FAILS(weft_address_check("nonsense"), WEFT_INVALID_ARGUMENT, "not an address");
  CHECK(strstr(weft_last_error(), "invalid argument") == NULL);
}

TEST(options_take_effect) {
  setenv("WEFT_LOG", "off", 1);
  weft_worker* const server =
      open_with((weft_options){.listen = "127.0.0.1:0", .links = "tcp", .secret = "s", .encrypt = WEFT_YES}, NULL);
  OK(greet_with((weft_options){.links = "tcp", .secret = "s", .encrypt = WEFT_YES}, server));
  CHECK(greet_with((weft_options){.links = "tcp", .secret = "s", .encrypt = WEFT_NO}, server) != WEFT_OK);
  CHECK(strstr(weft_last_error(), "encrypt") != NULL);
  GIVES(greet_with((weft_options){.links = "tcp", .secret = "t", .encrypt = WEFT_YES}, server), WEFT_ACCESS_DENIED);

  uint16_t port;
  char place[32];
  OK(weft_worker_port(server, &port));
  snprintf(place, sizeof place, "127.0.0.1:%u", port);
  weft_worker* worker = server;
  GIVES(weft_worker_open(&(weft_options){sizeof(weft_options), .listen = place}, NULL, &worker), WEFT_ADDRESS_IN_USE);
  CHECK(worker == NULL);
  const weft_setting settings[] = {{"eager_limit", "64KiB"}, {"eager_limt", "1"}};
  const weft_options misspelt = {.struct_size = sizeof misspelt, .settings = settings, .setting_count = 2};
  FAILS(weft_worker_open(&misspelt, NULL, &worker), WEFT_INVALID_ARGUMENT, "eager_limt");
  const weft_options impatient = {.struct_size = sizeof impatient, .peer_timeout = -1};
  FAILS(weft_worker_open(&impatient, NULL, &worker), WEFT_INVALID_ARGUMENT, "peer_timeout");
  OK(weft_worker_close(server));
}

TEST(a_context_is_dialled_by_its_port_and_a_dial_can_be_repeated) {
  const weft_options options = {.struct_size = sizeof options, .listen = "127.0.0.1:0"};
  weft_context* context;
  weft_worker *server, *client = open_worker();
  char *address, expected[32];
  uint16_t port;
  OK(weft_context_open(&options, &context));
  OK(weft_context_address(context, &address));
  OK(weft_context_port(context, &port));
  snprintf(expected, sizeof expected, "127.0.0.1:%u", port);
  CHECK(equal(address, expected));
  OK(weft_worker_open_in(context, NULL, &server));
  weft_context_close(context);
  weft_peer peer;
  OK(weft_worker_connect(client, address, NULL, &peer));
  RUN(weft_send, peer, 1, NULL, 0);
  RUN(weft_receive, server, 1, NULL, 0, NULL);
  RUN(weft_peer_close, peer);

  OK(weft_worker_stop_listening(server));
  OK(weft_worker_connect(client, address, NULL, &peer));
  outcome_of(POST(weft_send, peer, 1, NULL, 0), WEFT_UNREACHABLE);
  const weft_connect_options patient = {.struct_size = sizeof patient, .retry_for = WEFT_FOREVER};
  OK(weft_worker_connect(client, address, &patient, &peer));
  weft_request* const send = POST(weft_send, peer, 1, NULL, 0);
  GIVES(weft_request_wait_for(send, 50 * MILLISECOND, NULL), WEFT_WOULD_BLOCK);
  weft_request_release(send);
  weft_peer_abort(peer);
  weft_free(address);
  OK(weft_worker_close(client));
  OK(weft_worker_close(server));
}

static const char* refuse_two(void* context, const weft_newcomer* newcomer) {
  static const char* const answers[] = {"not today", "", NULL};
  char process[32];
  snprintf(process, sizeof process, "pid %d ", (int)getpid());
  CHECK(newcomer->struct_size == sizeof *newcomer && newcomer->ip != NULL &&
        strstr(newcomer->process, process) != NULL);
  return answers[((tally*)context)->calls++];
}

LINK_TEST(a_screen_decides_who_is_admitted) {
  setenv("WEFT_LOG", "off", 1);
  tally asked = {0};
  const weft_worker_options own = {sizeof own, refuse_two, &asked, count_drop};
  weft_worker* const server = open_with((weft_options){0}, &own);
  FAILS(greet_with((weft_options){0}, server), WEFT_ACCESS_DENIED, "not today");
  GIVES(greet_with((weft_options){0}, server), WEFT_ACCESS_DENIED);
  OK(greet_with((weft_options){0}, server));
  CHECK(asked.calls == 3 && asked.drops == 0);
  OK(weft_worker_close(server));
  CHECK(asked.drops == 1);
}

static void answer_when_asked(side far) {
  RUN(weft_receive, far.worker, 1, NULL, 0, NULL);
  usleep(20000);
  RUN(weft_send, far.peer, 2, NULL, 0);
  RUN(weft_receive, far.worker, 1, NULL, 0, NULL);
}

LINK_TEST(the_descriptor_wakes_a_programs_own_poll) {
  const side near = start_pair(answer_when_asked);
  weft_request* const receive = POST(weft_receive, near.worker, 2, NULL, 0, NULL);
  bool may_sleep = true;
  weft_worker_wake(near.worker);
  OK(weft_worker_prepare_to_sleep(near.worker, &may_sleep));
  CHECK(!may_sleep);
  bool asked = false;
  while (!weft_request_done(receive)) {
    OK(weft_worker_prepare_to_sleep(near.worker, &may_sleep));
    struct pollfd descriptor = {.fd = weft_worker_fd(near.worker), .events = POLLIN};
    if (may_sleep && asked) CHECK(poll(&descriptor, 1, -1) == 1);
    if (may_sleep && !asked) {
      RUN(weft_send, near.peer, 1, NULL, 0);
      asked = true;
    }
    OK(weft_worker_progress(near.worker, NULL));
  }
  OK(weft_request_finish(receive, NULL));
  RUN(weft_send, near.peer, 1, NULL, 0);
  end_pair(near);
}

static void* fail_and_wake(void* worker) {
  CHECK(equal(weft_last_error(), ""));
  REFUSES(weft_worker_port(worker, NULL), "port");
  weft_worker_wake(worker);
  return NULL;
}

TEST(another_thread_has_its_own_text_and_can_wake_a_wait) {
  weft_worker* const worker = open_worker();
  REFUSES(weft_address_check(NULL), "address");
  size_t events = 1;
  OK(weft_worker_wait(worker, MILLISECOND, &events));
  CHECK(events == 0);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, fail_and_wake, worker) == 0);
  OK(weft_worker_wait(worker, WEFT_FOREVER, NULL));
  CHECK(pthread_join(thread, NULL) == 0 && strstr(weft_last_error(), "`address`") != NULL);
  OK(weft_worker_close(worker));
}

static void* post_and_release_many(void* worker) {
  for (int i = 0; i < 20000; ++i) {
    weft_request* receive;
    OK(weft_receive(worker, 1, NULL, 0, NULL, &receive));
    weft_request_release(receive);
  }
  return NULL;
}

TEST(threads_share_a_worker_of_a_thread_safe_context) {
  weft_context* context;
  weft_worker* worker;
  OK(weft_context_open(&(weft_options){sizeof(weft_options), .thread_safe = true}, &context));
  OK(weft_worker_open_in(context, NULL, &worker));
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, post_and_release_many, worker) == 0);
  post_and_release_many(worker);
  CHECK(pthread_join(thread, NULL) == 0);
  weft_statistics statistics = {.struct_size = sizeof statistics};
  OK(weft_worker_statistics(worker, &statistics));
  CHECK(statistics.posted_receives == 0);
  OK(weft_worker_close(worker));
  weft_context_close(context);
}

static void cancel_this_thread(void* context, const weft_outcome* outcome) {
  count_outcome(context, outcome);
  pthread_cancel(pthread_self());
  pthread_testcancel();
}

static void* make_progress(void* worker) {
  weft_worker_progress(worker, NULL);
  return NULL;
}

TEST(a_thread_can_be_cancelled_in_a_callback) {
  weft_worker* const worker = open_with((weft_options){.thread_safe = true}, NULL);
  tally uses = {0};
  weft_request* const done = POST(weft_worker_all_of, worker, NULL, 0);
  OK(weft_request_then(done, cancel_this_thread, &uses, count_drop));
  weft_request_detach(done);
  pthread_t thread;
  void* result = NULL;
  CHECK(pthread_create(&thread, NULL, make_progress, worker) == 0 && pthread_join(thread, &result) == 0);
  CHECK(result == PTHREAD_CANCELED && uses.calls == 1 && uses.drops == 1);
  OK(weft_worker_close(worker));
}

static void count_connections(void* context, weft_log_level level, const char* line) {
  if (level == WEFT_LOG_INFO && strstr(line, "over shm") != NULL) ++((tally*)context)->calls;
}

TEST(the_log_goes_to_a_callback_until_that_is_replaced) {
  setenv("WEFT_LOG", "info", 1);
  tally replaced = {0}, heard = {0}, unused = {0};
  OK(weft_on_log(count_connections, &replaced, count_drop));
  OK(weft_on_log(count_connections, &heard, count_drop));
  weft_worker* const server = open_worker();
  OK(greet_with((weft_options){0}, server));
  OK(weft_worker_close(server));
  CHECK(replaced.calls == 0 && replaced.drops == 1 && heard.calls > 0 && heard.drops == 0);
  OK(weft_on_log(NULL, &unused, count_drop));
  CHECK(heard.drops == 1 && unused.drops == 1);
}

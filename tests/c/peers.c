// Peers: what is known of them, their order, and how they part.
#include <stdlib.h>

#include "pair.h"

typedef struct history {
  tally uses;
  weft_status last;
  void* user_data;
} history;

static void note_change(void* context, weft_peer peer, weft_status status) {
  history* const seen = context;
  ++seen->uses.calls;
  seen->last = status;
  OK(weft_peer_user_data(peer, &seen->user_data));
}

static void send_two_that_nobody_takes(side far) {
  send_pattern(far.peer, 1, 10);
  send_pattern(far.peer, 2, 20);
  meet(far);
  RUN(weft_receive, far.worker, 3, NULL, 0, NULL);
}

LINK_TEST(a_peer_tells_of_itself_and_its_traffic) {
  const side near = start_pair(send_two_that_nobody_takes);
  meet(near);
  CHECK(weft_peer_id(near.peer) != 0 && equal(weft_peer_link(near.peer), link_name));
  OK(weft_peer_error(near.peer));
  char *explanation, *ip;
  OK(weft_peer_explain(near.peer, &explanation));
  OK(weft_peer_ip(near.peer, &ip));
  CHECK(strstr(explanation, "connected over") != NULL);
  CHECK(equal(ip, "127.0.0.1") || equal(ip, "::1") || (equal(ip, "") && equal(link_name, "shm")));
  weft_free(explanation);
  weft_free(ip);

  weft_counters counters = {.struct_size = sizeof counters}, sums = counters;
  weft_statistics statistics = {.struct_size = sizeof statistics}, totals = statistics;
  OK(weft_peer_counters(near.peer, &counters));
  OK(weft_worker_counters(near.worker, &sums));
  OK(weft_peer_statistics(near.peer, &statistics));
  OK(weft_worker_statistics(near.worker, &totals));
  CHECK(counters.messages_sent == 2 && counters.bytes_received == 30 && sums.messages_received == 4);
  CHECK(statistics.held_messages == 2 && totals.peers == 1);
  size_t discarded;
  OK(weft_peer_discard(near.peer, &discarded));
  CHECK(discarded == 2);
  OK(weft_peer_discard(near.peer, NULL));
  RUN(weft_send, near.peer, 3, NULL, 0);
  end_pair(near);
}

static void count_path(void* context, const weft_path* path) {
  CHECK(path->struct_size == sizeof *path && equal(path->link, "tcp") && strstr(path->name, " to ") != NULL);
  if (path->state == WEFT_PATH_UP && path->bytes_sent > 0 && equal(path->problem, "")) ++*(int*)context;
}

TEST(a_peer_with_failover_has_paths) {
  setenv("WEFT_LINKS", "tcp", 1);
  setenv("WEFT_FAILOVER", "yes", 1);
  const side near = start_pair(stay_idle);
  int working = 0;
  OK(weft_peer_paths(near.peer, count_path, &working));
  CHECK(working >= 1);
  end_pair(near);
}

LINK_TEST(a_killed_peer_fails_what_waits_for_it) {
  setenv("WEFT_PEER_TIMEOUT", "1s", 1);
  setenv("WEFT_LOG", "off", 1);
  const side near = start_pair(stay_idle);
  history seen = {0};
  OK(weft_peer_set_user_data(near.peer, &seen));
  OK(weft_worker_on_peer(near.worker, note_change, &seen, count_drop));
  await_count(near.worker, &seen.uses.calls, 1);
  CHECK(seen.last == WEFT_OK);
  const weft_receive_options from_peer = {.struct_size = sizeof from_peer, .from = near.peer};
  weft_request* const receive = POST(weft_receive, near.worker, 1, NULL, 0, &from_peer);
  weft_request* const quiesced = POST(weft_peer_quiesced, near.peer);
  CHECK(!weft_request_done(quiesced));

  kill_far_side(near);
  FAILS(weft_request_finish(receive, NULL), WEFT_PEER_FAILED, "receive from");
  OK(weft_request_finish(quiesced, NULL));
  await_count(near.worker, &seen.uses.calls, 2);
  CHECK(seen.last == WEFT_PEER_FAILED && seen.user_data == &seen);
  FAILS(weft_peer_error(near.peer), WEFT_PEER_FAILED, "receive from");
  FAILS(weft_request_finish(POST(weft_send, near.peer, 1, "x", 1), NULL), WEFT_PEER_FAILED, "send to");
  FAILS(weft_try_send(near.peer, 1, "x", 1, NULL), WEFT_PEER_FAILED, "weft_try_send to");
  OK(weft_worker_close(near.worker));
  CHECK(seen.uses.drops == 1);
}

LINK_TEST(a_peer_is_closed_or_aborted) {
  weft_worker *server = open_worker(), *polite = open_worker(), *rude = open_worker();
  history seen = {0};
  OK(weft_worker_on_peer(server, note_change, &seen, NULL));
  weft_peer peer = connect_to(polite, server);
  CHECK(equal(weft_peer_link(peer), ""));
  RUN(weft_send, peer, 1, NULL, 0);
  RUN(weft_peer_close, peer);
  GIVES(weft_peer_error(peer), WEFT_PEER_CLOSED);
  await_count(server, &seen.uses.calls, 2);
  CHECK(seen.last == WEFT_PEER_CLOSED);

  peer = connect_to(rude, server);
  RUN(weft_send, peer, 1, NULL, 0);
  weft_peer_abort(peer);
  FAILS(weft_request_finish(POST(weft_send, peer, 1, NULL, 0), NULL), WEFT_PEER_CLOSED, "aborted");
  OK(weft_worker_close(rude));
  OK(weft_worker_close(polite));
  OK(weft_worker_close(server));
}

LINK_TEST(a_fence_holds_later_sends_back_and_a_purge_cancels_them) {
  static const char payload[MIB];
  const side near = start_pair(stay_idle);
  stop_far_side(near);
  weft_request* const started = POST(weft_send, near.peer, 1, payload, sizeof payload);
  OK(weft_peer_fence(near.peer));
  weft_request* const held = POST(weft_send, near.peer, 2, payload, sizeof payload);
  OK(weft_peer_purge(near.peer));
  GIVES(weft_request_test(held, NULL), WEFT_CANCELLED);
  GIVES(weft_request_test(started, NULL), WEFT_WOULD_BLOCK);
  weft_request_release(held);
  weft_request_release(started);
  resume_far_side(near);
  end_pair(near);
}

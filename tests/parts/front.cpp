// core/front.hpp on real workers, for what no front end uses yet.
#include "core/front.hpp"

#include <set>

#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

constexpr std::size_t user_area_size = 100;

// Room for a request of the caller's own.
struct alignas(16) Storage {
  using Bytes = std::array<std::byte, front::Request::record_size + user_area_size>;
  static constexpr std::uint64_t seed = 99;

  // Uses it for something else, as a caller may once the request is over.
  void reuse() { fill(bytes, seed); }
  bool untouched() const { return has_pattern(bytes, seed); }

  Bytes bytes{};
};

// A callback, a sink or a handler that records what it is given.
struct Recorder {
  static void record(detail::Result& request, void* context) {
    static_cast<Recorder*>(context)->errors.push_back(request.error);
    static_cast<Recorder*>(context)->peers.emplace_back(request.peer);
  }
  static constexpr CallbackType type{record};
  CompletionCallback callback() { return {&type, this}; }

  std::vector<Errc> errors;
  std::vector<front::Peer> peers;
};

struct FrontTest : testing::Test {
  static front::Context open_context() {
    const front::Owned registry(front::Registry::open(false));
    return front::Context::open({.listen = "127.0.0.1:0", .links = "tcp"}, *registry);
  }

  template <class F>
  void drive_until(F done) {
    while (!done()) {
      a->progress();
      b->progress();
    }
  }
  Errc result_of(front::Request request) {
    drive_until([&] { return request.outcome().done.load(); });
    return request.outcome().error;
  }
  // Waits for it and releases it.
  Errc finish(front::Posted posted) {
    if (!posted.request) return posted.error;
    const Errc error = result_of(posted.request);
    posted.request.release();
    return error;
  }
  // A message from A to B, after which both have seen all that came before it.
  void round_trip() {
    const front::Posted received = at_b.receive({.tag = 1000}, {});
    EXPECT_EQ(finish(to_b.send({.tag = 1000, .options = {.until = Until::matched}}, {})), no_error);
    EXPECT_EQ(finish(received), no_error);
  }
  // Opens a conversation from `from` to `to`, which is an endpoint of `worker`. Returns both ends.
  std::pair<front::Peer, front::Peer> converse(front::Endpoint from, front::Worker worker, front::Endpoint to) {
    requests.peers.clear();
    worker.first_endpoint().on_request(requests.callback());
    const front::Peer requested = from.request(worker.contact(), {});
    drive_until([&] { return !requests.peers.empty(); });
    EXPECT_TRUE(requests.peers[0].accept(to, {}));
    EXPECT_EQ(finish(requested.flush()), no_error);
    return {requested, requests.peers[0]};
  }

  // All that the workers may refer to comes before them.
  const Data payload = pattern(1 << 20, 1);
  Data buffer = Data(payload.size());
  const Extent extent{0, payload.size()};
  Storage storage;
  Recorder requests;
  Recorder calls;
  const WorkerConfig config{.user_area = user_area_size, .conversations = true};
  const front::Owned<front::Context> context_a{open_context()};
  const front::Owned<front::Context> context_b{open_context()};
  const front::Owned<front::Worker> a{context_a->open_worker(config)};
  const front::Owned<front::Worker> b{context_b->open_worker(config)};
  const front::Endpoint at_a = a->first_endpoint();
  const front::Endpoint at_b = b->first_endpoint();
  const front::Peer to_b = at_a.connect(b->contact());
};

TEST_F(FrontTest, AUserAreaStartsAsZerosAndKeepsItsContents) {
  std::set<void*> seen;
  for (int round = 0; round < 3; ++round) {
    std::vector<front::Request> held(100);
    for (front::Request& request : held) {
      request = at_a.receive({}, {}).request;
      const Span area(static_cast<std::byte*>(request.user_area()), user_area_size);
      const auto seed = reinterpret_cast<std::uintptr_t>(area.data());
      EXPECT_TRUE(seen.insert(area.data()).second ? all_zero(area) : has_pattern(area, seed));
      EXPECT_EQ(front::Request::of_user_area(area.data()).raw(), request.raw());
      fill(area, seed);
    }
    for (const front::Request request : held) request.release();
  }
  EXPECT_LT(seen.size(), 200U);
}

// Each kind of post, with the caller's storage. None can finish before the peer has been reached.
struct SuppliedTest : FrontTest, testing::WithParamInterface<std::string_view> {
  front::Request post() {
    storage.reuse();
    const front::Request request = start().request;
    EXPECT_EQ(request.raw(), &storage);
    return request;
  }
  front::Posted start() {
    if (GetParam() == "send") return to_b.send({.tag = 1}, one_piece(payload), &storage);
    if (GetParam() == "receive") return at_b.receive({.tag = 1}, one_piece(buffer), &storage);
    if (GetParam() == "flush") return to_b.flush(&storage);
    return to_b.put({region->key(), {&extent, 1}}, one_piece(payload), PutMode::delivered, &storage);
  }
  void do_the_other_half() {
    if (GetParam() == "send") {
      EXPECT_EQ(finish(at_b.receive({.tag = 1}, one_piece(buffer))), no_error);
    } else if (GetParam() == "receive") {
      EXPECT_EQ(finish(to_b.send({.tag = 1}, one_piece(payload))), no_error);
    }
  }
  void expect_storage_is_free() {
    const Data before = pattern(storage.bytes.size(), Storage::seed);
    EXPECT_TRUE(
        std::ranges::equal(ConstSpan(storage.bytes).last(user_area_size), ConstSpan(before).last(user_area_size)));
    storage.reuse();
    round_trip();
    EXPECT_EQ(finish(to_b.close()), no_error);
    EXPECT_TRUE(storage.untouched());
  }

  const front::Owned<front::Region> region{b->expose(window_on(buffer), false)};
};

INSTANTIATE_TEST_SUITE_P(Posts, SuppliedTest, testing::Values("send", "receive", "put", "flush"),
                         [](const auto& kind) { return std::string(kind.param); });

TEST_P(SuppliedTest, StorageIsFreeOnceDone) {
  const front::Request request = post();
  do_the_other_half();
  EXPECT_EQ(result_of(request), no_error);
  expect_storage_is_free();
  EXPECT_TRUE(GetParam() == "flush" || buffer == payload);
}

TEST_P(SuppliedTest, StorageIsFreeOnceCancelled) {
  const front::Request request = post();
  EXPECT_TRUE(request.cancel());
  EXPECT_EQ(outcome(request.outcome()), Errc::cancelled);
  expect_storage_is_free();
  EXPECT_TRUE(all_zero(buffer));
}

TEST_P(SuppliedTest, StorageIsFreeAfterTheProgressThatRanItsCallback) {
  post().on_done(calls.callback());
  do_the_other_half();
  drive_until([&] { return !calls.errors.empty(); });
  expect_storage_is_free();
  EXPECT_EQ(calls.errors, std::vector{no_error});
}

// `drop` is the first place where a front end knows that its callback has returned.
TEST_F(FrontTest, StorageIsFreeWhenItsCallbackIsDropped) {
  static constexpr CallbackType frees{[](detail::Result& /*request*/, void* /*context*/) {},
                                      [](void* context) { static_cast<Storage*>(context)->reuse(); }};
  const front::Request request = at_a.receive({}, {}, &storage).request;
  request.on_done({&frees, &storage});
  request.cancel();
  a->progress();
  EXPECT_TRUE(storage.untouched());
}

// With no request, the caller has nothing to wait for before it uses the storage again.
TEST_F(FrontTest, StorageIsFreeWhenAPostAnswersDone) {
  const front::Posted posted = to_b.send({.options = {.copy = true}}, one_piece(bytes_of(extent)), &storage);
  ASSERT_EQ(posted.request ? result_of(posted.request) : posted.error, no_error);
  const Storage before = storage;
  round_trip();
  EXPECT_TRUE(storage.bytes == before.bytes);
}

TEST_F(FrontTest, APostAnswersDonePendingOrAnError) {
  round_trip();
  const front::Posted done = to_b.send({}, {});
  EXPECT_FALSE(done.request);
  EXPECT_EQ(done.error, no_error);

  const front::Posted pending = to_b.send({.options = {.until = Until::matched}}, {});
  ASSERT_TRUE(pending.request);
  EXPECT_EQ(pending.error, no_error);
  EXPECT_FALSE(outcome(pending.request.outcome()));
  pending.request.release();

  const front::Posted failed = to_b.send({.space = Space::active, .header = payload}, {});
  ASSERT_TRUE(failed.request);
  EXPECT_EQ(failed.error, Errc::too_large);
  EXPECT_EQ(outcome(failed.request.outcome()), Errc::too_large);
  EXPECT_TRUE(failed.request.explain().starts_with("send to "));
  failed.request.release();

  const front::Posted wrong = at_b.receive({.from = to_b.ref()}, {});
  EXPECT_FALSE(wrong.request);
  EXPECT_EQ(wrong.error, Errc::invalid_argument);
}

TEST_F(FrontTest, CancelTakesOnlyItsOwnRequestAndOnlyOnce) {
  at_b.set_sink(calls.callback());
  const front::Request first = at_b.receive({.tag = 1}, {}).request;
  const front::Posted second = at_b.receive({.tag = 1}, {});
  first.report_to(at_b);
  EXPECT_TRUE(first.cancel());
  EXPECT_FALSE(first.cancel());
  EXPECT_EQ(finish(to_b.send({.tag = 1}, {})), no_error);
  EXPECT_EQ(result_of(second.request), no_error);
  EXPECT_FALSE(second.request.cancel());
  EXPECT_EQ(finish(second), no_error);
  EXPECT_EQ(calls.errors, std::vector{Errc::cancelled});
}

TEST_F(FrontTest, AnInjectedSendCannotBeCancelled) {
  const front::Posted posted = to_b.send({.options = {.copy = true}, .inject = true}, {});
  ASSERT_TRUE(posted.request);
  EXPECT_FALSE(posted.request.cancel());
  EXPECT_EQ(finish(posted), no_error);
}

TEST_F(FrontTest, EndpointsThatShareAMatcherKeepItUntilTheLastCloses) {
  const front::Endpoint one = b->open_endpoint();
  const front::Endpoint two = b->open_endpoint({}, one);
  const front::Peer to_one = converse(at_a, *b, one).first;
  const front::Peer to_two = converse(at_a, *b, two).first;
  const front::Posted crossing = two.receive({.tag = 1}, {});
  const front::Posted surviving = one.receive({.tag = 2}, {});
  const front::Posted unmatched = two.receive({.tag = 4}, {});
  EXPECT_EQ(finish(to_one.send({.tag = 1}, {})), no_error);
  EXPECT_EQ(finish(crossing), no_error);
  EXPECT_EQ(finish(to_one.send({.tag = 3, .options = {.until = Until::delivered}}, {})), no_error);
  EXPECT_FALSE(at_b.probe({.tag = 3}));

  one.close();
  drive_until([&] { return to_one.status().ended; });
  EXPECT_EQ(to_one.status().error, Errc::peer_closed);
  EXPECT_TRUE(two.probe({.tag = 3}));
  EXPECT_EQ(finish(to_two.send({.tag = 2}, {})), no_error);
  EXPECT_EQ(finish(surviving), no_error);
  two.close();
  EXPECT_EQ(finish(unmatched), Errc::cancelled);
}

TEST_F(FrontTest, AWorkerConversesWithItself) {
  const front::Endpoint other = a->open_endpoint();
  const auto [requested, accepted] = converse(at_a, *a, other);
  EXPECT_NE(requested.status().id, accepted.status().id);
  const front::Posted received = other.receive({.from = accepted.ref()}, one_piece(buffer));
  EXPECT_EQ(finish(requested.send({}, one_piece(payload))), no_error);
  EXPECT_EQ(finish(received), no_error);
  EXPECT_TRUE(buffer == payload);
  EXPECT_EQ(finish(accepted.send({.tag = 2, .options = {.until = Until::delivered}}, {})), no_error);
  EXPECT_TRUE(at_a.probe({.tag = 2, .from = requested.ref()}));
  EXPECT_FALSE(other.probe({.tag = 2}));
  EXPECT_EQ(finish(requested.close()), no_error);
  drive_until([peer = accepted] { return peer.status().ended; });
  EXPECT_EQ(accepted.status().error, Errc::peer_closed);
}

TEST_F(FrontTest, ClosingAnEndpointDeliversWhatWasSentAndRunsEachCallbackOnce) {
  const front::Endpoint closing = a->open_endpoint();
  closing.set_sink(calls.callback());
  const front::Peer peer = converse(closing, *b, at_b).first;
  const front::Posted received = at_b.receive({.tag = 1}, one_piece(buffer));
  const front::Posted copied = peer.send({.tag = 1, .options = {.copy = true}}, one_piece(payload));
  EXPECT_FALSE(copied.request);
  const front::Posted held = peer.send({.tag = 2}, one_piece(payload));
  peer.done().report_to(closing);
  closing.receive({}, {}).request.report_to(closing);
  peer.send({.tag = 3}, one_piece(payload)).request.report_to(closing);

  closing.close();
  EXPECT_TRUE(peer.status().ended);
  EXPECT_EQ(outcome(held.request.outcome()), Errc::cancelled);
  held.request.release();
  const std::vector expected{no_error, Errc::cancelled, Errc::cancelled};
  EXPECT_EQ(calls.errors, expected);
  EXPECT_EQ(finish(received), no_error);
  EXPECT_TRUE(buffer == payload);
  round_trip();
  EXPECT_EQ(calls.errors, expected);
}

}  // namespace
}  // namespace weft::test

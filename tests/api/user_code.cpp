// Callbacks, coroutines and handlers: when they run, what they may do, and what may outlive what.
#include <poll.h>

#include <thread>

#include "support/pair.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

// Two workers in this process. Only `worker` is driven; the keeper of `remote` does the rest.
class UserCode : public testing::Test {
 protected:
  void SetUp() override {
    back.send(tag, {}).get();
    peer = worker->receive(tag, {}).get().peer;
  }
  // Returns once the message has reached `worker`, which is not driven meanwhile.
  void deliver(Tag with) const { back.send(with, {}, {.until = Until::delivered}).get(); }
  void deliver(HandlerId to) const { back.send_active(to, {}, {}, {.until = Until::delivered}).get(); }
  void until(const std::function<bool()>& condition) { drive_until(*worker, condition); }

  Worker remote;
  std::optional<Worker> worker{std::in_place};
  Peer back = remote.connect(worker->address());
  Peer peer;
};

// A coroutine that starts at once and frees itself.
struct Task {
  struct promise_type {
    Task get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

TEST_F(UserCode, ThenRunsOnceAndOnlyInsideADrivingCall) {
  std::vector<std::error_code> ends;
  const auto record = [&](const Outcome& outcome) { ends.push_back(outcome.error); };
  peer.send(tag, {}).then(record);  // finished already
  worker->receive(tag, {}).then([&, owned = std::make_unique<int>()](const Outcome& outcome) { record(outcome); });
  deliver(tag);
  Request cancelled = worker->receive(other_tag, {});
  cancelled.then(record);
  cancelled.cancel();
  EXPECT_TRUE(cancelled.done());
  EXPECT_TRUE(ends.empty());
  drive_for(*worker, 10ms);
  EXPECT_EQ(ends, (std::vector<std::error_code>{{}, {}, Errc::cancelled}));
}

TEST_F(UserCode, DroppingARequestDropsItsCallbackUncalled) {
  const auto owned = std::make_shared<int>();
  for (const bool finished : {false, true}) {
    Request receive = worker->receive(tag, {});
    receive.then([owned](const Outcome&) { ADD_FAILURE() << "it ran"; });
    if (finished) deliver(tag);
  }
  drive_for(*worker, 10ms);
  EXPECT_EQ(owned.use_count(), 1);
}

TEST_F(UserCode, ACallbackMayDropItsOwnRequestAndAnother) {
  Request first = worker->receive(tag, {});
  Request second = worker->receive(tag, {});
  std::string seen;
  first.then([&, text = std::string(100, 'x')](const Outcome& outcome) {
    first = {};
    second = {};
    seen = outcome.tag == tag ? text : "wrong";
  });
  second.then([](const Outcome&) { ADD_FAILURE() << "it ran"; });
  deliver(tag);
  deliver(tag);
  worker->progress();
  EXPECT_EQ(seen, std::string(100, 'x'));
}

TEST_F(UserCode, DetachedOperationsRunOnAndAssignmentCancels) {
  Data detached(4), replaced(4);
  Request receive = worker->receive(tag, replaced);
  worker->receive(tag, detached).detach();
  receive = worker->receive(other_tag, {});
  back.send(tag, "text"sv).get();
  deliver(other_tag);
  receive.get();
  EXPECT_FALSE(all_zero(detached));
  EXPECT_TRUE(all_zero(replaced));
}

TEST_F(UserCode, ACoroutineGetsWhatWaitWouldGive) {
  std::vector<std::error_code> ends;
  const auto coroutine = [&]() -> Task {
    ends.push_back((co_await peer.send(tag, {})).error);
    ends.push_back((co_await worker->receive(tag, {})).error);
    ends.push_back((co_await worker->receive(tag, {}).timeout(1ms)).error);
    ends.push_back((co_await worker->receive(tag, {})).error);
  };
  coroutine();
  deliver(tag);
  EXPECT_LE(ends.size(), 1U);
  until([&] { return ends.size() == 3; });
  back.send(tag, "too long"sv).get();
  until([&] { return ends.size() == 4; });
  EXPECT_EQ(ends, (std::vector<std::error_code>{{}, {}, Errc::timed_out, Errc::truncated}));
}

TEST_F(UserCode, OnPeerHearsOfThoseAlreadyThereThenOfEachChange) {
  std::vector<std::pair<std::uint64_t, std::error_code>> heard;
  worker->on_peer([&](Peer who, std::error_code error) { heard.emplace_back(who.id(), error); });
  EXPECT_TRUE(heard.empty());
  std::uint64_t visitor_id = 0;
  {
    Worker visitor;
    visitor.connect(worker->address()).send(tag, {}).get();
    visitor_id = worker->receive(tag, {}).get().peer.id();
  }
  until([&] { return heard.size() >= 3; });
  back.abort();
  until([&] { return heard.size() >= 4; });
  EXPECT_EQ(heard,
            (decltype(heard){
                {peer.id(), {}}, {visitor_id, {}}, {visitor_id, Errc::peer_closed}, {peer.id(), Errc::peer_failed}}));
}

TEST_F(UserCode, ItMayPostButNotBlock) {
  int calls = 0;
  const auto try_things = [&] {
    ++calls;
    EXPECT_TRUE(thrown([&] { worker->receive(other_tag, {}).get(); }).code);
    EXPECT_TRUE(thrown([&] { worker->wait(); }).code);
    peer.send(tag, {}).detach();
  };
  worker->on_message(handler, [&](const Message&) { try_things(); });
  worker->receive(tag, {}).then([&](const Outcome&) { try_things(); });
  deliver(handler);
  deliver(tag);
  until([&] { return calls == 2; });
  for (int i = 0; i < 2; ++i) remote.receive(tag, {}).get();
}

TEST_F(UserCode, ItNeverRunsInsideOtherUserCode) {
  int depth = 0;
  int calls = 0;
  const Peer itself = worker->connect(worker->address());
  worker->on_message(handler, [&](const Message&) {
    EXPECT_EQ(++depth, 1);
    if (++calls < 100) itself.send_active(handler, {}).detach();
    thrown([&] { worker->progress(); });
    --depth;
  });
  itself.send_active(handler, {}).detach();
  EXPECT_EQ(calls, 0);
  until([&] { return calls == 100; });
}

TEST_F(UserCode, ProgressReturnsThoughCallbacksKeepPosting) {
  bool stop = false;
  std::function<void(const Outcome&)> again = [&](const Outcome&) {
    if (!stop) worker->connect(worker->address()).writable().then(again);
  };
  again({});
  EXPECT_GT(worker->progress(), 0U);
  deliver(tag);
  worker->receive(tag, {}).get();
  stop = true;
  worker->progress();
}

TEST_F(UserCode, AnExceptionLeavesThroughTheDrivingCallAndNothingIsLost) {
  int calls = 0;
  const auto fail = [&](const auto&) { throw ++calls; };
  worker->on_message(handler, fail);
  worker->receive(tag, {}).then(fail);
  deliver(handler);
  deliver(tag);
  deliver(handler);
  Request pending = worker->receive(other_tag, {});
  EXPECT_THROW(worker->progress(), int);
  EXPECT_THROW(worker->wait(), int);
  EXPECT_THROW(pending.get(), int);
  EXPECT_EQ(calls, 3);
  deliver(other_tag);
  pending.get();
}

TEST_F(UserCode, AnExceptionFromPackSendsNothing) {
  peer.writable().get();
  EXPECT_THROW(std::ignore = peer.try_send_packed(handler, [](std::span<std::byte>) -> std::size_t { throw 1; }), int);
  peer.send(tag, {}, {.until = Until::delivered}).get();
  EXPECT_EQ(back.counters().messages_received, 1U);
}

TEST_F(UserCode, AHandlerMayReplaceItselfAndClaimsOnlyOnce) {
  std::string seen;
  worker->on_message(handler, [&, text = std::string(100, 'a')](const Message& message) {
    const Claim claim = message.claim();
    EXPECT_EQ(thrown([&] { message.claim(); }).code, Errc::invalid_argument);
    worker->on_message(handler, [&](const Message&) { seen += 'b'; });
    seen += text;
  });
  deliver(handler);
  deliver(handler);
  until([&] { return seen.size() > 100; });
  EXPECT_EQ(seen, std::string(100, 'a') + 'b');
}

TEST_F(UserCode, RequestsClaimsAndRegionsMayOutliveTheirWorker) {
  const Data payload(large);
  deliver(tag);
  deliver(tag);
  Request finished = worker->receive(tag, {});
  const std::optional<Claim> claim = worker->claim(tag);
  Request receive = worker->receive(tag, {}).timeout(1h);
  Request send = peer.send(tag, payload);
  const Region region = worker->allocate(4096);
  const auto owned = std::make_shared<int>();
  worker->receive(tag, {}).then([owned](const Outcome&) { ADD_FAILURE() << "it ran inside a destructor"; });
  worker->on_message(handler, [owned](const Message&) {});
  worker.reset();

  EXPECT_EQ(owned.use_count(), 1);
  EXPECT_TRUE(receive.done() && send.done());
  EXPECT_EQ(finished.wait().error, no_error);
  EXPECT_EQ(receive.wait().error, Errc::cancelled);
  EXPECT_EQ(thrown([&] { send.get(); }).code, Errc::cancelled);
  receive.cancel();
  fill(region.bytes(), 1);
  EXPECT_TRUE(has_pattern(region.bytes(), 1));
}

TEST_F(UserCode, ACallbackMayOwnRequestsAndRegionsOfItsWorker) {
  bool ran = false;
  for (const Tag each : {tag, other_tag}) {
    worker->receive(each, {}).then(
        [&, request = worker->receive(Tag{9}, {}), region = worker->allocate(8)](const Outcome&) { ran = true; });
  }
  deliver(tag);
  until([&] { return ran; });
  worker.reset();
}

TEST_F(UserCode, ACallbackThatIsDroppedAtTheEndMayStillPostToAnUnusedPeer) {
  const Peer unused = worker->connect("127.0.0.1:1");
  std::error_code error;
  std::shared_ptr<void> farewell(nullptr, [&](void*) { error = unused.send(tag, {}).wait().error; });
  worker->receive(tag, {}).then([farewell = std::move(farewell)](const Outcome&) {});
  worker.reset();
  EXPECT_EQ(error, Errc::peer_closed);
}

TEST_F(UserCode, MovingAWorkerKeepsItsPeersRequestsAndHandlers) {
  bool handled = false;
  worker->on_message(handler, [&](const Message&) { handled = true; });
  Request receive = worker->receive(tag, {});
  Worker moved;
  moved = std::move(*worker);
  worker.reset();
  deliver(handler);
  deliver(tag);
  EXPECT_TRUE(receive.get().peer == peer);
  drive_until(moved, [&] { return handled; });
}

TEST_F(UserCode, WakeEndsTheCurrentOrTheNextWait) {
  drive_for(*worker, 10ms);
  worker->wake();
  worker->wait();
  const auto start = Clock::now();
  EXPECT_EQ(worker->wait(20ms), 0U);
  EXPECT_GE(Clock::now() - start, 20ms);
  const std::jthread waker([&] {
    std::this_thread::sleep_for(20ms);
    worker->wake();
  });
  worker->wait();
  EXPECT_GE(Clock::now() - start, 40ms);
}

TEST_F(UserCode, TheDescriptorWakesForWhatTheKeeperDidAndForATimeout) {
  const auto sleep = [&](int milliseconds) {
    pollfd event{.fd = worker->fd(), .events = POLLIN};
    return poll(&event, 1, milliseconds) == 1;
  };
  const auto get_ready = [&] {
    while (!worker->prepare_to_sleep()) worker->progress();
  };
  int calls = 0;
  worker->on_message(handler, [&](const Message&) { ++calls; });
  deliver(handler);
  EXPECT_FALSE(worker->prepare_to_sleep());
  get_ready();
  EXPECT_EQ(calls, 1);

  deliver(handler);
  EXPECT_TRUE(sleep(30'000));
  get_ready();
  EXPECT_EQ(calls, 2);

  Request receive = worker->receive(tag, {}).timeout(100ms);
  for (get_ready(); !receive.done(); get_ready()) ASSERT_TRUE(sleep(30'000));
}

TEST(ThreadSafe, CallbacksRunOneAtATimeWhicheverThreadDrives) {
  Worker worker({.thread_safe = true});
  const Peer itself = worker.connect(worker.address());
  const std::size_t each = scaled(4000);
  std::size_t handled = 0;  // not atomic, on purpose
  worker.on_message(handler, [&](const Message&) {
    const std::size_t before = handled;
    if (before % 256 == 0) std::this_thread::yield();
    handled = before + 1;
  });
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::size_t i = 0; i < each; ++i) itself.send_active(handler, {}, {}, {.until = Until::matched}).get();
    });
  }
  threads.clear();
  worker.progress();
  EXPECT_EQ(handled, 4 * each);
}

TEST(ThreadSafe, OneThreadsCancelOrSendWakesAnotherThatSleeps) {
  Worker worker({.thread_safe = true});
  Request cancelled = worker.receive(tag, {});
  Request received = worker.receive(other_tag, {});
  const std::jthread first([&] { EXPECT_EQ(cancelled.wait().error, Errc::cancelled); });
  const std::jthread second([&] { EXPECT_EQ(received.wait().error, no_error); });
  std::this_thread::sleep_for(30ms);
  cancelled.cancel();
  std::this_thread::sleep_for(30ms);
  worker.connect(worker.address()).send(other_tag, {}).detach();
}

}  // namespace
}  // namespace weft::test

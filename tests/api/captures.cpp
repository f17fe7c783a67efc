// What handlers and callbacks own may use the worker in its destructor, whenever the worker lets go of them.
#include "support/pair.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

// The parameter is thread_safe: there, a capture that is destroyed under the lock would deadlock.
class Capture : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    allow(20s);
    peer.send(other_tag, {}).get();
    back = remote.receive(other_tag, {}).get().peer;
  }
  static std::shared_ptr<void> on_destruction(const std::function<void()>& action) {
    return {nullptr, [action](void*) { action(); }};
  }
  // Sends `tag`, and waits until it has arrived.
  std::shared_ptr<void> farewell() {
    return on_destruction([this] {
      // Nothing matches this one, so it cannot end before the wait has begun to drive the worker.
      EXPECT_NE(peer.send(Tag{99}, {}, {.until = Until::matched}).timeout(10ms).wait().error, no_error);
      ends.push_back(peer.send(tag, {}, {.until = Until::delivered}).wait().error);
    });
  }
  void expect_farewells(std::size_t count) {
    EXPECT_EQ(ends, std::vector<std::error_code>(count));
    for (std::size_t i = 0; i < count; ++i) EXPECT_TRUE(remote.claim(tag)) << "farewell " << i;
  }
  // Returns once the message has reached `worker`, which is not driven meanwhile.
  void deliver(HandlerId to) const { back.send_active(to, {}, {}, {.until = Until::delivered}).get(); }
  static void must_not_run() { ADD_FAILURE() << "user code ran inside the worker's destructor"; }

  std::vector<std::error_code> ends;
  Worker remote;
  std::optional<Worker> worker{std::in_place, Options{.thread_safe = GetParam()}};
  const Peer peer = worker->connect(remote.address());
  Peer back;
};
INSTANTIATE_TEST_SUITE_P(, Capture, testing::Bool(),
                         [](const auto& each) { return each.param ? "thread_safe" : "one_thread"; });

TEST_P(Capture, OfAHandlerMayCloseAPeerAndWaitWhileTheWorkerIsDestroyed) {
  worker->on_peer([](Peer, std::error_code error) {
    if (error) must_not_run();
  });
  worker->on_message(handler,
                     [owned = on_destruction([&] { ends.push_back(peer.close().wait().error); })](const Message&) {});
  worker->progress();
  worker.reset();
  EXPECT_EQ(ends, std::vector{no_error});
  EXPECT_EQ(remote.receive(tag, {}, {.from = back}).wait().error, Errc::peer_closed);
}

TEST_P(Capture, OfHandlersMayWaitWhileMessagesForThemAreDue) {
  for (const HandlerId id : {HandlerId{1}, HandlerId{2}, HandlerId{3}}) {
    worker->on_message(id, [owned = farewell()](const Message&) { must_not_run(); });
    deliver(id);
  }
  worker.reset();
  expect_farewells(3);
}

TEST_P(Capture, OfThePeerCallbackMayWaitWhileNewsForItIsDue) {
  worker->on_peer([owned = farewell()](Peer, std::error_code) { must_not_run(); });
  worker.reset();
  expect_farewells(1);
}

TEST_P(Capture, ThatWaitsWhileTheWorkerIsDestroyedRunsNoCallbackThatWasDue) {
  worker->on_message(handler, [owned = farewell()](const Message&) {});
  peer.send(other_tag, {}).then([](const Outcome&) { must_not_run(); });
  worker.reset();
  expect_farewells(1);
}

TEST_P(Capture, OfAHandlerMayPostWhileTheWorkerIsDestroyedAndThatIsDelivered) {
  const auto post = [&] {
    peer.send(tag, "last words"sv, {.copy = true}).then([](const Outcome&) { must_not_run(); });
  };
  worker->on_message(handler, [owned = on_destruction(post)](const Message&) {});
  worker.reset();
  std::string text(10, '-');
  EXPECT_EQ(remote.receive(tag, text, {.from = back}).wait().error, no_error);
  EXPECT_EQ(text, "last words");
}

TEST_P(Capture, OfAReplacedHandlerOrPeerCallbackMayWait) {
  worker->on_message(handler, [owned = farewell()](const Message&) {});
  worker->on_peer([owned = farewell()](Peer, std::error_code) {});
  int handled = 0;
  worker->on_peer([](Peer, std::error_code) {});
  worker->on_message(handler, [&](const Message&) { ++handled; });
  expect_farewells(2);
  deliver(handler);
  drive_until(*worker, [&] { return handled == 1; });
}

// A worker may keep such a one for longer, since another thread could still be inside it.
TEST_P(Capture, OfAHandlerThatRanBeforeItWasReplacedMayWaitToo) {
  int calls = 0;
  worker->on_message(handler, [&, owned = farewell()](const Message&) { ++calls; });
  worker->on_peer([&, owned = farewell()](Peer, std::error_code) { ++calls; });
  deliver(handler);
  drive_until(*worker, [&] { return calls == 2; });
  worker->on_message(handler, [](const Message&) {});
  worker->on_peer([](Peer, std::error_code) {});
  deliver(handler);
  worker.reset();
  expect_farewells(2);
}

TEST_P(Capture, OfAReplacedHandlerMaySetOtherHandlers) {
  constexpr HandlerId far_off{60'000};
  bool handled = false;
  const auto set_another = [&] { worker->on_message(far_off, [&](const Message&) { handled = true; }); };
  worker->on_message(handler, [owned = on_destruction(set_another)](const Message&) {});
  worker->on_message(handler, [](const Message&) {});
  deliver(far_off);
  worker->progress();
  EXPECT_TRUE(handled);
}

TEST_P(Capture, OfACallbackMayWaitWhenItIsReplacedOrItsRequestIsDropped) {
  Request receive = worker->receive(tag, {});
  receive.then([owned = farewell()](const Outcome&) {});
  receive.then([owned = farewell()](const Outcome&) {});
  receive = {};
  expect_farewells(2);
}

TEST_P(Capture, OfACallbackThatHasRunMayPost) {
  const auto post = [&] {
    peer.send(tag, {}, {.until = Until::delivered}).then([&](const Outcome& sent) { ends.push_back(sent.error); });
  };
  peer.send(other_tag, {}).then([owned = on_destruction(post)](const Outcome&) {});
  drive_until(*worker, [&] { return !ends.empty(); });
  expect_farewells(1);
}

TEST_P(Capture, OfCallbacksThatAreDroppedAtTheEndMayWaitAndLearnThatThePeerIsClosed) {
  worker->on_peer([](Peer, std::error_code) { must_not_run(); });
  worker->receive(tag, {}).then([owned = farewell()](const Outcome&) { must_not_run(); });
  peer.send(other_tag, {}).then([owned = farewell()](const Outcome&) { must_not_run(); });
  worker.reset();
  EXPECT_EQ(ends, std::vector<std::error_code>(2, Errc::peer_closed));
}

}  // namespace
}  // namespace weft::test

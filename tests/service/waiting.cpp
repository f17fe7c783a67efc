// Waiting for any or all of several requests, and waits that can be ended from outside.
#include <pthread.h>

#include <atomic>
#include <coroutine>
#include <csignal>
#include <thread>

#include "service/helpers.hpp"

namespace weft::test {
namespace {

struct Waiting : testing::Test {
  Waiting() {
    for (std::uint64_t i = 0; i < 3; ++i) receives.push_back(worker.receive(Tag{i}, {}));
  }
  void send(std::uint64_t number, std::string_view payload = {}) const {
    self.send(Tag{number}, payload, {.copy = true}).get();
  }

  Worker worker;
  Peer self = worker.connect(worker.address());
  std::vector<Request> receives;
};

TEST_F(Waiting, AnyOfNamesTheOneThatFinishedAndLeavesTheOthersRunning) {
  EXPECT_EQ(worker.any_of(receives).timeout(5ms).wait().error, Errc::timed_out);
  Request any = worker.any_of(receives);
  Request rival = worker.any_of(receives);
  send(2);
  EXPECT_EQ(any.get().size, 2U);
  EXPECT_EQ(rival.get().size, 2U);
  EXPECT_EQ(worker.any_of(receives).get().size, 2U);
  EXPECT_FALSE(receives[0].done() || receives[1].done());
  send(0);
  EXPECT_EQ(receives[0].get().tag, Tag{0});
}

TEST_F(Waiting, AGroupSeesAMemberThatFailsIsDroppedOrHasACallback) {
  bool called = false;
  receives[0].then([&](const Outcome&) { called = true; });
  Request all = worker.all_of(receives);
  Request any = worker.any_of(receives);
  send(1, "too long");
  EXPECT_EQ(any.get().size, 1U);
  receives[2] = {};
  EXPECT_FALSE(all.done());
  send(0);
  const Outcome outcome = all.wait();
  EXPECT_EQ(outcome.error, Errc::truncated);
  EXPECT_EQ(outcome.size, 1U);
  drive_until(worker, [&] { return called; });
}

TEST_F(Waiting, GroupsNestAndTakeRequestsThatWereDoneAtOnce) {
  const Request inner[] = {worker.all_of(receives), self.send(Tag{9}, {}), worker.all_of({})};
  Request outer = worker.all_of(inner);
  for (std::uint64_t i = 0; i < 3; ++i) {
    EXPECT_FALSE(outer.wait_for(1ms));
    send(i);
  }
  outer.get();
}

TEST_F(Waiting, AGroupRefusesNothingToWaitForAndAnotherWorkersRequests) {
  Worker other;
  EXPECT_EQ(thrown([&] { worker.any_of({}).get(); }).code, Errc::invalid_argument);
  EXPECT_EQ(thrown([&] { other.all_of(receives).get(); }).code, Errc::invalid_argument);
}

TEST_F(Waiting, AGroupEndsWithItsWorker) {
  Request all = worker.all_of(receives);
  worker = Worker();
  EXPECT_EQ(all.wait().error, Errc::cancelled);
}

struct Eager {
  struct promise_type {
    static Eager get_return_object() { return {}; }
    static std::suspend_never initial_suspend() { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    static void unhandled_exception() { std::terminate(); }
  };
};

Eager await_groups(Worker& worker, std::span<const Request> requests, std::vector<std::size_t>& seen) {
  seen.push_back((co_await worker.any_of(requests)).size);
  co_await worker.all_of(requests);
  seen.push_back(requests.size());
}

TEST_F(Waiting, GroupsCanBeAwaited) {
  std::vector<std::size_t> seen;
  await_groups(worker, receives, seen);
  send(1);
  drive_until(worker, [&] { return seen.size() == 1; });
  send(0);
  send(2);
  drive_until(worker, [&] { return seen.size() == 2; });
  EXPECT_EQ(seen, (std::vector<std::size_t>{1, 3}));
}

TEST_F(Waiting, WakeEndsOneWaitForARequestAndLeavesItRunning) {
  const std::jthread waker([this] {
    std::this_thread::sleep_for(20ms);
    worker.wake();
  });
  EXPECT_FALSE(receives[0].wait_for());
  send(0);
  EXPECT_EQ(receives[0].wait_for().value().error, no_error);
}

TEST_F(Waiting, ASignalEndsASleepButNotAWaitThatMustGiveAnOutcome) {
  struct sigaction action{};
  action.sa_handler = [](int) {};
  action.sa_flags = SA_RESTART;
  sigaction(SIGUSR1, &action, nullptr);
  const std::jthread signaller([waiter = pthread_self()](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::this_thread::sleep_for(5ms);
      pthread_kill(waiter, SIGUSR1);
    }
  });
  EXPECT_FALSE(receives[0].wait_for());
  while (worker.wait() != 0) {
  }
  EXPECT_EQ(std::move(receives[1]).timeout(50ms).wait().error, Errc::timed_out);
}

}  // namespace
}  // namespace weft::test

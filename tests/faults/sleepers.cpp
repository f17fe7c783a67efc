// A thread that sleeps on fd() of a thread_safe worker, while other threads use that worker too.
#include <poll.h>

#include <thread>

#include "support/pair.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

LINK_SUITE(DescriptorSleeper, main_links);

// What a second thread does meanwhile.
enum class Company { none, waits_for_a_request, waits_for_events, polls };

class SecondThread {
 public:
  SecondThread(Worker& worker, Company company)
      : endless_(worker.receive(Tag{99}, {})), thread_([this, &worker, company] {
          if (company == Company::waits_for_a_request) std::ignore = endless_.wait();
          while (company == Company::waits_for_events && !endless_.done()) worker.wait(50ms);
          while (company == Company::polls && !endless_.done()) worker.progress();
        }) {}
  ~SecondThread() { endless_.cancel(); }

 private:
  Request endless_;
  std::jthread thread_;
};

// `cause` makes the receive that it is given end with `error`. The sleeper looks at the descriptor only after that,
// as one that was preempted on its way to poll() would, so whoever handled the event has had time to hide it.
void expect_wake_ups(Worker& worker, std::error_code error, const std::function<void(Request&)>& cause) {
  using enum Company;
  for (const Company company : {none, waits_for_a_request, waits_for_events, polls}) {
    const SecondThread second(worker, company);
    for (int round = 0; round < 4; ++round) {
      Request receive = worker.receive(tag, {});
      // The second thread falls asleep before this one in some rounds, and after it in the others.
      if (round % 2 == 0) std::this_thread::sleep_for(3ms);
      worker.progress();
      while (!worker.prepare_to_sleep()) worker.progress();
      if (round % 2 == 1) std::this_thread::sleep_for(3ms);
      cause(receive);
      while (company != none && !receive.done()) std::this_thread::sleep_for(1ms);
      std::this_thread::sleep_for(3ms);
      pollfd event{.fd = worker.fd(), .events = POLLIN};
      EXPECT_EQ(poll(&event, 1, static_cast<int>(stretched(2s) / 1ms)), 1)
          << "company " << static_cast<int>(company) << ", round " << round;
      EXPECT_EQ(receive.wait().error, error);
      if (event.revents == 0) break;
    }
  }
}

// With no peer_timeout, no keepalive can make up for a lost wake-up.
TEST_P(DescriptorSleeper, IsWokenForAMessageThatAnotherThreadTookIn) {
  run(
      [](Side& near) {
        expect_wake_ups(*near.worker, no_error, [&](Request&) { near.tell(true); });
        near.tell(false);
      },
      [](Side& far) {
        while (far.hear<bool>()) far.peer.send(tag, {}).get();
      },
      {.timeout = forever, .thread_safe = true});
}

TEST(LoneDescriptorSleeper, IsWokenForAnotherThreadsCancel) {
  Worker worker({.thread_safe = true});
  expect_wake_ups(worker, Errc::cancelled, [](Request& receive) { std::thread([&] { receive.cancel(); }).join(); });
}

TEST(LoneDescriptorSleeper, IsWokenForAnotherThreadsSendToTheWorkerItself) {
  Worker worker({.peer_timeout = forever, .thread_safe = true});
  const Peer itself = worker.connect(worker.address());
  expect_wake_ups(worker, no_error, [&](Request&) { std::thread([&] { itself.send(tag, {}).get(); }).join(); });
}

TEST(LoneDescriptorSleeper, IsWokenForATimeoutThatAnotherThreadSet) {
  Worker worker({.thread_safe = true});
  expect_wake_ups(worker, Errc::timed_out,
                  [](Request& receive) { std::thread([&] { receive = std::move(receive).timeout(2ms); }).join(); });
}

// An event loop must not spin because another thread shares its worker.
TEST(LoneDescriptorSleeper, FallsAsleepAgainAfterAnEvent) {
  Worker worker({.thread_safe = true});
  const SecondThread second(worker, Company::waits_for_a_request);
  while (!worker.prepare_to_sleep()) worker.progress();
  std::thread([&] { worker.receive(tag, {}).cancel(); }).join();
  int turns = 0;
  for (pollfd event{.fd = worker.fd(), .events = POLLIN}; turns < 100; ++turns) {
    worker.progress();
    if (worker.prepare_to_sleep() && poll(&event, 1, 20) == 0) break;
    std::this_thread::sleep_for(1ms);
  }
  EXPECT_LT(turns, 100);
}

}  // namespace
}  // namespace weft::test

// What Weft must not cost its host: allocations and system calls on the fast path, signals, threads and descriptors.
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "support/counting_malloc.hpp"
#include "support/pair.hpp"
#include "support/system.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

// One thread drives both ends, so that neither ever has to wait for the other.
class WarmSharedMemory : public testing::Test {
 protected:
  void SetUp() override {
    for (Worker& worker : workers_) worker.on_message(handler, [this](const Message&) { ++handled_; });
    peers_[0] = workers_[0].connect(workers_[1].address());
    peers_[0].send(tag, {}).get();
    peers_[1] = workers_[1].receive(tag, {}).get().peer;
    ASSERT_EQ(peers_[0].link(), "shm");
    exchange(10'000);
  }

  // An expected message, an unexpected one and an active one in each round, one way and then the other.
  void exchange(std::size_t rounds) {
    for (std::uint64_t round = 0; round < rounds; ++round) {
      const Peer& peer = peers_[round % 2];
      Worker& receiver = workers_[1 - (round % 2)];
      std::uint64_t first = 0;
      std::uint64_t second = 0;
      Request expected = receiver.receive(tag, bytes_of(first));
      const std::size_t handled_before = handled_;
      peer.send(tag, bytes_of(round)).get();
      peer.send(tag, bytes_of(round)).get();
      peer.send_active(handler, bytes_of(round)).get();
      while (handled_ == handled_before) receiver.progress();
      receiver.receive(tag, bytes_of(second)).get();
      expected.get();
      ASSERT_TRUE(first == round && second == round);
    }
  }

  bool some_run_leaves_unchanged(const std::function<std::size_t()>& count) {
    return one_clean_run(count, 2000, [this](std::size_t rounds) { exchange(rounds); });
  }

  Worker workers_[2];
  Peer peers_[2];

 private:
  std::size_t handled_ = 0;
};

TEST_F(WarmSharedMemory, SmallMessagesAllocateNothing) {
  if (sanitized) GTEST_SKIP() << "the sanitizer owns malloc()";
  const std::size_t before = thread_allocations();
  const Worker makes_some;
  ASSERT_GT(thread_allocations(), before);
  EXPECT_TRUE(some_run_leaves_unchanged(thread_allocations));
}

TEST_F(WarmSharedMemory, SmallMessagesMakeNoSystemCall) {
  watch_system_calls([&](const SystemCalls& calls) {
    const std::size_t before = calls.all;
    getppid();
    ASSERT_EQ(calls.all, before + 1);
    EXPECT_TRUE(some_run_leaves_unchanged([&] { return calls.all.load(); }));
  });
}

// The sender stays ahead throughout, and each poll may copy one aside until the backlog is gone. If the keeper steps
// in, it copies more, so one good run is the proof. As in one_clean_run(), a run must fit into a time slice.
TEST_F(WarmSharedMemory, AReceiverThatHasFallenBehindStopsCopyingAside) {
  constexpr std::size_t backlog = sanitized ? 8 : 300;
  constexpr std::size_t window = sanitized ? 4 : 16;
  constexpr int rounds = sanitized ? 4 : 100;
  constexpr std::size_t polls_to_catch_up = backlog / (window - 1);
  Worker& receiver = workers_[1];
  const auto copied_aside = [&] { return receiver.counters().unexpected_messages; };
  const auto send = [&](std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) peers_[0].send(tag, {}).get();
  };
  const auto receive = [&](std::size_t count) {
    std::vector<Request> requests;
    requests.reserve(count);
    for (std::size_t i = 0; i < count; ++i) requests.push_back(receiver.receive(tag, {}));
    receiver.progress();
    for (Request& request : requests) request.get();
  };
  std::uint64_t least = UINT64_MAX;
  for (int attempt = 0; attempt < 300 && least > polls_to_catch_up; ++attempt) {
    const std::uint64_t before = copied_aside() + backlog;
    send(backlog);
    while (copied_aside() < before) receiver.progress();
    for (int round = 0; round < rounds; ++round) {
      send(window);
      receive(window);
    }
    receive(backlog);
    least = std::min(least, copied_aside() - before);
  }
  EXPECT_LE(least, polls_to_catch_up);
}

TEST(UnusedPeers, AHundredThousandAddressesMakeNoSystemCall) {
  Worker worker;
  const std::size_t descriptors = open_descriptors();
  watch_system_calls([&](const SystemCalls& calls) {
    const std::size_t count = scaled(100'000);
    for (std::size_t i = 0; i < count; ++i) {
      ASSERT_NE(
          worker.connect("127.0.0." + std::to_string(1 + (i / 50'000)) + ":" + std::to_string(1 + (i % 50'000))).id(),
          0U);
    }
    // A few are the futex calls of meeting the keeper.
    EXPECT_LT(calls.all - calls.for_memory, 100U);
  });
  worker.progress();
  EXPECT_EQ(open_descriptors(), descriptors);
}

std::string status_line(const std::filesystem::path& task, const std::string& name) {
  std::ifstream status(task / "status");
  std::string line;
  while (std::getline(status, line) && !line.starts_with(name)) continue;
  return line;
}

TEST(Guest, LeavesSignalsDescriptorsAndOutputAlone) {
  if (std::getenv("WEFT_LOG") != nullptr) GTEST_SKIP() << "WEFT_LOG asks for output";
  const auto handlers = [] { return status_line("/proc/self", "SigIgn") + status_line("/proc/self", "SigCgt"); };
  std::thread([] {}).join();  // glibc installs a handler of its own with the first thread
  const std::string handlers_before = handlers();
  const std::size_t descriptors = open_descriptors();
  testing::internal::CaptureStderr();
  for (const char* links : {"shm", "tcp"}) {
    Worker sender({.links = links});
    Worker receiver({.links = links});
    sender.connect(receiver.address()).send(Tag{1}, "text"sv, {.until = Until::delivered}).get();
    EXPECT_EQ(handlers(), handlers_before);
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      if (task.path().filename() == std::to_string(gettid())) continue;
      const std::uint64_t blocked = std::stoull(status_line(task, "SigBlk").substr(7), nullptr, 16);
      for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGCHLD}) EXPECT_EQ(blocked >> (number - 1) & 1, 1U);
    }
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(open_descriptors(), descriptors);
  EXPECT_TRUE(shared_mappings().empty());
}

}  // namespace
}  // namespace weft::test

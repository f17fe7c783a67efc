// What Weft must not cost its host: allocations and system calls on the fast path, signals, threads and descriptors.
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "support/pair.hpp"
#include "support/system.hpp"
#include "support/tags.hpp"

namespace {

thread_local std::size_t allocations = 0;

}  // namespace

// A sanitizer has a malloc() of its own. Elsewhere these count on the way to glibc's.
#ifndef WEFT_SANITIZED
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

WEFT_EXPORT void* malloc(std::size_t size) noexcept { return ++allocations, __libc_malloc(size); }
WEFT_EXPORT void* calloc(std::size_t nmemb, std::size_t size) noexcept {
  return ++allocations, __libc_calloc(nmemb, size);
}
WEFT_EXPORT void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return ++allocations, __libc_memalign(alignment, size);
}
}
#endif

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

  // A thread that was preempted may find the keeper standing in, and pays for that. So one clean run is the proof.
  bool some_run_leaves_unchanged(const std::function<std::size_t()>& count) {
    for (int attempt = 0; attempt < 300; ++attempt) {
      const std::size_t before = count();
      exchange(scaled(2000));
      if (count() == before) return true;
    }
    return false;
  }

 private:
  Worker workers_[2];
  Peer peers_[2];
  std::size_t handled_ = 0;
};

TEST_F(WarmSharedMemory, SmallMessagesAllocateNothing) {
  if (sanitized) GTEST_SKIP() << "the sanitizer owns malloc()";
  const std::size_t before = allocations;
  const Worker makes_some;
  ASSERT_GT(allocations, before);
  EXPECT_TRUE(some_run_leaves_unchanged([] { return allocations; }));
}

TEST_F(WarmSharedMemory, SmallMessagesMakeNoSystemCall) {
  watch_system_calls([&](const SystemCalls& calls) {
    const std::size_t before = calls.all;
    getppid();
    ASSERT_EQ(calls.all, before + 1);
    EXPECT_TRUE(some_run_leaves_unchanged([&] { return calls.all.load(); }));
  });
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

// The log, descriptors and shared memory, when the host or the heap fails them.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <thread>

#include "base/log.hpp"
#include "base/mapping.hpp"
#include "support/failing_new.hpp"
#include "support/process.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

using namespace std::literals;

const Log warnings(Log::Level::warn);

class Sink : public testing::Test {
 protected:
  void TearDown() override { set_log_sink({}); }

  void collect() {
    set_log_sink([this](Log::Level, std::string_view line) {
      const Spared spared;
      lines.emplace_back(line);
    });
  }

  std::vector<std::string> lines;
};

TEST_F(Sink, TakesBareLinesUntilItIsRemoved) {
  testing::internal::CaptureStderr();
  collect();
  warnings.warn("number {}", 1);
  warnings.info("above the level");
  set_log_sink({});
  warnings.warn("number {}", 2);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "weft[" + std::to_string(getpid()) + "]: warning: number 2\n");
  EXPECT_EQ(lines, std::vector{"number 1"s});
}

TEST_F(Sink, IsCalledByOneThreadAtATime) {
  collect();
  const auto write = [] {
    for (int i = 0; i < 5000; ++i) warnings.warn("a line");
  };
  const std::future other = std::async(std::launch::async, write);
  write();
  other.wait();
  EXPECT_EQ(lines.size(), 10'000U);
}

TEST_F(Sink, MayLogReplaceItselfAndThrow) {
  testing::internal::CaptureStderr();
  set_log_sink([this](Log::Level, std::string_view) {
    collect();
    warnings.warn("inside");
    throw std::runtime_error("from the sink");
  });
  warnings.warn("first");
  warnings.warn("second");
  EXPECT_TRUE(testing::internal::GetCapturedStderr().ends_with("inside\n"));
  EXPECT_EQ(lines, std::vector{"second"s});
}

TEST_F(Sink, ThatIsRunningHoldsUpItsReplacementButNotAForkedChild) {
  std::promise<void> entered;
  std::promise<void> forked;
  std::atomic<bool> left = false;
  set_log_sink([&](Log::Level, std::string_view) {
    entered.set_value();
    forked.get_future().wait();
    std::this_thread::sleep_for(50ms);
    left = true;
  });
  const std::jthread writer([] { warnings.warn("slow"); });
  entered.get_future().wait();
  in_forked_child([&] {
    collect();
    warnings.warn("in the child");
    EXPECT_EQ(lines.size(), 1U);
  });
  forked.set_value();
  set_log_sink({});
  EXPECT_TRUE(left);
}

TEST_F(Sink, GetsTheStartOfALongLineWhenThereIsNoMemory) {
  if (!can_fail_allocations()) GTEST_SKIP() << "this sanitizer keeps operator new to itself";
  collect();
  const std::string long_text(5000, 'x');
  AllocationFaults faults{.first = 0};
  fail_allocations(&faults);
  warnings.warn("the start: {}", long_text);
  fail_allocations(nullptr);
  ASSERT_EQ(lines.size(), 1U);
  EXPECT_TRUE(lines[0].starts_with("the start: "));
  EXPECT_GT(faults.failed, 0U);
}

void limit_file_size(rlim_t size) {
  const rlimit limit{size, size};
  checked(setrlimit(RLIMIT_FSIZE, &limit), "setrlimit");
}

bool is_pending(int signal) {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, signal) == 1;
}

void close_the_reader_of_standard_error() {
  int ends[2];
  checked(pipe(ends), "pipe");
  dup2(ends[1], STDERR_FILENO);
  close(ends[0]);
}

TEST(StandardError, MayBeAClosedPipeOrAFullFile) {
  in_forked_child([] {
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    close_the_reader_of_standard_error();
    errno = EDOM;
    warnings.warn("to nobody");
    EXPECT_EQ(errno, EDOM);
    dup2(memfd_create("log", 0), STDERR_FILENO);
    limit_file_size(30);
    warnings.warn("across the limit of the file");
    warnings.warn("beyond it");
    EXPECT_EQ(lseek(STDERR_FILENO, 0, SEEK_END), 30);
  });
}

TEST(StandardError, LeavesPendingOnlyTheProgramsOwnSignal) {
  in_forked_child([] {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    close_the_reader_of_standard_error();
    warnings.warn("to nobody");
    EXPECT_FALSE(is_pending(SIGPIPE));
    raise(SIGPIPE);
    warnings.warn("to nobody");
    EXPECT_TRUE(is_pending(SIGPIPE));
  });
}

TEST(SharedMemoryLimit, BeyondTheFileSizeIsAnErrorThatNamesIt) {
  in_forked_child([] {
    signal(SIGXFSZ, SIG_DFL);
    limit_file_size(1 << 20);
    EXPECT_EQ(SharedMemory("within", 1 << 20, true).mapping.size(), 1U << 20);
    try {
      const SharedMemory memory("beyond", (1 << 20) + 1, true);
      ADD_FAILURE() << "it was made";
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), Errc::out_of_resources);
      EXPECT_TRUE(cause(error).ends_with("RLIMIT_FSIZE is 1048576 bytes; raise it with `ulimit -f`")) << error.what();
    }
  });
}

TEST(WithoutMemory, ADescriptorIsNotLeakedAndForkStillWorks) {
  if (!can_fail_allocations()) GTEST_SKIP() << "this sanitizer keeps operator new to itself";
  const Signal earlier;
  const std::size_t before = open_descriptors();
  AllocationFaults faults{.first = 0};
  const Spared test;
  fail_allocations(&faults);
  const auto make = [] {
    const Spared weft(false);
    const Signal signal;
  };
  EXPECT_THROW(make(), std::bad_alloc);
  {
    const Spared weft(false);
    in_forked_child([&] { _exit(close(earlier.fd()) == 0 ? EXIT_FAILURE : EXIT_SUCCESS); });
  }
  fail_allocations(nullptr);
  EXPECT_EQ(open_descriptors(), before);
}

}  // namespace
}  // namespace weft::test

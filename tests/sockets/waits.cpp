// Waits on connections whose rings hold bytes.
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <set>
#include <thread>

#include "sockets/rig.hpp"
#include "support/pace.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

using Waits = Upgraded;
using Fds = std::vector<int>;

TEST_F(Waits, AnEdgeIsReportedOnceAndMergesWithTheKernels) {
  const int set = make_set();
  ASSERT_EQ(watch(set, EPOLL_CTL_ADD, far, EPOLLIN | EPOLLET), 0);
  put_in_ring("a");
  EXPECT_EQ(ready_in(set), Fds{far});
  EXPECT_EQ(ready_in(set), Fds{});
  put_in_ring("b");
  put_in_tcp("c");
  EXPECT_EQ(ready_in(set), Fds{far});
  EXPECT_EQ(ready_in(set), Fds{});
  EXPECT_EQ(read_text(far), "abc");
}

TEST_F(Waits, AnEdgeComesWithRoomToWrite) {
  const int set = make_set();
  ASSERT_EQ(watch(set, EPOLL_CTL_ADD, far, EPOLLIN | EPOLLOUT | EPOLLET), 0);
  EXPECT_EQ(ready_in(set), Fds{far});
  put_in_ring("a");
  epoll_event event{};
  ASSERT_EQ(epoll_wait(set, &event, 1, 0), 1);
  EXPECT_EQ(std::uint32_t{event.events}, EPOLLIN | EPOLLOUT);
}

TEST_F(Waits, OneShotFiresOnceForBothCarriers) {
  put_in_ring("a");
  const int set = make_set();
  ASSERT_EQ(watch(set, EPOLL_CTL_ADD, far, EPOLLIN | EPOLLONESHOT), 0);
  EXPECT_EQ(ready_in(set), Fds{far});
  put_in_tcp("b");
  EXPECT_EQ(ready_in(set), Fds{});
  ASSERT_EQ(watch(set, EPOLL_CTL_MOD, far, EPOLLIN | EPOLLONESHOT), 0);
  EXPECT_EQ(ready_in(set), Fds{far});
  EXPECT_EQ(ready_in(set), Fds{});
}

TEST_F(Waits, NothingStarvesWithRoomForOneEvent) {
  put_in_ring("a");
  std::swap(near, far);
  put_in_ring("b");
  const int set = make_set();
  const std::set all{near, far, eventfd(1, EFD_CLOEXEC)};
  for (const int fd : all) ASSERT_EQ(watch(set, EPOLL_CTL_ADD, fd), 0);
  std::set<int> seen;
  for (int turn = 0; turn < 6; ++turn) seen.insert(ready_in(set, -1, 1).at(0));
  EXPECT_EQ(seen, all);
}

TEST_F(Waits, AddingASocketWakesASleeper) {
  put_in_ring("a");
  const int set = make_set();
  const std::jthread sleeper([&] { EXPECT_EQ(ready_in(set, -1), Fds{far}); });
  usleep(20'000);
  EXPECT_EQ(watch(set, EPOLL_CTL_ADD, far), 0);
}

TEST_F(Waits, ANestedSetIsReadableUntilTheRingIsRead) {
  const int inner = make_set();
  const int outer = make_set();
  ASSERT_EQ(watch(inner, EPOLL_CTL_ADD, far), 0);
  put_in_ring("a");
  ASSERT_EQ(watch(outer, EPOLL_CTL_ADD, inner), 0);
  EXPECT_EQ(ready_in(outer), Fds{inner});
  EXPECT_TRUE(is_readable(inner));
  EXPECT_EQ(ready_in(inner), Fds{far});
  EXPECT_EQ(read_text(far), "a");
  EXPECT_EQ(ready_in(outer), Fds{});
  ASSERT_EQ(write(near, "b", 1), 1);
  EXPECT_EQ(ready_in(outer, -1), Fds{inner});
}

TEST_F(Waits, ANestedSetIsQuietOnceAnotherProcessHasReadTheRing) {
  const int inner = make_set();
  const int outer = make_set();
  put_in_ring("a");
  ASSERT_EQ(watch(inner, EPOLL_CTL_ADD, far) | watch(outer, EPOLL_CTL_ADD, inner), 0);
  in_forked_child([&] { EXPECT_EQ(read_text(far), "a"); });
  EXPECT_EQ(ready_in(outer), Fds{});
}

TEST_F(Waits, ARemovalIsCompleteThoughTheKernelHearsOfItLater) {
  const int set = make_set();
  const int copy = dup(far);
  put_in_tcp("a");
  for (const bool closes : {false, true}) {
    ASSERT_EQ(watch(set, EPOLL_CTL_ADD, copy), 0);
    ASSERT_EQ(watch(set, EPOLL_CTL_DEL, copy), 0);
    ASSERT_EQ(watch(set, EPOLL_CTL_ADD, copy), 0);
    EXPECT_EQ(outcome(watch(set, EPOLL_CTL_ADD, copy)), "EEXIST");
    ASSERT_EQ(watch(set, EPOLL_CTL_DEL, copy), 0);
    if (closes) close(copy);
    EXPECT_EQ(ready_in(set), Fds{});
  }
  ASSERT_EQ(watch(set, EPOLL_CTL_ADD, far) | watch(set, EPOLL_CTL_DEL, far), 0);
  EXPECT_EQ(outcome(watch(set, EPOLL_CTL_MOD, far)), "ENOENT");
  ASSERT_EQ(watch(set, EPOLL_CTL_ADD, far) | watch(set, EPOLL_CTL_DEL, far), 0);
  EXPECT_FALSE(is_readable(set));
}

TEST_F(Waits, AChildCanWaitOnItsParentsSet) {
  const int set = make_set();
  ASSERT_EQ(watch(set, EPOLL_CTL_ADD, far), 0);
  put_in_ring("a");
  Process child([&](Pipe& pipe) {
    for (const char* const text : {"a", "b"}) {
      EXPECT_EQ(ready_in(set, -1), Fds{far});
      EXPECT_EQ(read_text(far), text);
      pipe.sync();
    }
  });
  child.pipe.sync();
  ASSERT_EQ(write(near, "b", 1), 1);
  child.pipe.sync();
}

TEST_F(Waits, AFifthSetLeavesTheSocketToTheKernel) {
  std::array<int, 5> sets{};
  for (int& set : sets) ASSERT_EQ(watch(set = make_set(), EPOLL_CTL_ADD, far), 0);
  ASSERT_EQ(write(near, "a", 1), 1);
  for (const int set : sets) EXPECT_EQ(ready_in(set, -1), Fds{far});
}

TEST_F(Waits, SetsThatItHasLeftDoNotCount) {
  for (int turn = 0; turn < 6; ++turn) {
    const int set = make_set();
    put_in_ring("a");
    ASSERT_EQ(watch(set, EPOLL_CTL_ADD, far), 0);
    EXPECT_EQ(ready_in(set), Fds{far});
    EXPECT_EQ(read_text(far), "a");
    ASSERT_EQ(watch(set, EPOLL_CTL_DEL, far), 0);
  }
}

TEST_F(Waits, ASetThatCameInAMessageReportsTheRing) {
  const int set = make_set();
  ASSERT_EQ(watch(set, EPOLL_CTL_ADD, far), 0);
  put_in_ring("a");
  EXPECT_EQ(ready_in(pass_in_message(set)), Fds{far});
}

TEST_F(Waits, AChildSeesWhatItsParentHasAddedSince) {
  const int set = make_set();
  put_in_ring("a");
  Process child([&](Pipe& pipe) {
    pipe.sync();
    EXPECT_TRUE(is_readable(set));
    EXPECT_EQ(ready_in(set), Fds{far});
    pipe.sync();
    pipe.sync();
  });
  ASSERT_EQ(watch(set, EPOLL_CTL_ADD, far), 0);
  child.pipe.sync();
  child.pipe.sync();
  EXPECT_EQ(ready_in(set), Fds{far});  // and not the child's bell
  child.pipe.sync();
}

TEST_F(Waits, AChildsRemovalHoldsForItsParent) {
  const int set = make_set();
  ASSERT_EQ(watch(set, EPOLL_CTL_ADD, far), 0);
  in_forked_child([&] { EXPECT_EQ(watch(set, EPOLL_CTL_DEL, far), 0); });
  ASSERT_EQ(write(near, "a", 1), 1);
  EXPECT_EQ(ready_in(set), Fds{});
}

TEST_F(Waits, AForkMayComeWhileASetIsDestroyed) {
  if (sanitized) GTEST_SKIP() << "the sanitizers' own locks do not survive such a fork";
  const std::jthread churner([&](const std::stop_token& stop) {
    for (int set = -1; !stop.stop_requested(); close(set)) watch(set = make_set(), EPOLL_CTL_ADD, far);
  });
  for (int round = 0; round < 1000; ++round) {
    const pid_t child = fork();
    if (child == 0) _exit(close(far));
    ASSERT_EQ(waitpid(child, nullptr, 0), child);
  }
}

TEST_F(Waits, SelectTakesACountBeyondItsSets) {
  put_in_ring("a");
  auto* const pages =
      static_cast<char*>(mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(pages + 4096, 4096, PROT_NONE), 0);
  auto* const reads = reinterpret_cast<fd_set*>(pages + 4096) - 1;
  FD_SET(far, reads);
  EXPECT_EQ(select(1 << 20, reads, nullptr, nullptr, nullptr), 1);
  EXPECT_EQ(syscall(SYS_pselect6, far + 1, reads, nullptr, nullptr, nullptr, nullptr), 1);
}

TEST_F(Waits, SelectCountsItsTimeoutDown) {
  fd_set reads{};
  FD_SET(far, &reads);
  timeval limit{0, 5000};
  EXPECT_EQ(select(far + 1, &reads, nullptr, nullptr, &limit), 0);
  EXPECT_EQ(limit.tv_usec, 0);
  EXPECT_FALSE(FD_ISSET(far, &reads));
}

TEST_F(Waits, AnIdleWaitSleepsOnceItHasSpun) {
  const auto used = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  const auto before = used();
  EXPECT_FALSE(is_readable(far, 1000));
  EXPECT_LT(used() - before, std::chrono::milliseconds(300));
}

}  // namespace
}  // namespace weft::test

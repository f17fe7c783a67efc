// Signals, cancellation and jumps while a call spins.
#include <pthread.h>
#include <sys/wait.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <thread>

#include "sockets/rig.hpp"
#include "support/pace.hpp"

namespace weft::test {
namespace {

void ignore(int /*signal*/) {}

void install(int flags, sighandler_t handler = ignore) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = flags;
  must(sigaction(SIGUSR1, &action, nullptr), "sigaction");
}

Clock::duration time_used_by(pthread_t thread) {
  clockid_t clock{};
  timespec time{};
  pthread_getcpuclockid(thread, &clock);
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// Runs `call` in a thread, and `disturb` once that has spun in it for a while, or has had ample time to fall asleep.
void during(const std::function<void()>& call, const std::function<void(pthread_t)>& disturb) {
  std::atomic<bool> has_begun = false;
  std::thread thread([&] {
    has_begun = true;
    call();
  });
  while (!has_begun) usleep(100);
  const Clock::duration before = time_used_by(thread.native_handle());
  for (int naps = 0; naps < 1000 && time_used_by(thread.native_handle()) - before < 2ms; ++naps) usleep(500);
  disturb(thread.native_handle());
  thread.join();
}

void send_signal(pthread_t thread) { pthread_kill(thread, SIGUSR1); }

using Interruptions = Upgraded;

TEST_F(Interruptions, OneSignalEndsARead) {
  install(0);
  during([&] { EXPECT_EQ(read_text(far, 0), "EINTR"); }, send_signal);
}

TEST_F(Interruptions, ARestartedReadGoesOnUnlessItHasATimeout) {
  install(SA_RESTART);
  during([&] { EXPECT_EQ(read_text(far, 0), "a"); },
         [&](pthread_t thread) {
           send_signal(thread);
           usleep(5000);
           EXPECT_EQ(write(near, "a", 1), 1);
         });
  const timeval limit{600, 0};
  ASSERT_EQ(setsockopt(far, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit), 0);
  during([&] { EXPECT_EQ(read_text(far, 0), "EINTR"); }, send_signal);
}

TEST_F(Interruptions, WaitsAreNeverRestarted) {
  std::signal(SIGUSR1, ignore);
  pollfd one{far, POLLIN, 0};
  during([&] { EXPECT_EQ(outcome(poll(&one, 1, -1)), "EINTR"); }, send_signal);
  const int set = make_set();
  ASSERT_EQ(watch(set, EPOLL_CTL_ADD, far), 0);
  put_in_ring("a");
  EXPECT_EQ(read_text(far), "a");
  epoll_event event{};
  during([&] { EXPECT_EQ(outcome(epoll_wait(set, &event, 1, -1)), "EINTR"); }, send_signal);
}

TEST_F(Interruptions, AWaitsMaskLetsAPendingSignalIn) {
  install(0);
  sigset_t only{};
  sigaddset(&only, SIGUSR1);
  const sigset_t none{};
  pthread_sigmask(SIG_BLOCK, &only, nullptr);
  raise(SIGUSR1);
  pollfd one{far, POLLIN, 0};
  put_in_ring("a");
  EXPECT_EQ(outcome(ppoll(&one, 1, nullptr, &none)), "1");
  EXPECT_EQ(read_text(far), "a");
  EXPECT_EQ(outcome(ppoll(&one, 1, nullptr, &none)), "EINTR");
}

TEST_F(Interruptions, TheProgramSeesItsOwnHandler) {
  install(SA_NODEFER);
  struct sigaction action{};
  ASSERT_EQ(sigaction(SIGUSR1, nullptr, &action), 0);
  EXPECT_EQ(action.sa_handler, ignore);
  EXPECT_EQ(action.sa_flags & (SA_NODEFER | SA_SIGINFO), SA_NODEFER);
  EXPECT_EQ(std::signal(SIGUSR1, SIG_IGN), ignore);
}

TEST_F(Interruptions, AReaderThatJumpsAwayLosesNothing) {
  static sigjmp_buf back;
  install(0, [](int /*signal*/) { siglongjmp(back, 1); });
  during(
      [&] {
        char byte = 0;
        if (sigsetjmp(back, 1) != 0) return;
        const ssize_t size = read(far, &byte, 1);
        ADD_FAILURE() << size;
      },
      send_signal);
  ASSERT_EQ(write(near, "a", 1), 1);
  EXPECT_EQ(read_text(far, 0), "a");
}

TEST_F(Interruptions, ACancelledReaderLosesNothing) {
  if (sanitized) GTEST_SKIP() << "the sanitizers do not follow a cancellation's unwinding";
  during([&] { ADD_FAILURE() << read_text(far, 0); }, pthread_cancel);
  ASSERT_EQ(write(near, "a", 1), 1);
  EXPECT_EQ(read_text(far, 0), "a");
}

TEST_F(Interruptions, AHandlerMayUseTheSetThatItInterrupts) {
  static int set = make_set();
  static std::atomic<int> handled = 0;
  ASSERT_EQ(watch(set, EPOLL_CTL_ADD, far), 0);
  put_in_ring("a");
  install(0, [](int /*signal*/) {
    epoll_event event{};
    handled += epoll_wait(set, &event, 1, 0);
  });
  const std::jthread signaller([self = pthread_self()](const std::stop_token& stop) {
    for (; !stop.stop_requested(); usleep(20)) send_signal(self);
  });
  for (std::uint32_t turn = 0; handled < 300; turn ^= EPOLLRDHUP)
    ASSERT_EQ(watch(set, EPOLL_CTL_MOD, far, EPOLLIN | turn), 0);
}

// fork() waits for the locks of malloc(), and the handler, which may have interrupted malloc(), for the library's.
TEST_F(Interruptions, AForkDoesNotDeadlockWithAHandler) {
  if (sanitized) GTEST_SKIP() << "the sanitizers replace malloc()";
  static constexpr sighandler_t reinstall = [](int number) { std::signal(number, std::signal(number, SIG_IGN)); };
  std::signal(SIGUSR1, reinstall);
  std::jthread allocator([](const std::stop_token& stop) {
    for (void* volatile block = nullptr; !stop.stop_requested(); std::free(block)) block = std::malloc(50'000);
  });
  const std::jthread signaller([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); usleep(20)) send_signal(allocator.native_handle());
  });
  for (int round = 0; round < 150; ++round) {
    const pid_t child = fork();
    if (child == 0) _exit(0);
    ASSERT_EQ(waitpid(child, nullptr, 0), child);
  }
  put_in_ring("a");
}

}  // namespace
}  // namespace weft::test

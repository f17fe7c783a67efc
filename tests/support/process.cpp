#include "support/process.hpp"

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <set>
#include <system_error>

namespace weft::test {
namespace {

// A child closes all of these but its own, or no pipe would show that its other end has gone.
std::set<int> open_pipes;
std::atomic<int> children = 0;

[[noreturn]] void run_child(const std::function<void(Pipe&)>& body, Pipe& pipe, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(EXIT_FAILURE);
  children = 0;
  for (const int fd : std::exchange(open_pipes, {pipe.fd()})) {
    if (fd != pipe.fd()) close(fd);
  }
  try {
    body(pipe);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "process " << getpid() << " threw: " << error.what();
  }
  std::exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);  // not _exit(): LeakSanitizer runs at exit
}

}  // namespace

int checked(long result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return static_cast<int>(result);
}

Pipe::Pipe(int fd) : fd_(fd) {
  if (fd >= 0) open_pipes.insert(fd);
}

std::pair<Pipe, Pipe> Pipe::make() {
  int ends[2];
  checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "socketpair");
  return {Pipe(ends[0]), Pipe(ends[1])};
}

Pipe& Pipe::operator=(Pipe&& other) noexcept {
  std::swap(fd_, other.fd_);
  return *this;
}

Pipe::~Pipe() {
  if (open_pipes.erase(fd_) != 0) close(fd_);
}

// A leading byte tells an empty message from the end of the pipe.
void Pipe::write(std::string_view text) const {
  const std::string packet = "." + std::string(text);
  checked(TEMP_FAILURE_RETRY(send(fd_, packet.data(), packet.size(), MSG_NOSIGNAL)), "writing to the other process");
}

std::string Pipe::read() const {
  char packet[16384];
  const ssize_t size = TEMP_FAILURE_RETRY(recv(fd_, packet, sizeof packet, 0));
  if (size <= 0) throw std::runtime_error("the other process has gone");
  return {packet + 1, packet + size};
}

std::string Pipe::read_exactly(std::size_t size) const {
  std::string text = read();
  if (text.size() != size) throw std::runtime_error("the two processes are out of step");
  return text;
}

bool Pipe::readable() const {
  pollfd event{.fd = fd_, .events = POLLIN};
  return poll(&event, 1, 0) > 0;
}

void Pipe::sync() const {
  write("");
  read_exactly(0);
}

Process::Process(const std::function<void(Pipe&)>& body) {
  auto [ours, theirs] = Pipe::make();
  const pid_t parent = getpid();
  std::fflush(nullptr);
  pid_ = checked(fork(), "fork");
  if (pid_ == 0) run_child(body, theirs, parent);
  ++children;
  pipe = std::move(ours);
}

Process::~Process() {
  if (!running()) return;
  if (testing::Test::HasFailure() || std::uncaught_exceptions() > 0) {
    kill();
  } else {
    join();
  }
}

int Process::reap() {
  int status = 0;
  const long reaped = TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  EXPECT_EQ(reaped, pid_);
  pid_ = 0;
  --children;
  return status;
}

void Process::join() {
  ASSERT_TRUE(running());
  const pid_t pid = pid_;
  const int status = reap();
  EXPECT_EQ(status, 0) << "process " << pid << " failed" << (WIFSIGNALED(status) ? ", by a signal" : "");
}

void Process::kill() {
  ASSERT_TRUE(running());
  const pid_t pid = pid_;
  ::kill(pid, SIGKILL);
  const int status = reap();
  EXPECT_TRUE(status == 0 || status == SIGKILL) << "process " << pid << " had failed, with status " << status;
}

void Process::await_kill() {
  ASSERT_TRUE(running());
  EXPECT_EQ(reap(), SIGKILL);
}

void Process::stop() {
  ASSERT_TRUE(running());
  checked(::kill(pid_, SIGSTOP), "kill");
  await_stop();
}

void Process::await_stop() const {
  siginfo_t info{};
  checked(TEMP_FAILURE_RETRY(waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT)), "waitid");
  EXPECT_EQ(info.si_code, CLD_STOPPED);
}

void Process::resume() {
  ASSERT_TRUE(running());
  checked(::kill(pid_, SIGCONT), "kill");
}

void in_forked_child(const std::function<void()>& body) {
  const pid_t child = checked(fork(), "fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    body();
    _exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
  }
  int status = 0;
  checked(waitpid(child, &status, 0), "waitpid");
  EXPECT_EQ(status, 0);
}

bool has_children() { return children > 0; }

void sleep_until_killed() {
  if (testing::Test::HasFailure()) std::exit(EXIT_FAILURE);
  while (true) pause();
}

void die_after(std::chrono::nanoseconds delay) {
  sigevent event{.sigev_signo = SIGKILL, .sigev_notify = SIGEV_SIGNAL};
  timer_t timer{};
  checked(timer_create(CLOCK_MONOTONIC, &event, &timer), "timer_create");
  const long nanoseconds = delay.count() + 1;  // 0 would disarm it
  const itimerspec when{.it_value = {nanoseconds / std::nano::den, nanoseconds % std::nano::den}};
  checked(timer_settime(timer, 0, &when, nullptr), "timer_settime");
}

}  // namespace weft::test

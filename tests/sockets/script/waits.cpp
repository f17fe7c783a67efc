// select, poll and epoll; and threads that sleep in them, or in a read.
#include <poll.h>
#include <pthread.h>
#include <sys/select.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include "sockets/script/script.hpp"

namespace weft::test {
namespace {

// Each registration's data is the number of its end.
long events_of(int set, int timeout, bool with_mask) {
  std::array<epoll_event, 8> events{};
  const sigset_t none{};
  const int count = with_mask ? epoll_pwait(set, events.data(), events.size(), timeout, &none)
                              : epoll_wait(set, events.data(), events.size(), timeout);
  long all = 0;
  for (const epoll_event& event : std::span(events).first(std::max(count, 0)))
    all += long{event.events} << (16 * event.data.u32);
  return count < 0 ? -1 : all;
}

int set_with(int fd, std::uint32_t events) {
  const int set = must(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  epoll_event event{events, {.u64 = 0}};
  must(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
  return set;
}

long select_both(Script& script, int milliseconds) {
  fd_set reads{};
  fd_set writes{};
  const std::array fds{script.any_fd(script.ends[0]), script.any_fd(script.ends[1])};
  for (const int fd : fds) FD_SET(fd, &reads);
  if (script.below(2) == 0) FD_SET(fds[0], &writes);
  timeval time{0, milliseconds * 1000};
  const timespec exact{0, milliseconds * 1'000'000};
  const int count = script.below(2) == 0 ? select(std::ranges::max(fds) + 1, &reads, &writes, nullptr, &time)
                                         : pselect(FD_SETSIZE, &reads, &writes, nullptr, &exact, nullptr);
  return count * 1000 + (FD_ISSET(fds[0], &reads) ? 100 : 0) + (FD_ISSET(fds[1], &reads) ? 10 : 0) +
         (FD_ISSET(fds[0], &writes) ? 1 : 0);
}

long poll_both(Script& script, int milliseconds) {
  constexpr std::array<short, 4> interests{POLLIN, POLLIN | POLLRDHUP, POLLRDNORM | POLLOUT, POLLPRI};
  std::array<pollfd, 3> fds{};
  for (pollfd& each : fds) each = {script.any_fd(script.any_end()), interests[script.below(interests.size())], 0};
  const timespec exact{0, milliseconds * 1'000'000};
  long all = script.below(2) == 0 ? poll(fds.data(), fds.size(), milliseconds)
                                  : ppoll(fds.data(), fds.size(), &exact, nullptr);
  for (const pollfd& each : fds) all = all << 16 | each.revents;
  return all;
}

constexpr unsigned ways_to_sleep = 8;

// Until `fd` has input. Only the first way reads it, with a peek.
long sleep_somehow(int fd, unsigned how) {
  char byte = 0;
  pollfd one{fd, POLLIN, 0};
  fd_set reads{};
  FD_SET(fd, &reads);
  if (how == 0) return recv(fd, &byte, 1, MSG_PEEK);
  if (how == 1) return poll(&one, 1, -1);
  if (how == 2) return select(fd + 1, &reads, nullptr, nullptr, nullptr);
  const int inner = set_with(fd, how == 4 ? EPOLLIN | EPOLLET : EPOLLIN);
  const int outer = how == 6 ? set_with(inner, EPOLLIN) : -1;
  one.fd = inner;
  const long result = how == 7 ? poll(&one, 1, -1) : events_of(how == 6 ? outer : inner, -1, how == 5);
  const int error = errno;
  close(inner);
  if (outer >= 0) close(outer);
  errno = error;
  return result;
}

void pause_for(unsigned microseconds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(microseconds);
  while (std::chrono::steady_clock::now() < end) std::this_thread::yield();
}

}  // namespace

// A level-triggered set, one with edges, and perhaps one that holds the first.
void make_sets(Script& script) {
  for (const bool has_edges : {false, true})
    script.sets.push_back({must(epoll_create1(EPOLL_CLOEXEC), "epoll"), has_edges});
  if (script.below(4) == 0) script.sets.push_back({set_with(script.sets[0].fd, EPOLLIN), false});
}

void change_set(Script& script) {
  const Script::Set& set = script.sets[script.below(2)];
  const unsigned side = script.below(2);
  // Output has edges of its own, at moments that the kernel chooses.
  epoll_event event{script.below(8) == 0 ? 0U : EPOLLIN, {.u64 = side}};
  if (script.below(2) == 0) event.events |= EPOLLRDHUP;
  if (set.has_edges) event.events |= script.below(60) == 0 ? EPOLLONESHOT : EPOLLET;
  if (!set.has_edges && script.below(4) == 0) event.events |= EPOLLOUT;
  constexpr std::array operations{EPOLL_CTL_ADD, EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLL_CTL_DEL};
  observe("epoll_ctl",
          epoll_ctl(set.fd, operations[script.below(operations.size())], script.ends[side].fds[0], &event));
}

void look_for_events(Script& script) {
  const int timeout = script.below(40) == 0 ? 1 : 0;
  const unsigned how = script.below(4);
  if (how == 0) return observe("select", select_both(script, timeout));
  if (how == 1) return observe("poll", poll_both(script, timeout));
  const Script::Set& set = script.sets[script.below(script.sets.size())];
  // A socket that is closing has further edges. Parent and child each see an edge of the ring's.
  const bool is_closing = script.ends[0].out->ended || script.ends[1].out->ended;
  // A nested set may stay readable for bytes that a child has read, until the parent's next call.
  if (script.is_child && &set > &script.sets[1]) return;
  if (!set.has_edges || (!is_closing && !script.is_child)) observe("epoll", events_of(set.fd, timeout, how == 2));
}

// The write comes before the sleeper's call, while it spins, as it falls asleep, or afterwards.
void wake_a_sleeper(Script& script) {
  Script::End& end = script.any_end();
  if (end.in->ended || end.out->ended) return;
  drain(script, end);
  const int fd = script.any_fd(end);
  const unsigned how = script.below(ways_to_sleep);
  const unsigned delay = script.below(250);
  const std::vector<char> bytes = stream_bytes(end.in->written, script.any_size(1000));
  beside(
      script, [&] { observe("woken", sleep_somehow(fd, how)); },
      [&] {
        pause_for(delay);
        must(write(script.other(end).fds[0], bytes.data(), bytes.size()), "write");
      });
  end.in->written += bytes.size();
  script.settle();
}

// Nobody knows when the sleeper has begun its call, so the signals go on until it has returned.
void interrupt_a_sleeper(Script& script) {
  Script::End& end = script.any_end();
  if (end.in->ended) return;
  drain(script, end);
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) {};
  must(sigaction(SIGUSR1, &action, nullptr), "sigaction");
  std::atomic<bool> has_returned = false;
  std::thread sleeper([&, fd = script.any_fd(end), how = script.below(ways_to_sleep)] {
    observe("interrupted", sleep_somehow(fd, how));
    has_returned = true;
  });
  for (; !has_returned; usleep(100)) pthread_kill(sleeper.native_handle(), SIGUSR1);
  sleeper.join();
}

}  // namespace weft::test

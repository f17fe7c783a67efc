// Implements Keeper.
#include "core/keeper.hpp"

#include <sys/single_threaded.h>

#include <algorithm>
#include <thread>

#include "core/guard.hpp"

namespace weft::core {

// Peers that share a short `peer_timeout` must get their pings answered within it. Otherwise the longest tick leaves
// most of the 100 ms within which a death must be seen.
Keeper::Keeper(Duration peer_timeout)
    : longest_tick_(std::clamp<Duration>(peer_timeout / 10, Monitor::shortest_tick, 25ms)),
      alarm_{reactor_.sleep().signal()} {}

void Keeper::start() {
  // If the host denies this, no reactor would ever hear of anything, and the peers would be blamed.
  if (epoll_event event{}; epoll_wait(reactor_.fd(), &event, 1, 0) < 0 && errno != EINTR) fail_errno("epoll_wait");
  // That is instant while the process has one thread. Otherwise the new thread does it.
  if (__libc_single_threaded != 0) Guard::prepare_process();
  thread_ = Thread("weft-keeper", [this] { run(); });
}

void Keeper::stop() {
  stop_ = true;
  alarm_.signal.raise();
  thread_.join();
}

std::unique_lock<std::mutex> Keeper::lock() {
  ++waiting_;
  std::unique_lock held(mutex_);
  --waiting_;
  return held;
}

void Keeper::add(Worker& worker) {
  monitors_.emplace_back(worker, reactor_, longest_tick_);
  alarm_.signal.raise();
}

void Keeper::remove(Worker& worker) {
  monitors_.remove_if([&](const Monitor& monitor) { return &monitor.worker() == &worker; });
}

// Returns when to wake.
Time Keeper::plan() {
  // Published before the monitors read their workers' flags and timers: see SleepState, invariant 6.
  alarm_.wakes_at = never;
  Time wake = reactor_.sleep().next_timer();
  for (Monitor& monitor : monitors_) wake = std::min(wake, monitor.plan());
  alarm_.wakes_at = wake;
  return wake;
}

void Keeper::run() {
  Guard::prepare_process();
  std::unique_lock held(mutex_);
  while (!stop_) {
    const Time wake = plan();
    held.unlock();
    const auto [signalled, readable] = sleep_on(alarm_.signal.fd(), reactor_.fd(), wake);
    if (signalled) alarm_.signal.clear();
    // A mutex is not fair, and a busy keeper would take it back at once.
    if (waiting_ != 0) std::this_thread::sleep_for(away_time);
    held.lock();
    if (readable || Clock::now() >= reactor_.sleep().next_timer()) reactor_.run();
    const Time now = Clock::now();
    for (Monitor& monitor : monitors_) monitor.look(now);
  }
}

}  // namespace weft::core

// Implements WaitSet.
#include "core/wait_set.hpp"

#include <algorithm>

#include "base/epoll.hpp"
#include "core/worker.hpp"

namespace weft::core {

WaitSet::WaitSet(OptionalMutex& mutex, bool with_descriptor) : mutex_(mutex) {
  if (with_descriptor) signal_.emplace();
}

void WaitSet::add(Worker& worker) {
  if (const auto known = std::ranges::find(members_, &worker, &Member::worker); known != members_.end()) {
    ++known->times;
    return;
  }
  if (epoll_) watch(worker);
  members_.push_back({&worker, 1});
  notify();  // a sleeper has yet to arm this one
}

void WaitSet::remove(Worker& worker) {
  const auto known = std::ranges::find(members_, &worker, &Member::worker);
  if (known == members_.end() || --known->times != 0) return;
  members_.erase(known);
  if (epoll_ && !worker.inherited()) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, worker.descriptor(), nullptr);
}

// By index, since a callback may add a worker.
void WaitSet::progress() {
  for (std::size_t i = 0; i < members_.size(); ++i) members_[i].worker->progress();  // NOLINT(modernize-loop-convert)
}

void WaitSet::watch(Worker& worker) const {
  watch_input(epoll_, worker.descriptor());
  const Worker::Scope scope(worker);
  worker.reactor().sleep().watch_always();
}

int WaitSet::fd() {
  if (epoll_) return epoll_.get();
  epoll_ = make_epoll();
  try {
    watch_input(epoll_, signal_->fd());
    for (const Member& member : members_) watch(*member.worker);
  } catch (const Error&) {
    epoll_ = {};
    throw;
  }
  return epoll_.get();
}

bool WaitSet::arm() {
  fd();
  signal_->clear();
  armed_ = true;
  return std::ranges::all_of(members_, [](const Member& member) { return member.worker->prepare_to_sleep(); });
}

void WaitSet::sleep(const std::function<bool()>& done, Time deadline) {
  if (has_sleeper_) {
    followers_.wait_until(mutex_, std::min(deadline, after(1h)));
    return;
  }
  if (!arm() || done()) return;  // arm() may have wiped out an interrupt
  has_sleeper_ = true;
  const int descriptor = epoll_.get();
  mutex_.unlock();
  sleep_on(descriptor, -1, deadline);
  mutex_.lock();
  has_sleeper_ = false;
  armed_ = false;
  followers_.notify_all();
}

// The caller gets the mutex back without a gap after `done` has held, and also if something throws.
bool WaitSet::wait_until(const std::function<bool()>& done, Time deadline) {
  bool held = true;
  bool finished = false;
  const auto hold = [&](bool wanted) {
    if (std::exchange(held, wanted) != wanted) wanted ? mutex_.lock() : mutex_.unlock();
  };
  // `done` may consume what it finds, so it is not asked again once it has held.
  const std::function<bool()> check = [&] { return finished = finished || done(); };
  const auto poll = [&] {
    hold(true);
    bool worked = false;
    for (std::size_t i = 0; i < members_.size(); ++i) {  // NOLINT(modernize-loop-convert)
      worked |= members_[i].worker->poll_while_waiting().worked;
    }
    if (worked) backoff_.reset();
    hold(check());
    return Backoff::Polled{finished, worked};
  };
  const auto rest = [&] {
    if (!signal_) return std::this_thread::yield();
    hold(true);
    if (!check()) sleep(check, deadline);
  };
  backoff_.wait(poll, rest, deadline);
  hold(true);
  return finished;
}

}  // namespace weft::core

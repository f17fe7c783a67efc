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
  Member added{&worker, 1, nullptr};
  if (epoll_) watch(added);
  members_.push_back(std::move(added));
  notify();  // a sleeper has yet to arm this one
}

void WaitSet::remove(Worker& worker) {
  const auto known = std::ranges::find(members_, &worker, &Member::worker);
  if (known == members_.end() || --known->times != 0) return;
  if (known->place && !worker.inherited()) {
    const Worker::Scope scope(worker);
    worker.reactor().sleep().set_leaves(*known->place);
  }
  members_.erase(known);
}

// By index, since a callback may add a worker.
void WaitSet::progress() {
  for (std::size_t i = 0; i < members_.size(); ++i) members_[i].worker->progress();  // NOLINT(modernize-loop-convert)
}

void WaitSet::watch(Member& member) {
  Worker& worker = *member.worker;
  const Worker::Scope scope(worker);
  worker.descriptor();
  if (!member.place) member.place = std::make_unique<SetMember>(*signal_, epoll_);
  try {
    worker.reactor().sleep().set_waits(*member.place);
  } catch (...) {
    member.place.reset();  // under the guard, since it is in the worker's list
    throw;
  }
}

int WaitSet::fd() {
  if (epoll_) return epoll_.get();
  Fd epoll = make_epoll();
  watch_input(epoll, signal_->fd());
  epoll_ = std::move(epoll);
  for (Member& member : members_) watch(member);
  return epoll_.get();
}

bool WaitSet::arm() {
  fd();
  signal_->clear();
  armed_ = true;
  return std::ranges::all_of(members_, [this](Member& member) {
    watch(member);
    return member.worker->prepare_to_sleep();
  });
}

// Another set may have this one's places in the workers from now on.
void WaitSet::disarm() {
  armed_ = false;
  for (const Member& member : members_) {
    const Worker::Scope scope(*member.worker);
    if (member.place) member.place->unlink();
  }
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
  disarm();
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
  Duration round_trip{};
  for (const auto& member : members_) round_trip = std::max(round_trip, member.worker->round_trip());
  backoff_.wait(poll, rest, deadline, round_trip);
  hold(true);
  return finished;
}

}  // namespace weft::core

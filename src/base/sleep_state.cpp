// Implements SleepState. The invariants are in its header.
#include "base/sleep_state.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <thread>

#include "base/epoll.hpp"

namespace weft {
namespace {

// So many calls in quick succession relieve the keeper. The gap allows for a window of sends that are written one by
// one, as they are once the keeper has had to flush.
constexpr unsigned calls_to_relieve = 16;
constexpr Duration longest_quick_gap = 1ms;
// Linux limits the ways that lead from a socket through nested epoll sets: to 100 at a wait set's depth, to 50 if the
// application nests that again, and then to 10. Every nested set also wakes for every input.
constexpr std::size_t most_nested_sets = 8;

struct Readiness {
  bool first, second, interrupted;
};

Readiness poll_two(int first, int second, Time deadline) {
  std::array<pollfd, 2> fds{
      {{.fd = first, .events = POLLIN, .revents = 0}, {.fd = second, .events = POLLIN, .revents = 0}}};
  const Duration left = std::max(Duration::zero(), deadline - Clock::now());
  const timespec timeout{.tv_sec = left / 1s, .tv_nsec = (left % 1s).count()};
  const int result = ppoll(fds.data(), fds.size(), deadline == never ? nullptr : &timeout, nullptr);
  if (result < 0 && errno != EINTR) {
    // The host denies it, or RLIMIT_NOFILE has been lowered below two. Looking every millisecond still works.
    std::this_thread::sleep_for(std::min<Duration>(left, 1ms));
    return {true, true, false};
  }
  return {fds[0].revents != 0, fds[1].revents != 0, result < 0 && errno == EINTR};
}

}  // namespace

void SleepState::hurry_keeper() {
  output_held_ = true;
  if (keeper_ != nullptr && !keeper_drives_ && keeper_->wakes_at.load() > after(1500us)) keeper_->signal.raise();
}

void SleepState::unsettle() {
  settled_ = false;
  asleep() ? signal_.raise() : request_keeper();
}

void SleepState::request_keeper() {
  keeper_requested_ = true;
  if (keeper_ != nullptr) keeper_->signal.raise();
}

void SleepState::timer_added(Time when) {
  if (when >= next_timer_.load(relaxed)) return;
  next_timer_ = when;
  if (keeper_ != nullptr && !keeper_drives_ && when < keeper_->wakes_at.load()) keeper_->signal.raise();
  if (asleep()) signal_.raise();
}

// Without the guard it is not known who waits, so everybody is told.
void SleepState::interrupt() {
  attention_ = true;
  signal_.raise();
  request_keeper();
}

bool SleepState::resume(bool waits) {
  const bool was_watched = watched();
  watched_.store(false, relaxed);
  // The watcher may be another thread, and this step may take the input that would have woken it.
  if (was_watched && shared_) raise_descriptor();
  if (asleep()) return false;
  // The caller disarms the links, and may then go away while a set still waits.
  if (was_watched && !waiting_sets_.empty()) hurry_keeper();
  request_attention();
  if (on_duty() && !waits && !was_watched) {
    quick_calls_ = Clock::now() - last_call_ < longest_quick_gap ? quick_calls_ + 1 : 0;
    if (quick_calls_ < calls_to_relieve) return false;
  }
  on_duty_.store(false, relaxed);
  armed_ = settled_ = false;
  quick_calls_ = 0;
  return true;
}

void SleepState::stepped(bool worked) {
  if (worked) work_posted();
  if (on_duty()) last_call_ = Clock::now();
}

void SleepState::publish_slowly(std::uint64_t events) {
  if (asleep() && std::exchange(sleeper_knows_, events) != events) signal_.raise();
  if (watched() && watcher_knows_ != events) {
    watched_.store(false, relaxed);
    raise_descriptor();
  }
}

void SleepState::fall_asleep(std::uint64_t events) {
  sleeper_knows_ = events;
  on_duty_.store(false, relaxed);
  asleep_.store(true, relaxed);
}

bool SleepState::block(int reactor_fd, Time deadline) const {
  const Readiness ready = poll_two(signal_.fd(), reactor_fd, deadline);
  if (ready.first) signal_.clear();
  return ready.interrupted;
}

void SleepState::wake_up() {
  armed_ = true;  // so that the next step runs the reactor
  asleep_.store(false, relaxed);
  if (shared_) followers_.notify_all();
}

void SleepState::follow(std::mutex& guard, Time deadline) {
  std::unique_lock lock(guard, std::adopt_lock);
  followers_.wait_until(lock, std::min(deadline, after(1h)));
  lock.release();
}

void SleepState::wake() {
  woken_ = true;
  signal_.raise();
  raise_descriptor();
}

int SleepState::descriptor(int reactor_fd) {
  if (has_descriptor_) return descriptor_->epoll.get();
  const std::lock_guard lock(making_descriptor_);
  if (!descriptor_) {
    Descriptor made{make_epoll(), {}};
    watch_input(made.epoll, reactor_fd);
    watch_input(made.epoll, made.signal.fd());
    descriptor_ = std::move(made);
    has_descriptor_ = true;
    if (woken_) raise_descriptor();
  }
  return descriptor_->epoll.get();
}

void SleepState::raise_descriptor() const {
  if (has_descriptor_) descriptor_->signal.raise();
}

void SleepState::clear_descriptor() const { descriptor_->signal.clear(); }

void SleepState::begin_watch(std::uint64_t events) {
  watcher_knows_ = events;
  watched_.store(true, relaxed);
}

// If there is no place left, it takes that of a set which does not wait.
void SleepState::set_waits(SetMember& member) {
  if (!member.is_linked()) waiting_sets_.push_back(member);
  if (std::ranges::find(nested_sets_, &member) != nested_sets_.end()) return;
  if (nested_sets_.size() == most_nested_sets) {
    const auto awake = std::ranges::find_if_not(nested_sets_, &SetMember::is_linked);
    if (awake == nested_sets_.end()) return hurry_keeper();
    set_leaves(**awake);
  }
  nested_sets_.reserve(most_nested_sets);
  watch_input(member.epoll, descriptor_->epoll.get());
  nested_sets_.push_back(&member);
}

void SleepState::set_leaves(SetMember& member) {
  member.unlink();
  if (std::erase(nested_sets_, &member) != 0) unwatch_input(member.epoll, descriptor_->epoll.get());
}

void SleepState::begin_stand_in() {
  on_duty_.store(true, relaxed);
  keeper_drives_ = true;
  request_attention();
}

void SleepState::end_stand_in(bool has_news) {
  keeper_drives_ = false;
  if (!has_news) return;
  // The keeper has drained the descriptors that would have woken the application, so these take their place.
  waiting_sets_.clear_and_dispose([](const SetMember* member) { member->signal.raise(); });
  if (watched()) {
    watched_.store(false, relaxed);
    raise_descriptor();
  }
}

std::pair<bool, bool> sleep_on(int first, int second, Time deadline) {
  const Readiness ready = poll_two(first, second, deadline);
  return {ready.first, ready.second};
}

}  // namespace weft

#include "base/reactor.hpp"

#include <poll.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace weft {

Watch::Watch(Reactor& reactor, int fd, std::uint32_t events, std::function<void(std::uint32_t)> callback)
    : reactor_(reactor), fd_(fd), callback_(std::move(callback)) {
  set(events);
}

Watch::~Watch() {
  if (events_ != 0) epoll_ctl(reactor_.fd(), EPOLL_CTL_DEL, fd_, nullptr);
  for (epoll_event& event : reactor_.batch_) {
    if (event.data.ptr == this) event.data.ptr = nullptr;
  }
}

void Watch::set(std::uint32_t events) {
  if (events == events_) return;
  int action = EPOLL_CTL_MOD;
  if (events_ == 0) action = EPOLL_CTL_ADD;
  if (events == 0) action = EPOLL_CTL_DEL;
  epoll_event event{.events = events, .data = {.ptr = this}};
  if (epoll_ctl(reactor_.fd(), action, fd_, &event) != 0) fail_errno("epoll_ctl");
  events_ = events;
}

void Timer::set(Time when) {
  unlink();
  if (when == never) return;
  when_ = when;
  reactor_.timers_.insert(*this);
  if (when >= reactor_.next_timer()) return;
  // Sequentially consistent, as is the keeper's mirror image: it sees the timer, or this sees its sleep.
  reactor_.next_timer_ = when;
  if (!reactor_.standing_in_ && when < reactor_.keeper_wakes_.load()) reactor_.keeper_signal_.raise();
  if (reactor_.owner_asleep_.load(std::memory_order_relaxed)) reactor_.owner_signal_.raise();
}

Reactor::Reactor() : epoll_("epoll_create", [] { return epoll_create1(EPOLL_CLOEXEC); }) {}

std::size_t Reactor::run() {
  attention_.store(false, std::memory_order_relaxed);
  std::size_t calls = 0;
  std::array<epoll_event, 32> events;
  const auto ready = static_cast<std::size_t>(std::max(0, epoll_wait(fd(), events.data(), events.size(), 0)));
  if (ready == events.size()) ask_attention();
  for (batch_ = std::span(events).first(ready); !batch_.empty();) {
    const epoll_event event = batch_.front();
    batch_ = batch_.subspan(1);
    if (const auto* watch = static_cast<Watch*>(event.data.ptr)) {
      // A copy, since the callback may destroy its watch.
      const std::function callback = watch->callback_;
      callback(event.events);
      ++calls;
    }
  }
  batch_ = {};
  if (next_timer() == never) return calls;
  for (const Time now = Clock::now(); !timers_.empty() && timers_.begin()->when_ <= now; ++calls) {
    Timer& timer = *timers_.begin();
    timer.unlink();
    const std::function callback = timer.callback_;
    callback();
  }
  next_timer_ = timers_.empty() ? never : timers_.begin()->when_;
  return calls;
}

void Reactor::note_tail() {
  // Sequentially consistent, as in Timer::set(). It runs once for each of the keeper's ticks.
  tail_ = true;
  if (!standing_in_ && keeper_wakes_.load() > after(1500us)) keeper_signal_.raise();
}

void Reactor::disturb() {
  sleep_undisturbed_ = false;
  (owner_asleep_.load(std::memory_order_relaxed) ? owner_signal_ : keeper_signal_).raise();
}

std::pair<bool, bool> sleep_on(int first, int second, Time deadline) {
  std::array<pollfd, 2> fds{
      {{.fd = first, .events = POLLIN, .revents = 0}, {.fd = second, .events = POLLIN, .revents = 0}}};
  const Duration left = std::max(Duration::zero(), deadline - Clock::now());
  const timespec timeout{.tv_sec = left / 1s, .tv_nsec = (left % 1s).count()};
  ppoll(fds.data(), fds.size(), &timeout, nullptr);
  return {fds[0].revents != 0, fds[1].revents != 0};
}

}  // namespace weft

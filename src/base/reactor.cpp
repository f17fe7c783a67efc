// Implements Reactor, Watch and Timer.
#include "base/reactor.hpp"

#include <algorithm>
#include <array>

#include "base/epoll.hpp"
#include "base/scope_exit.hpp"

namespace weft {

Watch::Watch(Reactor& reactor, int fd, std::uint32_t events, Reactor::Handler callback)
    : reactor_(reactor), fd_(fd), callback_(std::move(callback)) {
  set(events);
}

Watch::~Watch() {
  if (events_ != 0) epoll_ctl(reactor_.fd(), EPOLL_CTL_DEL, fd_, nullptr);
  reactor_.forget(callback_);
}

void Watch::set(std::uint32_t events) {
  if (events == events_) return;
  int action = EPOLL_CTL_MOD;
  if (events_ == 0) action = EPOLL_CTL_ADD;
  if (events == 0) action = EPOLL_CTL_DEL;
  epoll_event event{.events = events, .data = {.ptr = &callback_}};
  if (epoll_ctl(reactor_.fd(), action, fd_, &event) != 0) fail_errno("epoll_ctl");
  events_ = events;
}

Timer::~Timer() { reactor_.forget(deadline_); }

void Timer::set(Time when) {
  deadline_.unlink();
  if (when == never) return;
  deadline_.when = when;
  reactor_.add(deadline_);
}

void Timer::bring_forward(Time when) {
  if (!pending() || when < deadline_.when) set(when);
}

Reactor::Reactor() : epoll_(make_epoll()) {}

// The callback may destroy its owner, so it runs from here. It is moved, since a copy could fail for lack of memory.
template <class Callback, class... Args>
void Reactor::call(Callback& owners, Args... args) {
  Callback callback = std::exchange(owners, nullptr);
  running_ = &owners;
  const ScopeExit put_back([&] {
    if (std::exchange(running_, nullptr) != nullptr) owners = std::move(callback);
  });
  callback(args...);
}

void Reactor::forget(const Deadline& deadline) {
  if (running_ == &deadline.callback) running_ = nullptr;
}

void Reactor::forget(const Handler& handler) {
  if (running_ == &handler) running_ = nullptr;
  for (epoll_event& event : batch_) {
    if (event.data.ptr == &handler) event.data.ptr = nullptr;
  }
}

void Reactor::add(Deadline& deadline) {
  timers_.insert(deadline);
  sleep_.timer_added(deadline.when);
}

std::size_t Reactor::run() {
  sleep_.clear_attention();
  std::size_t calls = 0;
  std::array<epoll_event, 32> events;
  const auto ready = static_cast<std::size_t>(std::max(0, epoll_wait(fd(), events.data(), events.size(), 0)));
  if (ready == events.size()) sleep_.request_attention();
  for (batch_ = std::span(events).first(ready); !batch_.empty();) {
    const epoll_event event = batch_.front();
    batch_ = batch_.subspan(1);
    if (auto* const handler = static_cast<Handler*>(event.data.ptr)) {
      call(*handler, event.events);
      ++calls;
    }
  }
  batch_ = {};
  if (sleep_.next_timer() == never) return calls;
  for (const Time now = Clock::now(); !timers_.empty() && timers_.begin()->when <= now; ++calls) {
    Deadline& deadline = *timers_.begin();
    deadline.unlink();
    call(deadline.callback);
  }
  sleep_.timers_ran(timers_.empty() ? never : timers_.begin()->when);
  return calls;
}

}  // namespace weft

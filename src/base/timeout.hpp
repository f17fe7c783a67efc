// A time limit on a peer. It owns one timer, and needs the lock of that timer's reactor.
#pragma once

#include "base/reactor.hpp"

namespace weft {

// Time in which this process was stopped must not count against a peer, and no clock leaves that time out. So the limit
// passes in steps, each timed from the end of the last, and a stop of any length uses up one.
class Timeout {
 public:
  static constexpr unsigned steps = 8;

  // `on_expiry` may destroy this, and must not throw.
  Timeout(Reactor& reactor, std::function<void()> on_expiry)
      : on_expiry_(std::move(on_expiry)), timer_(reactor, [this] { step(); }) {}

  // Starts afresh. With `forever` it cancels.
  void start(Duration limit) {
    step_ = limit == forever ? forever : limit / steps;
    taken_ = 0;
    timer_.set(due_ = after(step_));
  }
  bool pending() const { return timer_.pending(); }

 private:
  // Longer than the keeper ever takes to run a timer.
  static constexpr Duration stopped = 100ms;

  // A last step that ends late is repeated, since the peer's answer may be waiting unread; but not for ever.
  void step() {
    const bool late = Clock::now() - due_ > stopped;
    if (++taken_ < (late ? 2 * steps : steps)) return timer_.set(due_ = after(step_));
    // A copy, since the callback may destroy this. It does not allocate if it captures at most two pointers.
    const std::function expire = on_expiry_;
    expire();
  }

  std::function<void()> on_expiry_;
  Timer timer_;
  Duration step_ = forever;
  Time due_ = never;
  unsigned taken_ = 0;
};

}  // namespace weft

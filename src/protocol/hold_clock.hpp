// Tells how long messages that nobody takes have been held, without reading a clock for each. It owns a count of
// periods, and a timer that runs only while there are such messages. Every call needs the worker's guard.
#pragma once

#include <functional>

#include "base/reactor.hpp"

namespace weft {

// Periods are counted, not timed, so messages do not age while this process is stopped.
class HoldClock {
 public:
  using Stamp = std::uint32_t;

  explicit HoldClock(Reactor& reactor) : timer_(reactor, [this] { advance(); }) {}

  // `sweep` is called after each period, and returns whether any message is still held.
  void set_sweep(Duration period, std::function<bool()> sweep) {
    period_ = period;
    sweep_ = std::move(sweep);
  }

  // For a message that is held from now on.
  Stamp stamp() {
    if (sweep_ && !timer_.pending()) [[unlikely]] {
      timer_.set(after(period_));
    }
    return now_;
  }
  Stamp now() const { return now_; }
  // It has been held for at least this long.
  Duration age(Stamp stamp) const { return stamp == now_ ? Duration::zero() : (now_ - stamp - 1) * period_; }

 private:
  void advance() {
    ++now_;
    if (sweep_()) timer_.set(after(period_));
  }

  Stamp now_ = 0;
  Duration period_ = forever;
  std::function<bool()> sweep_;
  Timer timer_;
};

}  // namespace weft

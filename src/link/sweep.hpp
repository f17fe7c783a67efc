// Visits each channel of a link once in a period, with one timer for all. It owns that timer, and needs the worker's
// guard. A channel leaves when its Hook<Swept> is unlinked or destroyed.
#pragma once

#include "base/list.hpp"
#include "base/reactor.hpp"

namespace weft {

struct Swept;

// The visits are spread over the period, so that many channels neither hold the guard for long nor send in one burst.
template <class T>
class Sweep {
 public:
  // It calls T::on_sweep(), which must not throw. With a period of `forever` it does nothing.
  Sweep(Reactor& reactor, Duration period) : period_(period), timer_(reactor, [this] { visit_some(); }) {}

  void add(T& channel) {
    if (period_ == forever) return;
    next_round_.push_back(channel);
    if (!timer_.pending()) timer_.set(after(period_));
  }

 private:
  static constexpr std::size_t batch = 64;

  void visit_some() {
    if (this_round_.empty()) {
      if (next_round_.empty()) return;
      this_round_.swap(next_round_);
      pause_ = period_ / static_cast<Duration::rep>((this_round_.size() + batch - 1) / batch);
    }
    for (std::size_t count = 0; count < batch && !this_round_.empty(); ++count) {
      T& channel = this_round_.front();
      this_round_.pop_front();
      next_round_.push_back(channel);
      channel.on_sweep();
    }
    timer_.set(after(pause_));
  }

  const Duration period_;
  Duration pause_{};  // between the batches of this round
  List<T, Swept> this_round_;
  List<T, Swept> next_round_;
  Timer timer_;
};

}  // namespace weft

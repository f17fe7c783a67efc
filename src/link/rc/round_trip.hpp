// Times sends until their completions, and tells the worker the shortest, so that a waiter does not fall asleep just
// before its answer comes. On a fast network that stops after the first few. It touches only the SleepState.
#pragma once

#include "base/sleep_state.hpp"

namespace weft::rc {

class RoundTrip {
 public:
  explicit RoundTrip(SleepState& sleep) : sleep_(sleep) {}

  // Whether a send is worth signalling only to be timed.
  bool wants_sample() const { return samples_ < least_samples; }
  // Request ids are unique within an adapter. A later send replaces one that is being timed.
  void on_posted(std::uint64_t id) {
    if (!wants_sample() && shortest_ < negligible) return;
    timed_ = id;
    posted_at_ = Clock::now();
  }
  void on_completed(std::uint64_t id) {
    if (id != timed_) return;
    shortest_ = std::min(shortest_, Clock::now() - posted_at_);
    if (++samples_ >= least_samples) sleep_.set_round_trip(shortest_);
  }

 private:
  // A completion may be polled late, so only the shortest of several tells of the network.
  static constexpr std::uint64_t least_samples = 16;
  static constexpr Duration negligible = 10us;

  SleepState& sleep_;
  std::uint64_t timed_ = 0;
  Time posted_at_;
  std::uint64_t samples_ = 0;
  Duration shortest_ = forever;
};

}  // namespace weft::rc

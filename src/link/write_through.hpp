// Tells a channel when to stop batching its sends. It owns a count and a time, and touches nothing else.
//
// A batch leaves at the owner's next progress call. If the keeper had to flush one, the application computes after its
// bursts, and batching only delays them. But a send that follows the flush at once shows that the keeper has merely
// interrupted a long burst.
#pragma once

#include <cstdint>

#include "base/sleep_state.hpp"

namespace weft {

template <std::uint32_t sends, class Timekeeper = Clock>
class WriteThrough {
 public:
  void keeper_flushed() {
    left_ = sends;
    flushed_at_ = Timekeeper::now();
  }

  // Whether to write this send at once.
  bool take() {
    if (left_ == 0) return false;
    const bool interrupted = left_ == sends && Timekeeper::now() - flushed_at_ < away_time;
    left_ = interrupted ? 0 : left_ - 1;
    return !interrupted;
  }

 private:
  std::uint32_t left_ = 0;
  Time flushed_at_;
};

}  // namespace weft

// Bounds the memory for copied payloads that have not left. Only arithmetic.
#pragma once

#include <algorithm>
#include <cstdint>

namespace weft {

// A peer that never reads can use up the whole limit. So that the others are still served, there is a reserve beyond
// it, of which a peer gets no more than it leaves; and however many peers hoard, each has a floor of its own.
class CopyBudget {
 public:
  explicit CopyBudget(std::uint64_t limit) : limit_(limit) {}

  // `held` is what the peer has already.
  bool admits(std::uint64_t size, std::uint64_t held) const {
    if (size > limit_) return false;
    const std::uint64_t cap = limit_ + (limit_ / 4);
    const std::uint64_t reserve_left = std::min(limit_ / 4, cap - std::min(cap, used_));
    const std::uint64_t floor = std::min<std::uint64_t>(limit_ / 16, 1024 * 1024);
    return used_ + size <= limit_ || held + size <= std::max(floor, reserve_left / 2);
  }
  void charge(std::uint64_t cost) { used_ += cost; }
  void refund(std::uint64_t cost) { used_ -= cost; }

 private:
  const std::uint64_t limit_;
  std::uint64_t used_ = 0;
};

}  // namespace weft

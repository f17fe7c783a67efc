// Bounds the memory for copied payloads that have not left. Only arithmetic.
#pragma once

#include <algorithm>
#include <cstdint>

namespace weft {

// A peer that never reads can use up the whole limit. So that the others are still served, there is a reserve beyond
// it, of which a peer gets no more than it leaves. However many peers hoard, some is left for one that holds nothing.
class CopyBudget {
 public:
  explicit CopyBudget(std::uint64_t limit) : limit_(limit) {}

  // `held` is what the peer has already.
  bool admits(std::uint64_t size, std::uint64_t held) const {
    const std::uint64_t reserve = limit_ / 4;
    const std::uint64_t left = limit_ + reserve - std::min(limit_ + reserve, used_);
    return (used_ <= limit_ && size <= limit_ - used_) || (size <= reserve && held + size <= std::min(reserve, left));
  }
  void charge(std::uint64_t cost) { used_ += cost; }
  void refund(std::uint64_t cost) { used_ -= cost; }

 private:
  const std::uint64_t limit_;
  std::uint64_t used_ = 0;
};

}  // namespace weft

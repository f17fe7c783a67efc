// Tells a channel which sends to write at once, and which to hold for the next poll, so that a burst leaves in one
// write. It owns a few counts and a time, and touches nothing else.
//
// If the keeper had to flush a batch, the application computes after its bursts, and batching only delays them. But a
// send that follows the flush at once shows that the keeper has merely interrupted a long burst.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/sleep_state.hpp"
#include "link/link.hpp"

namespace weft {

// After the keeper's flush, `sends` that would have been held are not. That doubles while the keeper goes on having to.
template <std::uint32_t sends, class Timekeeper = Clock>
class WriteThrough {
 public:
  // Of a burst of blocking sends, this many leave at once. Few of those that go on are as short.
  static constexpr std::uint32_t blocking_at_once = 8;
  static constexpr std::size_t largest_merged = 128 * 1024;
  static constexpr std::uint32_t longest_spell = 32 * sends;

  void keeper_flushed() {
    spell_ = held_ < sends ? std::clamp(2 * spell_, sends, longest_spell) : sends;
    left_ = spell_;
    held_ = 0;
    flushed_at_ = Timekeeper::now();
  }

  // As in Channel. Up to some size, a copy costs less than a write of its own.
  bool merges_stream(std::size_t size, Push push, std::uint64_t polls) {
    if (size > largest_merged) return false;
    if (polls == polls_ && in_burst_ >= at_once(push) && left_ == 0) return true;
    take(push, polls);  // it is written at once, and may begin a burst
    return false;
  }
  // Whether to write this send at once. `polls` is the link's count of them.
  bool take(Push push, std::uint64_t polls) {
    if (push != Push::first && push != Push::blocking) return false;
    if (std::exchange(polls_, polls) != polls) in_burst_ = 0;
    if (in_burst_++ < at_once(push)) return true;
    if (left_ != 0) {
      const bool interrupted = left_ == spell_ && Timekeeper::now() - flushed_at_ < away_time;
      if (!interrupted && in_burst_ <= sends) return --left_, true;
      left_ = spell_ = 0;
    }
    ++held_;
    return false;
  }

 private:
  static std::uint32_t at_once(Push push) { return push == Push::blocking ? blocking_at_once : 1; }

  std::uint64_t polls_ = 0;
  std::uint64_t in_burst_ = 0;  // sends since the last poll
  std::uint64_t held_ = 0;      // sends since the keeper's last flush
  std::uint32_t spell_ = 0;
  std::uint32_t left_ = 0;  // of the spell
  Time flushed_at_;
};

}  // namespace weft

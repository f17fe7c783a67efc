// The receiver's side of credit, which bounds the memory held for messages that nobody has taken. Only arithmetic.
#pragma once

#include <algorithm>
#include <cstdint>

#include "protocol/frames.hpp"

namespace weft {

// Active messages have an account of their own, so that unmatched tagged ones cannot starve them.
constexpr std::size_t account_of(Space space) { return space == Space::active ? 1 : 0; }

// The memory for unexpected messages that all peers of a worker share, beyond each one's initial credit. Half of it
// may widen windows. The rest is kept for messages whose senders had no credit.
struct CreditPool {
  // For one peer's window and what it has borrowed together. 64 MiB is about 200,000 small messages.
  std::uint64_t peer_limit() const { return std::max<std::uint64_t>(64 * 1024 * 1024, limit / 4); }
  void grow() {
    const std::uint64_t more = std::max<std::uint64_t>(limit, 1024 * 1024);
    limit += more;
    left += more;
  }

  std::uint64_t limit;
  std::uint64_t left = limit;
  bool has_refused = false;  // a loan, for a message that may still wait
};

// One peer's account. window = available + held + what has been freed but not yet granted again.
class Account {
 public:
  // False if the sender has overspent.
  bool spend(std::uint64_t cost) { return !__builtin_sub_overflow(available_, cost, &available_); }
  std::uint64_t available() const { return available_; }
  void hold(std::uint64_t cost) { held_ += cost; }
  void free(std::uint64_t cost) { held_ -= cost; }

  // Low at three quarters, so that a sender that lacks credit for its largest message is always below the mark.
  bool low() const { return available_ < window_ - (window_ / 4); }
  static_assert(max_active_payload + max_inline + message_overhead < credit_floor - (credit_floor / 4));

  // The credit to grant now, or 0 if it is too little to be worth a frame. A window that is used grows, and
  // further if it fills.
  std::uint64_t replenish(CreditPool& pool) {
    const std::uint64_t spare = pool.left - std::min(pool.left, pool.limit / 2);
    const std::uint64_t wanted =
        std::min(held_ > window_ / 8 ? widest_window : streaming_window, pool.peer_limit() - borrowed_);
    const std::uint64_t growth = std::min({window_, wanted - std::min(wanted, window_), spare / 8});
    if (growth >= credit_floor / 4) {
      window_ += growth;
      pool.left -= growth;
    }
    const std::uint64_t due = window_ - available_ - held_;
    if (due < window_ / 4) return 0;
    available_ += due;
    return due;
  }

  // Room for a message whose sender had no credit for it, though this end has the memory.
  bool borrow(CreditPool& pool, std::uint64_t size) {
    if (size > pool.left || window_ + borrowed_ + size > pool.peer_limit()) {
      pool.has_refused = true;
      return false;
    }
    pool.left -= size;
    borrowed_ += size;
    return true;
  }
  void repay(CreditPool& pool, std::uint64_t size) {
    pool.left += size;
    borrowed_ -= size;
  }

  // The peer has gone: gives back all of the window that holds no message.
  void shrink(CreditPool& pool) {
    const std::uint64_t kept = std::max(credit_floor, held_);
    pool.left += window_ - kept;
    window_ = kept;
  }

  std::uint64_t in_use() const { return held_ + borrowed_; }

 private:
  // Above the socket buffers of a fast TCP path, so that credit does not limit a stream of eager messages.
  static constexpr std::uint64_t streaming_window = 8 * 1024 * 1024;
  // It leaves room to borrow.
  static constexpr std::uint64_t widest_window = 48 * 1024 * 1024;

  std::uint64_t available_ = credit_floor;
  std::uint64_t window_ = credit_floor;
  std::uint64_t held_ = 0;
  std::uint64_t borrowed_ = 0;
};

}  // namespace weft

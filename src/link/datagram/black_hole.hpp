// Finds paths that drop large packets without ICMP, by comparing their fate with that of small pings. Arithmetic only:
// no clock and no I/O.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/clock.hpp"

namespace weft::datagram {

inline constexpr std::string_view black_hole_text =
    "small packets reach it and large packets do not, so the path's MTU is smaller than the interface's (see "
    "WEFT_UDP_MTU)";

// For the dialler's probe, whose pings have odd numbers if they are of full size, and even ones if they are small.
class SizeProbe {
 public:
  enum class Verdict : std::uint8_t { unknown, passes, black_hole };

  // Whether this round begins with a small ping. The large one follows, so its number is the one that is echoed.
  bool begin_round() { return ++rounds_ > 2; }
  static std::uint64_t number_for(bool large, std::uint64_t next) { return next + (next % 2 == (large ? 0 : 1)); }
  Verdict judge(std::uint64_t echo);

 private:
  std::uint64_t echo_ = 0;
  std::uint16_t rounds_ = 0;
  std::uint16_t small_answers_ = 0;
};

// For an open connection. When the oldest data keeps timing out, a ping follows each retransmission. If the pings
// arrive and the data does not, the packets get smaller, and stay so. A policer's empty token bucket does the same for
// a moment, so the stall must also last.
class BlackHoleDetector {
 public:
  // The state of the sender at a timeout.
  struct Stall {
    std::uint64_t offset;  // of the oldest data
    std::size_t size;      // of its packet
    std::uint64_t number;  // that its retransmission will have
    std::uint64_t echo;    // the highest number that is known to have arrived
    Duration timeout;      // that has just passed
  };
  enum class Step : std::uint8_t {
    resend,
    ping,        // after resending
    ping_again,  // the same, and a lasting stall's last ping was answered, so there is no need to back off
  };

  Step on_timeout(const Stall& stall, Duration peer_timeout);
  std::size_t mtu() const { return mtu_; }
  // Whether the data at `offset` has been lost repeatedly while pings arrived.
  bool suspects(std::uint64_t offset) const { return offset == offset_ && misses_ > 1; }

 private:
  std::size_t mtu_ = ~std::size_t{0};
  std::uint64_t offset_ = ~std::uint64_t{0};  // of the data that the rest is about
  std::uint64_t resent_as_ = 0;               // a ping has followed this packet; 0 if none has
  Duration lasted_{};                         // the sum of its timeouts
  unsigned timeouts_ = 0;
  unsigned misses_ = 0;  // round trips in which a ping arrived and the data did not
};

}  // namespace weft::datagram

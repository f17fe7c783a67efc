// What a sender believes about its path: how long an answer takes, and how many packets may be on their way.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/clock.hpp"

namespace weft::datagram {

// How long a receiver waits for traffic that can carry its acknowledgement.
inline constexpr Duration ack_delay = 50us;

// Smoothed as in RFC 6298.
class RoundTrip {
 public:
  void sample(Duration measured);

  Duration timeout() const;
  // A packet that a later one has overtaken counts as lost at this age.
  Duration overdue() const;
  // Whether answers come so fast that no queue of any length lies on the way.
  bool clear() const;

 private:
  Duration smoothed_ = 2ms;
  Duration variation_ = 1ms;
  Duration latest_{};
  bool measured_ = false;
};

// Additive increase and multiplicative decrease, in packets. Loss cuts the window as CUBIC would, except on a
// clear path, where it may be noise and cuts in proportion to its rate. (Comparing the round trip with the least one
// seen would favour whoever starts while a queue stands.)
class Congestion {
 public:
  std::size_t window() const { return static_cast<std::size_t>(window_); }
  void set_ceiling(std::size_t packets) { ceiling_ = static_cast<double>(packets); }

  // `flying` packets were on their way before `count` of them arrived.
  void on_arrived(std::size_t count, std::size_t flying);
  // `newest` is the highest number among the lost packets, and `next` the one that will be sent next.
  void on_lost(std::size_t count, std::uint64_t newest, std::uint64_t next, bool clear_path);
  // The path was dead for a while, so that nothing is known of it.
  void restart();

 private:
  void note(std::size_t count, double outcome);

  double window_ = 16;
  double ceiling_ = 16;
  double threshold_ = 1e9;  // below it, the window doubles in each round trip
  double loss_rate_ = 0;
  std::uint64_t cut_before_ = 0;  // packets with lower numbers were sent before the last cut
};

}  // namespace weft::datagram

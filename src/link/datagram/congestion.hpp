// A sender's round-trip estimate and congestion window. Arithmetic only: no clock and no I/O.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/clock.hpp"

namespace weft::datagram {

// How long a receiver delays an ack, in the hope of piggybacking it on data.
inline constexpr Duration ack_delay = 50us;

// Where repeated timeouts stop doubling, so that at least 32 attempts fit within the peer timeout.
inline Duration longest_backoff(Duration peer_timeout) { return std::min<Duration>(1s, peer_timeout / 32); }

// Smoothed as in RFC 6298.
class RttEstimator {
 public:
  void sample(Time sent, Time now);

  Duration timeout() const;
  // The age at which a packet counts as lost if a later one has been acknowledged (RFC 9002, 6.1.2).
  Duration loss_delay() const;
  // Whether the round trip is too short for a queue to have built up on the path.
  bool uncongested() const;

 private:
  Duration smoothed_ = 2ms;
  Duration variation_ = 1ms;
  Duration latest_{};
  Time last_outlier_{};
  bool measured_ = false;
};

// Additive increase and multiplicative decrease, in packets. Loss cuts the window by 30%, as in CUBIC. On an
// uncongested path loss may be random, so the cut is proportional to the loss rate. "Uncongested" is a fixed bound on
// the round trip: comparing with the minimum seen would favour a sender that starts while a queue exists.
class CongestionControl {
 public:
  std::size_t window() const { return static_cast<std::size_t>(window_); }
  void set_ceiling(std::size_t packets) { ceiling_ = static_cast<double>(packets); }

  // `count` packets were acknowledged, out of `in_flight`.
  void on_acked(std::size_t count, std::size_t in_flight);
  // `newest` is the highest number among the lost packets, and `next` the one that will be sent next.
  void on_lost(std::size_t count, std::uint64_t newest, std::uint64_t next, bool uncongested);
  // Goes back to the minimum window, after an outage.
  void restart();

 private:
  void update_loss_rate(std::size_t count, double sample);

  double window_ = 16;
  double ceiling_ = 16;
  double ssthresh_ = 1e9;  // slow start: below it, the window doubles in each round trip
  double loss_rate_ = 0;
  std::uint64_t recovery_start_ = 0;  // losing a packet with a lower number causes no further cut
};

}  // namespace weft::datagram

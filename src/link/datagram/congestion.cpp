#include "link/datagram/congestion.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace weft::datagram {
namespace {

// A timeout only sends one packet and leaves the window alone, so an early one costs little.
constexpr Duration least_margin = 200us;
// Batching at the two ends explains a round trip up to this.
constexpr Duration clear_round_trip = 300us;

constexpr double least_packets = 2;
constexpr double deepest_cut = 0.3;
constexpr double loss_memory = 8;  // windows

}  // namespace

void RoundTrip::sample(Duration measured) {
  if (!std::exchange(measured_, true)) {
    smoothed_ = measured;
    variation_ = measured / 2;
  }
  variation_ += (std::chrono::abs(smoothed_ - measured) - variation_) / 4;
  smoothed_ += (measured - smoothed_) / 8;
  latest_ = measured;
}

Duration RoundTrip::timeout() const { return smoothed_ + std::max(4 * variation_, least_margin) + ack_delay; }

Duration RoundTrip::overdue() const { return std::max(smoothed_, latest_) * 9 / 8; }

bool RoundTrip::clear() const { return std::min(smoothed_, latest_) < clear_round_trip; }

void Congestion::note(std::size_t count, double outcome) {
  loss_rate_ += (outcome - loss_rate_) * std::min(1.0, static_cast<double>(count) / (loss_memory * window_));
  if (loss_rate_ < 1e-9) loss_rate_ = 0;  // or it would decay into the slow subnormal numbers
}

void Congestion::on_arrived(std::size_t count, std::size_t flying) {
  note(count, 0);
  if (2 * flying < window()) return;  // a window that was not used has not been tested
  // A large window gains more than one packet in a round trip, but less in proportion, so that shares converge.
  const double gain = window_ < threshold_ ? 1 : std::max(1.0, std::sqrt(window_) / 3) / window_;
  window_ = std::min(ceiling_, window_ + gain * static_cast<double>(count));
}

void Congestion::on_lost(std::size_t count, std::uint64_t newest, std::uint64_t next, bool clear_path) {
  note(count, 1);
  if (newest < cut_before_) return;
  cut_before_ = next;
  const double cut = clear_path ? std::min(deepest_cut, 3 * loss_rate_) : deepest_cut;
  window_ = threshold_ = std::max(least_packets, window_ * (1 - cut));
}

void Congestion::restart() { window_ = least_packets; }

}  // namespace weft::datagram

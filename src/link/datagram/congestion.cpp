// Implements RttEstimator and CongestionControl.
#include "link/datagram/congestion.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace weft::datagram {
namespace {

// The least that the timeout exceeds the round trip by. It can be small, because a spurious timeout only resends one
// packet and leaves the window alone.
constexpr Duration min_margin = 200us;
// Batching at the two ends can cause a round trip this long, so a shorter one is no sign of queueing.
constexpr Duration uncongested_rtt = 300us;
// A round trip is an outlier if it is longer than this, and than four timeouts.
constexpr Duration min_outlier = 50ms;

constexpr double min_cwnd = 2;
constexpr double max_cut = 0.3;
constexpr double loss_memory = 8;  // the loss rate is averaged over this many windows

}  // namespace

// When either process was stopped, every packet in flight seems to have taken that long. So an outlier is cut down, and
// counts once for its whole flight. A path that has really slowed shows it again in the next round trip.
void RttEstimator::sample(Time sent, Time now) {
  Duration measured = now - sent;
  if (measured > min_outlier) [[unlikely]] {
    if (sent < last_outlier_) return;
    if (const Duration most = std::max(min_outlier, 4 * timeout()); measured > most) {
      measured = most;
      last_outlier_ = now;
    }
  }
  if (!std::exchange(measured_, true)) {
    smoothed_ = measured;
    variation_ = measured / 2;
  }
  variation_ += (std::chrono::abs(smoothed_ - measured) - variation_) / 4;
  smoothed_ += (measured - smoothed_) / 8;
  latest_ = measured;
}

Duration RttEstimator::timeout() const { return smoothed_ + std::max(4 * variation_, min_margin) + ack_delay; }

Duration RttEstimator::loss_delay() const { return std::max(smoothed_, latest_) * 9 / 8; }

bool RttEstimator::uncongested() const { return std::min(smoothed_, latest_) < uncongested_rtt; }

void CongestionControl::update_loss_rate(std::size_t count, double sample) {
  loss_rate_ += (sample - loss_rate_) * std::min(1.0, static_cast<double>(count) / (loss_memory * window_));
  if (loss_rate_ < 1e-9) loss_rate_ = 0;  // avoids subnormal numbers, which are slow
}

void CongestionControl::on_acked(std::size_t count, std::size_t in_flight) {
  update_loss_rate(count, 0);
  if (2 * in_flight < window()) return;  // do not grow a window that is not being used
  // Beyond slow start, a round trip adds sqrt(window) / 3 packets, and at least one. That is less than proportional, so
  // competing senders converge to equal shares.
  const double gain = window_ < ssthresh_ ? 1 : std::max(1.0, std::sqrt(window_) / 3) / window_;
  window_ = std::min(ceiling_, window_ + gain * static_cast<double>(count));
}

void CongestionControl::on_lost(std::size_t count, std::uint64_t newest, std::uint64_t next, bool uncongested) {
  update_loss_rate(count, 1);
  if (newest < recovery_start_) return;
  recovery_start_ = next;
  const double cut = uncongested ? std::min(max_cut, 3 * loss_rate_) : max_cut;
  window_ = ssthresh_ = std::max(min_cwnd, window_ * (1 - cut));
}

void CongestionControl::restart() { window_ = min_cwnd; }

}  // namespace weft::datagram

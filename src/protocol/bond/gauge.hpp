// Measures how fast one rail carries bulk bytes, and foretells when it would have carried more. It owns only numbers.
//
// The rate is what has arrived, over the time in which something was on its way. So it includes the round trip of a
// rail that is not full, and falls while a rail is silent.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/clock.hpp"

namespace weft {

class Gauge {
 public:
  using Seconds = std::chrono::duration<double>;

  static constexpr std::size_t least_piece = 16 * 1024;
  // What a rail of unknown speed may have in flight. That grows by whatever arrives.
  static constexpr std::size_t trial = 2 * least_piece;

  explicit Gauge(std::size_t allowance = trial) : allowance_(allowance) {}

  std::uint64_t sent() const { return sent_; }
  std::uint64_t settled() const { return settled_; }
  std::size_t in_flight() const { return sent_ - settled_; }

  void on_sent(std::size_t size, Time now) {
    if (in_flight() == 0) since_ = now;
    sent_ += size;
    passed_over_ = 0;
  }
  // They are not going to arrive.
  void withdraw(std::size_t size) { settled_ += size; }
  void on_arrived(std::size_t size, Time now) {
    if (size == 0) return;
    settled_ += size;
    allowance_ += size;
    bytes_ += static_cast<double>(size);
    time_ += now - std::exchange(since_, now);
    if (time_ > memory) bytes_ *= memory / std::exchange(time_, memory);
  }
  // Another rail has been given `size` bytes. One that has long been passed over may have recovered, and is tried anew,
  // though so rarely that a slow one costs next to nothing.
  void pass_over(std::size_t size, Time now) {
    passed_over_ += size;
    if (passed_over_ < 512 * trial || in_flight() != 0) return;
    if (now - since_ < std::max<Seconds>(1s, 100 * time_for(trial, now))) return;
    bytes_ = first_bytes;
    time_ = first_time;
    allowance_ = trial;
  }

  // In bytes a second.
  double rate(Time now) const { return bytes_ / (time_ + silence(now)).count(); }
  // The same, but 0 while that is only a guess.
  double known_rate(Time now) const { return time_ > first_time ? rate(now) : 0; }
  Seconds silence(Time now) const { return in_flight() != 0 ? now - since_ : Seconds(); }
  Seconds time_for(std::size_t size, Time now) const { return Seconds(static_cast<double>(size) / rate(now)); }
  // How much to give it next, of up to `most` bytes; 0 if it has all that it may. Pieces take about the same time on
  // every rail.
  std::size_t piece(std::size_t most, Time now) const {
    if (in_flight() >= allowance_) return 0;
    const auto by_rate = static_cast<std::size_t>(rate(now) * piece_time.count());
    const std::size_t size = std::max(least_piece, std::min(by_rate, allowance_ - in_flight()));
    return std::min(most, size / least_piece * least_piece);
  }

 private:
  static constexpr Seconds memory = 50ms;
  static constexpr Seconds piece_time = 2ms;
  // Until something has arrived, it passes for fast.
  static constexpr double first_bytes = least_piece;
  static constexpr Seconds first_time = 10us;

  std::uint64_t sent_ = 0;
  std::uint64_t settled_ = 0;
  std::uint64_t allowance_;
  std::uint64_t passed_over_ = 0;
  double bytes_ = first_bytes;
  Seconds time_ = first_time;
  Time since_{};  // the last arrival, or the last send after a pause
};

// Finds the rail on which the next piece would arrive first. So a slow rail gets a piece only while the others have so
// much to do that nothing waits for it.
template <class Rail>
class Earliest {
 public:
  explicit Earliest(Time now) : now_(now) {}

  void consider(Rail& rail, const Gauge& gauge, std::size_t most) {
    const std::size_t size = gauge.piece(most, now_);
    const Gauge::Seconds arrival = std::max(gauge.time_for(gauge.in_flight() + size, now_), gauge.silence(now_));
    if (size == 0 || arrival >= arrival_) return;
    rail_ = &rail;
    size_ = size;
    arrival_ = arrival;
  }
  Rail* rail() const { return rail_; }  // null if none may have more
  std::size_t size() const { return size_; }

 private:
  Time now_;
  Rail* rail_ = nullptr;
  std::size_t size_ = 0;
  Gauge::Seconds arrival_ = Gauge::Seconds::max();
};

}  // namespace weft

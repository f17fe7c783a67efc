// Finds out by trial whether striping pays. Where a processor is the limit and not the paths, it does not, since pieces
// on further rails are copied at both ends. It owns only numbers.
//
// Time passes in spells of bulk traffic. Now and then one spell runs the other way, and the faster way is kept.
#pragma once

#include "protocol/bond/gauge.hpp"

namespace weft {

class Governor {
 public:
  bool stripes() const { return stripes_ != on_trial_; }

  // Bulk bytes have been written, and the rails had none in flight.
  void on_busy(Time now) { since_ = now; }
  // The peer has delivered so many more, while the rails had some in flight.
  void on_delivered(std::size_t size, Time now) {
    bytes_ += size;
    time_ += now - std::exchange(since_, now);
    if (time_ < spell) return;
    end_spell(static_cast<double>(std::exchange(bytes_, 0)) / std::exchange(time_, {}).count());
  }

 private:
  static constexpr Gauge::Seconds spell = 10ms;
  // In bytes a second. Below it, two more copies take a processor's spare time only.
  static constexpr double cheap_rate = 500e6;
  static constexpr double least_gain = 1.05;
  static constexpr unsigned shortest_wait = 2;
  static constexpr unsigned longest_wait = 64;

  void end_spell(double rate) {
    if (!std::exchange(on_trial_, false)) {
      usual_rate_ = rate;
      on_trial_ = rate < cheap_rate ? !stripes_ : ++waited_ >= wait_;
      return;
    }
    const double striped = stripes_ ? usual_rate_ : rate;
    const double alone = stripes_ ? rate : usual_rate_;
    const bool pays = striped > least_gain * alone || std::max(striped, alone) < cheap_rate;
    wait_ = std::exchange(stripes_, pays) == pays ? std::min(2 * wait_, longest_wait) : shortest_wait;
    waited_ = 0;
  }

  bool stripes_ = true;
  bool on_trial_ = false;
  unsigned wait_ = shortest_wait;  // spells between trials
  unsigned waited_ = 0;
  double usual_rate_ = 0;
  std::uint64_t bytes_ = 0;
  Gauge::Seconds time_{};
  Time since_{};
};

}  // namespace weft

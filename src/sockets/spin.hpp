// A short wait in user space, in place of a sleep. Each thread learns by itself when spinning does not pay.
#pragma once

#include <utility>

#include "sockets/clock.hpp"
#include "sockets/signals.hpp"

namespace weft::sockets {

// Whether this thread competes for its core. It then does not spin, open gates or upgrade, since TCP is the faster.
bool is_crowded();

class Spin {
 public:
  // A thread whose spins for input keep running out skips ever more of them.
  enum class For : std::uint8_t { input, output };

  Spin(For purpose, const Interruption& interruption) : purpose_(purpose), interruption_(interruption) {}
  Spin(const Spin&) = delete;
  Spin& operator=(const Spin&) = delete;
  ~Spin() {
    if (rounds_ != 0 && !over_) succeed();
  }

  // Waits for a moment. Returns false, from then on, once the time is up or a signal's handler has run.
  bool again();
  // True about once in a microsecond, when the caller may afford a system call.
  bool ticked() { return std::exchange(ticked_, false); }
  // Whether it has waited at all.
  bool was_tried() const { return start_ != Nanoseconds{}; }

 private:
  bool may_begin() const;
  bool keep_time();
  void succeed() const;

  For purpose_;
  const Interruption& interruption_;
  bool over_ = false;
  bool ticked_ = false;
  unsigned rounds_ = 0;
  Nanoseconds start_{};
  Nanoseconds last_tick_{};
};

}  // namespace weft::sockets

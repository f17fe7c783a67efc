#include "sockets/spin.hpp"

#include <sched.h>

#include <algorithm>

#include "sockets/options.hpp"
#include "sockets/process.hpp"

namespace weft::sockets {
namespace {

constexpr unsigned rounds_per_clock = 16;
constexpr unsigned most_skipped = 64;

struct Pace {
  unsigned failures = 0;  // spins for input that ran out, in a row
  unsigned skips = 0;     // so many of the next are skipped
  Nanoseconds crowded_until{};
  unsigned crowding = 0;  // how often that was set in close succession
};
constinit thread_local Pace pace;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// A yield gave the core to a thread that kept it. A sleeper would have been given it back when its bytes came, so the
// thread sleeps for a while instead: the longer, the sooner this happens again.
void note_crowding(Nanoseconds time, Nanoseconds away) {
  pace.crowding = time - pace.crowded_until < 30ms ? std::min(pace.crowding + 1, 5U) : 0;
  pace.crowded_until = time + std::min<Nanoseconds>(away * ((1U << (2 * pace.crowding)) - 1), 1s);
}

}  // namespace

bool Spin::may_begin() const {
  if (options.spin == 0ns || process::is_passive()) return false;
  if (pace.crowding != 0 && now() < pace.crowded_until) return false;
  if (purpose_ == For::output || pace.skips == 0) return true;
  --pace.skips;
  return false;
}

bool Spin::again() {
  if (over_) return false;
  over_ =
      (rounds_++ == 0 && !may_begin()) || interruption_.happened() || (rounds_ % rounds_per_clock == 0 && !keep_time());
  relax();
  return !over_;
}

bool Spin::keep_time() {
  const Nanoseconds time = now();
  if (!was_tried()) start_ = last_tick_ = time;
  if (time - start_ > options.spin) {
    // A single failure is usual: the peer's thread was interrupted.
    if (purpose_ == For::input) pace.skips = std::min((1U << std::min(pace.failures++, 8U)) / 4, most_skipped);
    return false;
  }
  if (time - last_tick_ < 1us) return true;
  // The peer may be waiting for this very core.
  sched_yield();
  last_tick_ = now();
  ticked_ = true;
  if (last_tick_ - time < std::max<Nanoseconds>(options.spin, 500us)) return true;
  note_crowding(last_tick_, last_tick_ - time);
  return false;
}

void Spin::succeed() const {
  if (purpose_ == For::input) pace.failures = 0;
}

}  // namespace weft::sockets

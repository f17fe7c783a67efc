#include "sockets/spin.hpp"

#include <sched.h>
#include <sys/sysinfo.h>

#include <algorithm>

#include "sockets/options.hpp"
#include "sockets/proc_file.hpp"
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

// A yield gave the core to a thread that kept it, as happens if only some of the cores are overloaded. A sleeper would
// have been given it back when its bytes came, so the thread sleeps for a while instead: the longer, the sooner this
// happens again.
void note_crowding(Nanoseconds time, Nanoseconds away) {
  pace.crowding = time - pace.crowded_until < 30ms ? std::min(pace.crowding + 1, 5U) : 0;
  pace.crowded_until = time + std::min<Nanoseconds>(away * ((1U << (2 * pace.crowding)) - 1), 1s);
}

// Whether clearly more threads want to run than the host has processors. Even a brief spin then does lasting harm: the
// scheduler moves the two ends apart, where each wake-up costs more.
bool host_is_overloaded() {
  static constinit std::atomic<Nanoseconds> looked_at{};
  static constinit std::atomic<bool> overloaded = false;
  static constinit std::atomic<unsigned long> processors = 0;
  constexpr auto relaxed = std::memory_order_relaxed;
  if (const Nanoseconds time = now(CLOCK_MONOTONIC_COARSE); time - looked_at.load(relaxed) >= 20ms) {
    const KeepErrno keep;
    looked_at.store(time, relaxed);
    if (processors == 0) processors = get_nprocs();
    const unsigned long runnable = numbers_in<7>("/proc/loadavg")[6];  // after three averages with decimals
    overloaded.store(runnable > processors + 1, relaxed);
  }
  return overloaded.load(relaxed);
}

}  // namespace

bool is_crowded() {
  if (options.upgrade_after == 0) return false;
  return host_is_overloaded() || (pace.crowding != 0 && now(CLOCK_MONOTONIC_COARSE) < pace.crowded_until);
}

bool Spin::may_begin() const {
  if (options.spin == 0ns || process::is_passive() || is_crowded()) return false;
  if (purpose_ == For::output || pace.skips == 0) return true;
  --pace.skips;
  return false;
}

bool Spin::again() {
  if (over_) return false;
  ++rounds_;
  over_ =
      (rounds_ == 1 && !may_begin()) || interruption_.happened() || (rounds_ % rounds_per_clock == 0 && !keep_time());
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

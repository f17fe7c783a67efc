// How one end of a ring sleeps without missing news from the other. This file owns the rules for the flag that the two
// share, and the timer that backs it up. It touches no ring and no socket. tests/models/shm.pml checks these rules, and
// must change with them.
//
// The peer stores its news (a record, or returned room) and then loads the flag. The sleeper stores the flag and then
// looks for news. If both fence in between, at least one sees the other. But a fence would slow every message, so the
// peer leaves it out while the flag is `awake`. Its news can then still be in its store buffer when the sleeper looks,
// and nobody would ring the doorbell. So a sleeper whose flag was `awake` looks again later: see RecheckTimer.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/mapping.hpp"
#include "base/reactor.hpp"

namespace weft::rings {

// The other process can write anything here. Any other value is treated like `drowsy`.
enum class SleepFlag : std::uint32_t {
  awake = 0,   // this end polls, and the peer does nothing
  drowsy = 1,  // this end has slept lately; the peer fences and then reads the flag again
  asleep = 2,  // the peer fences, makes the flag `drowsy` and rings the doorbell
};

// The sleeper's side. Each stores only if it must, since the peer keeps the flag's cache line.

// Returns whether the flag was `awake`. The caller then fences, and looks for news.
inline bool set_asleep(std::atomic<SleepFlag>& flag) {
  const SleepFlag before = flag.load(std::memory_order_relaxed);
  if (before != SleepFlag::asleep) flag.store(SleepFlag::asleep, std::memory_order_relaxed);
  return before == SleepFlag::awake;
}

// Leaves a flag that is `awake` as it is.
inline void set_drowsy(std::atomic<SleepFlag>& flag) {
  if (flag.load(std::memory_order_relaxed) != SleepFlag::asleep) return;
  flag.store(SleepFlag::drowsy, std::memory_order_relaxed);
}

inline void set_awake(std::atomic<SleepFlag>& flag) {
  if (flag.load(std::memory_order_relaxed) == SleepFlag::awake) return;
  flag.store(SleepFlag::awake, std::memory_order_relaxed);
}

// The peer's side, just after it has stored news.

inline bool may_be_asleep(const std::atomic<SleepFlag>& flag) {
  std::atomic_signal_fence(std::memory_order_seq_cst);  // the compiler must not load before the news is stored
  return flag.load(std::memory_order_relaxed) != SleepFlag::awake;
}

// Returns whether the caller must ring the doorbell, which is once for each sleep.
inline bool claim_wake_up(std::atomic<SleepFlag>& flag) {
  full_fence();
  SleepFlag asleep = SleepFlag::asleep;
  return flag.load(std::memory_order_relaxed) == asleep && flag.compare_exchange_strong(asleep, SleepFlag::drowsy);
}

// Wakes the worker now and then after a flag has left `awake`, to find news that rang no doorbell. Processors give no
// bound on how long a store may take, so it never stops by itself; but the delays grow, so its cost tends to zero.
//
// The callback need not look at anything. It counts as work, after which the worker polls, tries its blocked sends and
// arms again, and arming looks at every ring.
class RecheckTimer {
 public:
  explicit RecheckTimer(Reactor& reactor) : timer_(reactor, [this] { set(delay_ * growth); }) {}

  void restart() { set(first_delay); }
  void cancel() { timer_.set(never); }

 private:
  // Longer than the keeper's longest tick, so that setting the timer need not wake the keeper.
  static constexpr Duration first_delay = 30ms;
  static constexpr int growth = 4;

  void set(Duration delay) {
    delay_ = delay;
    timer_.set(after(delay));
  }

  Timer timer_;
  Duration delay_ = first_delay;
};

}  // namespace weft::rings

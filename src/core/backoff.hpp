// When a thread that finds nothing to do spins, yields its core, or sleeps. It touches only its own counts.
//
// Several threads may use one without a lock. Its fields are atomic only for that, and a lost update does no harm.
#pragma once

#include <algorithm>
#include <atomic>

#include "base/clock.hpp"

namespace weft::core {

class Backoff {
 public:
  struct Polled {
    bool done;
    bool worked;
  };

  // Something was sent or received.
  void reset() { empty_polls_.store(0, relaxed); }

  // Counts an empty poll of a caller that must not block. If it returns true, the caller calls consider_yielding().
  bool count_empty_poll() {
    const unsigned polls = empty_polls_.load(relaxed) + 1;
    empty_polls_.store(polls, relaxed);
    return polls >= half_patience_.load(relaxed);
  }
  // Yields the core if the caller does nothing but poll. It may call `poll`, which says whether it found anything.
  template <class Poll>
  void consider_yielding(Poll poll);

  // Calls `poll` until it is done, and returns true; or false at the deadline. It spins briefly, or for a few of
  // a slow link's round trips, and then calls `sleep` between polls.
  template <class Poll, class Sleep>
  bool wait(Poll poll, Sleep sleep, Time deadline, Duration round_trip);

 private:
  static constexpr auto relaxed = std::memory_order_relaxed;
  // About three times the cost of sleeping and being woken.
  static constexpr Duration spin_time = 100us;
  static constexpr int round_trips = 8;
  static constexpr Duration longest_spin = 2ms;
  static constexpr unsigned polls_per_clock = 64;

  bool spins(Duration per_round, Duration per_poll);
  bool yield();

  std::atomic<unsigned> empty_polls_ = 0;
  // Half the number of empty polls before a yield. It shrinks when a yield has run another thread, and else grows.
  std::atomic<unsigned> half_patience_ = 128;
  std::atomic<Time> timed_since_{};          // the middle of the present run of empty polls
  std::atomic<unsigned> crowded_waits_ = 0;  // the next so many waits do not yield, and sleep sooner
};

// The second half of a run of empty polls is timed, and then one poll alone. The difference is the caller's own work.
template <class Poll>
void Backoff::consider_yielding(Poll poll) {
  const unsigned half = half_patience_.load(relaxed);
  const unsigned polls = empty_polls_.load(relaxed);
  if (polls == half) timed_since_.store(Clock::now(), relaxed);
  if (polls < 2 * half) return;
  const Time start = Clock::now();
  if (poll()) return;
  if (!spins((start - timed_since_.load(relaxed)) / half, Clock::now() - start)) return;
  // The caller may be about to yield too, so what came while another process ran is looked for first.
  if (yield() && poll()) return;
  // The next run is timed from here, so that no work of the caller's can fall between two timed runs.
  empty_polls_.store(half_patience_.load(relaxed), relaxed);
  timed_since_.store(Clock::now(), relaxed);
}

template <class Poll, class Sleep>
bool Backoff::wait(Poll poll, Sleep sleep, Time deadline, Duration round_trip) {
  Time spin_until = never;
  for (unsigned polls = 1;; ++polls) {
    const Polled polled = poll();
    if (polled.done) return true;
    const unsigned crowded = crowded_waits_.load(relaxed);
    if (polled.worked) spin_until = never;
    const bool was_away = !polled.worked && crowded == 0 && count_empty_poll() &&
                          empty_polls_.load(relaxed) >= 2 * half_patience_.load(relaxed) && yield();
    const bool may_be_over = polls == 1 && deadline != never;
    if (!was_away && !may_be_over && polls % polls_per_clock != 0) continue;

    const Time now = Clock::now();
    if (now >= deadline) return false;
    if (spin_until == never) {
      spin_until =
          now + (crowded == 0 ? std::clamp(round_trips * round_trip, spin_time, longest_spin) : spin_time / 10);
    } else if (now >= spin_until) {
      if (crowded != 0) crowded_waits_.store(crowded - 1, relaxed);
      sleep();
    }
  }
}

}  // namespace weft::core

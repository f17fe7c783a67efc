// Implements Backoff.
#include "core/backoff.hpp"

#include <sched.h>

#include <algorithm>

namespace weft::core {
namespace {

constexpr unsigned least_half_patience = 2;
constexpr unsigned half_patience_at_work = 64;
constexpr unsigned most_half_patience = 2048;
// A caller that spends longer than this, and than two polls, between its polls has work of its own. MPI's progress
// loops take about a third of it.
constexpr Duration own_work = 600ns;
constexpr Duration switched = 3us;  // a yield that took longer ran somebody else
// A yield that took this long went to a process that computes. A sleeper gets the core back sooner from such a one,
// so the next few waits do not yield.
constexpr Duration hogged = 500us;
constexpr unsigned waits_without_yielding = 64;

}  // namespace

// `per_round` is the time from one poll to the next. A caller that works is judged over a longer run next time, so
// that a few polls in a row do not pass for spinning.
bool Backoff::spins(Duration per_round, Duration per_poll) {
  if (per_round - per_poll < std::max(own_work, 2 * per_poll)) return true;
  half_patience_.store(std::clamp(2 * half_patience_.load(relaxed), half_patience_at_work, most_half_patience),
                       relaxed);
  reset();
  return false;
}

// Returns whether somebody else took the core.
bool Backoff::yield() {
  const Time start = Clock::now();
  sched_yield();
  const Duration took = Clock::now() - start;
  const unsigned half = half_patience_.load(relaxed);
  half_patience_.store(std::clamp(took > switched ? half / 4 : half * 2, least_half_patience, most_half_patience),
                       relaxed);
  reset();
  if (took > hogged) crowded_waits_.store(waits_without_yielding, relaxed);
  return took > switched;
}

}  // namespace weft::core

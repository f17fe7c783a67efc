// Monotonic time, from libc alone.
#pragma once

#include <chrono>
#include <ctime>

namespace weft::sockets {

using namespace std::chrono_literals;
using Nanoseconds = std::chrono::nanoseconds;

// CLOCK_MONOTONIC_COARSE is a few times cheaper, and moves in steps of up to 10 ms.
inline Nanoseconds now(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + Nanoseconds(time.tv_nsec);
}

inline timespec to_timespec(Nanoseconds span) { return {span / 1s, (span % 1s).count()}; }

}  // namespace weft::sockets

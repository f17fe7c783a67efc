// Monotonic time.
#pragma once

#include <chrono>

#include "weft/values.hpp"

namespace weft {

using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
inline constexpr Time never = Time::max();

// Now plus `delay`, saturating at `never`.
inline Time after(Duration delay) {
  const Time now = Clock::now();
  return delay >= never - now ? never : now + delay;
}

}  // namespace weft

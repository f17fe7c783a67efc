// The fabric's clock and its seeded chance.
#pragma once

#include <chrono>
#include <cstdint>
#include <random>

namespace weft::test::adapter {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

struct Schedule {
  std::uint64_t below(std::uint64_t limit) { return random() % limit; }

  // Mostly now, often some microseconds later, and rarely half a millisecond.
  Time soon() {
    const std::uint64_t draw = below(64);
    return draw < 52 ? now : now + std::chrono::microseconds(below(draw < 63 ? 50 : 500));
  }

  std::mt19937_64 random;
  Time now{};
  std::uint64_t round = 0;  // each reads all commands, and then gives each queue pair a turn
};

}  // namespace weft::test::adapter

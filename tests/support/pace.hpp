// Sizes and times of tests. On a slow machine, such as an emulated one, set TEST_SLOWDOWN to a whole number: loads
// shrink and time limits grow by that factor.
#pragma once

#include <chrono>
#include <cstddef>

namespace weft::test {

using namespace std::literals;
using Clock = std::chrono::steady_clock;

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = kib * kib;

#ifdef WEFT_SANITIZED
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

// A count or size for this machine, at least 1. Sanitizers shrink it too.
std::size_t scaled(std::size_t full);
// Shrinks them further, for a slow link.
void shrink_loads_by(std::size_t factor);
// A time limit for this machine.
std::chrono::nanoseconds stretched(std::chrono::nanoseconds limit);
// The peer_timeout of tests that wait for it to pass.
inline std::chrono::nanoseconds short_timeout() { return stretched(500ms); }

// Ends the program if the current test is still running after stretched(limit). Each test starts with a minute.
void allow(std::chrono::seconds limit);

}  // namespace weft::test

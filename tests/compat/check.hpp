// What the two programs of this directory share: bytes that either end can predict, and a way to fail.
#pragma once

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <stdexcept>
#include <string>
#include <vector>

namespace compat {

using Buffer = std::vector<std::byte>;

// Bytes that differ with the seed and the size, and do not repeat.
inline Buffer pattern(std::uint64_t seed, std::size_t size) {
  Buffer bytes(size);
  std::uint64_t state = (seed << 32) + size;
  for (std::byte& byte : bytes) {
    state = (state * 6364136223846793005U) + 1442695040888963407U;
    byte = static_cast<std::byte>(state >> 56);
  }
  return bytes;
}

inline void expect(bool holds, const std::string& what, std::source_location at = std::source_location::current()) {
  if (!holds) throw std::runtime_error("line " + std::to_string(at.line()) + ": expected " + what);
}

}  // namespace compat

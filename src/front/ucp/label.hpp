// What the `data` word of an active message tells the receiving front end. docs/wire.md has the format.
#pragma once

#include <cstdint>
#include <optional>

namespace weft::ucp {

struct Label {
  static constexpr std::uint32_t reply = 1U << 0;       // its handler is given an endpoint
  static constexpr std::uint32_t rendezvous = 1U << 1;  // its handler is given a descriptor, however small it is
  static constexpr std::uint32_t stream = 1U << 2;      // it holds the next bytes of a stream
  static constexpr std::uint32_t fragment = 1U << 3;    // it is part of a long eager message
  static constexpr std::uint32_t first = 1U << 4;       // a fragment whose header is the size of the whole
  static constexpr std::uint32_t last = 1U << 5;        // a fragment whose header is the program's
  // The number of an endpoint that has the conversation to itself.
  static constexpr std::uint32_t sole = UINT32_MAX;

  static Label of(std::optional<std::uint64_t> word) {
    return {static_cast<std::uint32_t>(word.value_or(0)), static_cast<std::uint32_t>(word.value_or(0) >> 32)};
  }
  std::optional<std::uint64_t> word() const {
    if (flags == 0) return {};
    return (std::uint64_t{endpoint} << 32) | flags;
  }
  bool has(std::uint32_t flag) const { return (flags & flag) != 0; }

  std::uint32_t flags = 0;
  std::uint32_t endpoint = 0;  // its number at the receiver
};

}  // namespace weft::ucp

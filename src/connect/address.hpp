// How to reach a worker, and its forms as text and as bytes: plain values. docs/wire.md describes them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "base/socket.hpp"

namespace weft {

// Proves that its holder was given the worker's address. It is never sent, and never shown in a log or an error.
using Token = std::array<std::byte, 16>;

// Either a worker's whole address (`worker` is not 0) or a `host` and `port`, behind which any worker may listen.
struct Contact {
  // The length of the fixed form. It has room for five IPv4 candidates, or one IPv6 and two IPv4.
  static constexpr std::size_t fixed_size = 56;
  using Fixed = std::array<std::byte, fixed_size>;

  // These throw Error if their input is malformed.
  static Contact parse(std::string_view text);
  static Contact from_bytes(ConstSpan bytes);  // of either length
  static Contact at(const SocketAddress& endpoint);

  std::string str() const;
  Buffer bytes() const;          // a whole address only, as is the next
  Fixed fixed() const;           // with the first candidates that fit
  std::string describe() const;  // without the token

  std::uint64_t worker = 0;
  Token token{};
  std::uint16_t port = 0;
  std::vector<SocketAddress> candidates{};  // best first, each with `port`; for a host, only if that is numeric
  std::string host{};
};

// The same forms for a list of addresses alone.
void write_candidates(Writer& writer, std::span<const SocketAddress> candidates);
std::vector<SocketAddress> read_candidates(Reader& reader, std::uint16_t port);

// The name of the worker's Unix socket.
std::string unix_name(std::uint64_t worker);

}  // namespace weft

// The first message of a handshake, in which each end says who it is and what it can do. docs/wire.md has its bytes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/socket.hpp"
#include "protocol/frames.hpp"

namespace weft {

// The wire versions that this release speaks.
inline constexpr std::uint16_t oldest_wire_version = 1;
inline constexpr std::uint16_t newest_wire_version = 1;

// A later release may append fields; what a reader does not know, it ignores.
struct Hello {
  std::uint16_t oldest_version = oldest_wire_version;
  std::uint16_t newest_version = newest_wire_version;
  std::uint64_t worker = 0;
  std::string process;  // "pid 12 on host"
  bool encrypt = false;
  std::vector<std::string> links;
  bool listens_everywhere = false;
  std::uint16_t port = 0;  // this and the candidates are as bound, never as advertised
  std::vector<SocketAddress> candidates;
  Features features = 0;

  Buffer encode() const;
  // Throws Error if it is malformed, or if the two ends cannot work together.
  static Hello decode(ConstSpan bytes, const Hello& ours);
  std::string name() const;
  // The "host:port" texts that lead to its sender from the sender's own host. Elsewhere they are mere claims, since
  // many hosts have the same private addresses.
  std::vector<std::string> places_on_its_host() const;
};

}  // namespace weft

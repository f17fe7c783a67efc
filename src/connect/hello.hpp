// The first message of a handshake, in which each end says who it is and what it can do. docs/wire.md has its bytes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/socket.hpp"
#include "connect/address.hpp"
#include "protocol/frames.hpp"

namespace weft {

// The wire versions that this release speaks.
inline constexpr std::uint16_t oldest_wire_version = 1;
inline constexpr std::uint16_t newest_wire_version = 1;

// What a worker that names feature_rails or feature_failover adds to its hello.
struct Multipath {
  static constexpr std::uint8_t no_interface = 0xff;

  Token token{};  // opens its listener, but only to connections that join a session
  std::uint64_t replay_limit = 0;
  std::uint8_t rails = 1;
  // For each candidate, a number that it shares with the others of its interface; `no_interface` for a bridge.
  std::vector<std::uint8_t> interfaces{};
};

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
  Multipath multipath;

  Buffer encode() const;
  // Throws Error if it is malformed, or if the two ends cannot work together.
  static Hello decode(ConstSpan bytes, const Hello& ours);
  std::string name() const;
  // The "host:port" texts that lead to its sender from the sender's own host. Elsewhere they are mere claims, since
  // many hosts have the same private addresses.
  std::vector<std::string> places_on_its_host() const;
};

}  // namespace weft

// What a handshake that has succeeded hands to the connector, at either end.
#pragma once

#include "connect/address_pairs.hpp"
#include "connect/handshake.hpp"
#include "protocol/bond/record.hpp"

namespace weft {

struct NewRail {
  RailId id = 0;
  const LinkType* link = nullptr;
  SocketEnds ends{};
  std::unique_ptr<Channel> channel{};
  ControlSocket control{};
};

// What a session with a bond needs to know of its first handshake.
struct Bonding {
  Tls::Key key;
  SocketEnds first;
};

struct NewConnection {
  Hello theirs;
  const LinkType* link = nullptr;  // the one that was chosen
  NewRail rail{};                  // on that link, unless a connection that joins has overtaken the first
  std::optional<Bonding> bonding{};
  std::string history;
  SocketAddress remote;             // as in Profile
  std::vector<std::string> places;  // the "host:port" texts that certainly lead to the peer
  std::string rdma_failure{};       // why an RDMA link has failed on the way, though this host has a device
};

}  // namespace weft

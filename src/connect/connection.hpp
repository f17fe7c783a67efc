// What a handshake that has succeeded hands to the connector, at either end.
#pragma once

#include "connect/handshake.hpp"

namespace weft {

struct NewConnection {
  Hello theirs;
  const LinkType* link = nullptr;
  std::unique_ptr<Channel> channel;
  ControlSocket control;
  std::string history;
  SocketAddress remote;             // as in Profile
  std::vector<std::string> places;  // the "host:port" texts that certainly lead to the peer
};

}  // namespace weft

// The messages of a handshake by which a link is proposed and declined: plain values. docs/wire.md has their bytes.
#pragma once

#include <string>

#include "base/socket.hpp"

namespace weft {

struct Proposal {
  std::string link;
  Buffer offer;
  bool last_resort = false;  // no datagram link works, so `connection_limit` must not rule this one out
  Buffer ends;               // see socket_ends()

  Buffer encode() const;
  static Proposal decode(ConstSpan bytes);  // throws Error
};

// A handshake's socket as one end sees it. If both see the same, no NAT or proxy lies between them. It is empty for
// loopback, which every host has, and for a Unix socket.
Buffer socket_ends(const SocketAddress& dialler, const SocketAddress& listener);

struct Decline {
  enum class Kind : std::uint8_t {
    unusable = 0,
    refused = 1,       // the dialler is not admitted, on any link
    no_resources = 2,  // it may work later
    over_limit = 3,    // it is answered as a last resort
  };

  std::string reason;
  Kind kind = Kind::unusable;

  Buffer encode() const;
  static Decline decode(ConstSpan bytes);  // throws Error
};

}  // namespace weft

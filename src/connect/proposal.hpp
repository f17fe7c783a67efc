// The messages of a handshake by which a link is proposed and declined: plain values. docs/wire.md has their bytes.
#pragma once

#include <optional>
#include <string>

#include "base/socket.hpp"
#include "protocol/bond/record.hpp"

namespace weft {

// Makes a proposal one for a further rail of a session.
struct Join {
  RailId rail;
  Tls::Key proof;
};

// The secret that the two ends of a bond share, from the handshake of its first connection.
Tls::Key session_key(const Tls& first);
// Shows that one end of this very handshake has that key, so it is of no use in another.
Tls::Key join_proof(const Tls::Key& session_key, const Tls& handshake, bool of_dialler);

struct Proposal {
  std::string link;
  Buffer offer;
  bool last_resort = false;  // no datagram link works, so `connection_limit` must not rule this one out
  Buffer ends{};             // see socket_ends()
  bool bonded = false;       // the channel is to be the first rail of a bond
  std::optional<Join> join{};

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
    no_session = 4,    // there is none for it to join
    no_device = 5,     // so the dialler need not offer its other ports
  };

  std::string reason;
  Kind kind = Kind::unusable;

  Buffer encode() const;
  static Decline decode(ConstSpan bytes);  // throws Error
};

}  // namespace weft

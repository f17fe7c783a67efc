// Works out the distinct ways from this host's interfaces to a peer's. It asks the kernel for routes, and sends
// nothing.
#pragma once

#include "connect/hello.hpp"

namespace weft {

struct AddressPair {
  // What a refusal at `remote` says of the peer.
  enum class Trust : std::uint8_t {
    none,
    listens,  // it should be there, but a firewall may always have refused this end
    reached,  // this end has dialled it there, so it has gone
  };

  enum class Use : std::uint8_t {
    always,
    other_port,  // of a path that is listed already
    crossed,     // it joins two interfaces that other pairs have, and helps only if both of those have lost an end
  };

  SocketAddress local;
  SocketAddress remote;
  bool binds = true;  // to `local`; if not, the kernel chooses, as it did for the first connection
  Trust trust = Trust::none;
  Use use = Use::always;
};

// The ends of a handshake's socket, as this end sees them. Both are AF_UNSPEC for a Unix socket.
struct SocketEnds {
  bool dialled = false;
  SocketAddress local;
  SocketAddress remote;
};

// That of the first connection comes first, if it can be dialled. No two of the others join the same two interfaces,
// and those that share fewer ends with earlier ones come first. `own` is where this worker listens.
std::vector<AddressPair> pair_addresses(const SocketEnds& first, const Hello& ours, const Hello& theirs,
                                        std::span<const Interface> own);

// As in PathStatus.
std::string path_name(const SocketAddress& local, const SocketAddress& remote);

}  // namespace weft

// Gives each connection that a server hears of a client address of its own, since servers tell their clients apart by
// it. Many connections can share one socket, or have none, so most get a port that is only a name.
// Members need the worker's lock.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "base/socket.hpp"

namespace weft::ucp {

class ClientAddresses {
 public:
  // The address is taken for as long as this lives. Any thread may let go of it.
  using Lease = std::shared_ptr<const SocketAddress>;

  // `wanted` itself if it is free and has a port. Otherwise ports take turns, so that none comes back soon.
  Lease take(SocketAddress wanted);

 private:
  std::unordered_map<std::string, Lease::weak_type> leases_;
  std::size_t sweep_at_ = 0;
  unsigned turn_ = 0;
};

}  // namespace weft::ucp

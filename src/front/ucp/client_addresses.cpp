// Implements ClientAddresses.
#include "front/ucp/client_addresses.hpp"

namespace weft::ucp {

ClientAddresses::Lease ClientAddresses::take(SocketAddress wanted) {
  constexpr unsigned first_port = 1024;
  constexpr unsigned ports = 65536 - first_port;
  if (leases_.size() >= sweep_at_) {
    std::erase_if(leases_, [](const auto& each) { return each.second.expired(); });
    sweep_at_ = 2 * leases_.size() + 16;
  }
  for (unsigned tried = 0; tried < ports && (wanted.port() == 0 || !leases_[wanted.str()].expired()); ++tried) {
    turn_ = (turn_ + 1) % ports;
    wanted = wanted.with_port(static_cast<std::uint16_t>(first_port + turn_));
  }
  Lease lease = std::make_shared<const SocketAddress>(wanted);
  leases_[wanted.str()] = lease;
  return lease;
}

}  // namespace weft::ucp

// Takes an RC queue pair through its states. Both functions throw Error.
#pragma once

#include "rdma/port.hpp"

namespace weft::rdma {

struct RcParameters {
  ibv_ah_attr path;
  Mtu mtu;
  std::uint32_t peer_qpn;
  std::uint32_t peer_psn = 0;
  std::uint32_t psn = 0;
  std::uint8_t reads = 0;  // RDMA reads and atomics in flight, each way
  std::uint8_t timeout_code = 0;
  std::uint8_t retries = 0;
};

// From RESET to INIT, in which it takes receives.
void initialise_rc(ibv_qp* pair, const Port& port, unsigned remote_access);
// On to RTS.
void connect_rc(ibv_qp* pair, const RcParameters& parameters);

}  // namespace weft::rdma

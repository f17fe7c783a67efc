// Asks an mlx5 adapter which service levels its subnet routes adaptively. Verbs has no call for that.
#pragma once

#include "rdma/verbs.hpp"

namespace weft::rdma {

// One bit for each service level. 0 if there are none, or the device, its driver or this build cannot tell.
std::uint16_t adaptive_service_levels(ibv_device* device, std::uint8_t port);

}  // namespace weft::rdma

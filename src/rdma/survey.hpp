// Finds this host's RDMA devices and describes their ports.
#pragma once

#include <string>
#include <vector>

#include "rdma/plan.hpp"
#include "rdma/verbs.hpp"

namespace weft::rdma {

// Throws Error that says why there are none.
std::vector<std::string> device_names();

// These throw Error.
Owned<ibv_context> open_device(const std::string& name);
ibv_device_attr_ex query_device(ibv_context* context);
std::vector<PortInfo> query_ports(ibv_context* context);

}  // namespace weft::rdma

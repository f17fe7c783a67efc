// Divides UCX_NET_DEVICES, which names both kinds, into network interfaces and RDMA ports.
#pragma once

#include <string>
#include <vector>

#include "base/selection.hpp"
#include "front/ucp/settings/variables.hpp"

namespace weft::ucp {

struct NetDevices {
  static NetDevices of_this_host();

  // Those that `list` leaves. As in UCX, a name that is of neither kind earns a warning.
  NetDevices left_by(const AllowList& list, const std::string& variable) const;

  std::vector<Selection::Item> interfaces;
  std::vector<Selection::Item> ports;
};

// For the settings `interfaces` and `rdma_devices`: "eth0,eth1".
std::string device_list(const std::vector<Selection::Item>& devices);

}  // namespace weft::ucp

// The settings that decide how a port is used, read into plain values. base/setting_table.cpp describes each.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/settings.hpp"
#include "rdma/address.hpp"

namespace weft::rdma {

// Which RoCE v2 peers count as reachable.
enum class RoceReach : std::uint8_t { route, local_subnet, all };

// A prefix length that stands for every bit of the address.
inline constexpr unsigned whole_address = 255;

// An empty field means "auto".
struct Config {
  struct Subnet {
    Gid address;
    unsigned bits;
    bool allowed;
  };

  explicit Config(const Settings& settings);  // throws Error for a malformed list or conflicting settings

  bool allows(const Gid& gid) const;

  bool is_global;
  bool flid_route;
  unsigned relaxed_ordering;  // an access flag, or 0
  std::optional<std::uint8_t> service_level;
  std::optional<std::uint8_t> reverse_service_level;
  std::optional<std::uint8_t> traffic_class;
  std::uint8_t hop_limit;
  std::optional<unsigned> paths;
  unsigned roce_path_factor;
  std::vector<std::uint8_t> lid_path_bits;
  std::optional<std::uint16_t> partition;
  std::optional<Mtu> mtu;
  std::optional<std::uint8_t> gid_index;
  RoceReach roce_reach;
  std::optional<unsigned> prefix_length;
  std::vector<Subnet> subnets;
};

}  // namespace weft::rdma

// Decides how a port will be used, as a pure function of its attributes and the settings. No verbs calls.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "rdma/address.hpp"
#include "rdma/config.hpp"

namespace weft::rdma {

// RoCE v2 takes its UDP source ports from here up.
inline constexpr unsigned first_source_port = 0xc000;

// The most GIDs of one port that are offered to a peer, and the most paths to one peer.
inline constexpr std::size_t max_sources = 8;
inline constexpr unsigned max_paths = 16;

inline constexpr std::uint32_t mellanox = 0x02c9;

// What a link needs of a port.
enum class Service : std::uint8_t { connections, datagrams };

struct GidEntry {
  std::uint8_t index = 0;
  Gid gid{};
  RoceVersion version = RoceVersion::v1;  // this and the following fields are for RoCE only
  unsigned netdev = 0;                    // the interface's index
  unsigned prefix_length = 0;             // of this address on that interface; 0 if unknown
  bool assigned = true;                   // to an interface here; a container also sees other containers' GIDs
};

// What verbs and sysfs say of a port.
struct PortInfo {
  // The values are those of ibv_port_attr::link_layer.
  enum class Layer : std::uint8_t { unspecified = 0, infiniband = 1, ethernet = 2 };

  enum class Transport : std::uint8_t {
    infiniband,  // RoCE too
    iwarp,
    usnic,
    unspecified,  // such as EFA
  };

  std::string device{};
  std::uint8_t number = 1;
  bool active = true;
  Layer layer = Layer::infiniband;
  std::uint16_t lid = 0;
  std::uint8_t lmc = 0;
  Mtu mtu = Mtu::b4096;
  std::uint8_t speed = 0;  // ibv_port_attr::active_speed
  std::uint8_t width = 0;  // ibv_port_attr::active_width
  bool grh_required = false;
  std::uint32_t max_message = 1U << 30;
  std::uint32_t vendor = 0;
  std::uint32_t part = 0;
  unsigned lag_ports = 1;
  std::optional<std::uint8_t> traffic_class{};  // set for the whole port by its administrator
  std::vector<std::uint16_t> pkeys{};           // by index; 0 where there is none
  std::vector<GidEntry> gids{};
  Transport transport = Transport::infiniband;
  bool near = true;                   // the caller may run on a CPU of the device's NUMA node
  std::uint16_t adaptive_levels = 0;  // a bit for each service level that is routed adaptively

  std::string name() const;  // "mlx5_0:1"
  bool roce() const { return layer == Layer::ethernet; }
  double gigabits() const;
  std::pair<double, bool> rank() const { return {-gigabits(), !near}; }  // lower is better
};

// One address from which a port can send.
struct Source {
  DeviceAddress address;
  GidEntry entry;
  std::uint8_t traffic_class;
};

struct PortPlan {
  std::uint8_t number;
  std::uint16_t pkey_index;
  Mtu mtu;
  std::uint8_t service_level;
  std::vector<std::uint8_t> path_bits;
  unsigned paths;
  std::vector<Source> sources;  // best first, and never empty
};

// Throws Error that says why the port is of no use.
PortPlan plan_port(const PortInfo& port, const Config& config, Service service = Service::connections);

// The ports that `wanted` names ("mlx5_0" or "mlx5_0:1"), in its order; if it is empty, all, by their rank. A name
// that fits none throws Error.
std::vector<PortInfo> select_ports(std::vector<PortInfo> ports, std::span<const std::string> wanted);

}  // namespace weft::rdma

// Decides whether one port can reach another, and by which path. Pure functions, apart from the RouteCheck.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rdma/plan.hpp"

namespace weft::rdma {

enum class Scope : std::uint8_t {
  network,
  device,  // the peer must be on this very port
};

// Whether an interface, given by its index, has a route to an IP address.
using RouteCheck = std::function<bool(unsigned netdev, const Gid& to)>;
bool kernel_has_route(unsigned netdev, const Gid& to);

// Why `from` cannot reach `to`; empty if it can.
std::string why_unreachable(const Source& from, const DeviceAddress& to, const Config& config,
                            const RouteCheck& has_route, Scope scope = Scope::network);

struct Route {
  Source from;
  DeviceAddress to;

  Mtu mtu() const { return min_mtu(from.address.mtu, to.mtu); }
  // Link-local addresses work only within one network segment, and the routing table cannot tell whether two share one.
  int link_local_ends() const;
  // Lower is better: routable addresses before link-local ones, then a shared subnet before a router.
  int cost() const;
  std::string str() const;
};

// The cheapest pair that works; among equals, the first. Throws Error that gives the reason for each pair.
Route choose_route(std::span<const Source> from, std::span<const DeviceAddress> to, const Config& config,
                   const RouteCheck& has_route = kernel_has_route);

std::vector<DeviceAddress> addresses_of(std::span<const Source> sources);
// A port's addresses as one record. Reading throws Error.
void pack_addresses(std::span<const DeviceAddress> addresses, Writer& out);
std::vector<DeviceAddress> unpack_addresses(Reader& in);

// The fields of an address handle.
struct PathAttributes {
  struct Header {
    Gid to;
    std::uint8_t gid_index;
    std::uint8_t hop_limit;
    std::uint32_t flow_label;
    auto operator<=>(const Header&) const = default;
  };

  std::uint8_t port;
  std::uint8_t service_level;
  std::uint8_t traffic_class;
  std::uint16_t lid;              // InfiniBand only
  std::uint16_t udp_source_port;  // RoCE only; otherwise 0
  std::uint8_t source_path_bits;
  std::optional<Header> global;
  auto operator<=>(const PathAttributes&) const = default;
};

// Path number `index` of a route. `answering` is true at the end that was dialled. Throws Error.
PathAttributes path_attributes(const PortPlan& plan, const Route& route, const Config& config, unsigned index,
                               bool passive = false);

}  // namespace weft::rdma

// Implements reach.hpp, except for kernel_has_route(), which is in route.cpp.
#include "rdma/reach.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace weft::rdma {
namespace {

bool flid_routes(const Gid& from, const Gid& to, const Config& config) {
  return config.flid_route && from.flid() != 0 && to.flid() != 0;
}

std::string why_roce_unreachable(const Source& from, const DeviceAddress& to, const Config& config,
                                 const RouteCheck& has_route) {
  const Gid& gid = from.entry.gid;
  if (to.roce == RoceVersion::any || config.roce_reach == RoceReach::all) return "";
  if (to.roce != from.address.roce) return "the RoCE versions differ";
  if (to.roce == RoceVersion::v1) return "";
  if (gid.ipv4() != to.gid.ipv4()) return "the IP families differ";
  if (config.roce_reach == RoceReach::local_subnet) {
    const bool same_subnet = gid.shares_subnet(to.gid, config.prefix_length.value_or(from.entry.prefix_length));
    return same_subnet ? "" : "the IP subnets differ";
  }
  return has_route(from.entry.netdev, to.gid) ? "" : "the port's network interface has no route there";
}

bool same_port(const Source& from, const DeviceAddress& to) {
  if (to.roce) return from.entry.gid == to.gid;
  return from.address.lid == to.lid && (!to.whole_gid || from.entry.gid.interface_id() == to.gid.interface_id());
}

}  // namespace

std::string why_unreachable(const Source& from, const DeviceAddress& to, const Config& config,
                            const RouteCheck& has_route, Scope scope) {
  const DeviceAddress& own = from.address;
  if (((own.pkey ^ to.pkey) & ~full_member) != 0) {
    return fmt::format("the pkeys {:#06x} and {:#06x} are of different partitions", own.pkey, to.pkey);
  }
  if (((own.pkey | to.pkey) & full_member) == 0) return "both are limited members of their partition";
  if (own.roce.has_value() != to.roce.has_value()) return "one is InfiniBand and the other RoCE";
  if (own.roce) {
    if (std::string why = why_roce_unreachable(from, to, config, has_route); !why.empty()) return why;
  } else if (own.gid.prefix() != to.gid.prefix() && !flid_routes(own.gid, to.gid, config)) {
    return "the subnet prefixes differ, and no FLID routes between them";
  }
  return scope == Scope::device && !same_port(from, to) ? "it is another port" : "";
}

int Route::link_local_ends() const { return to.roce ? int{from.entry.gid.link_local()} + int{to.gid.link_local()} : 0; }

int Route::cost() const {
  const Gid& own = from.entry.gid;
  const bool same_subnet =
      to.roce ? own.shares_subnet(to.gid, from.entry.prefix_length) : own.prefix() == to.gid.prefix();
  return 2 * link_local_ends() + (same_subnet ? 0 : 1);
}

std::string Route::str() const { return fmt::format("{} to {}", from.address.str(), to.str()); }

Route choose_route(std::span<const Source> from, std::span<const DeviceAddress> to, const Config& config,
                   const RouteCheck& has_route) {
  std::optional<Route> best;
  std::vector<std::string> reasons;
  for (const Source& source : from) {
    for (const DeviceAddress& address : to) {
      const Route route{source, address};
      if (best && best->cost() <= route.cost()) continue;
      std::string why = why_unreachable(source, address, config, has_route);
      if (why.empty() && route.link_local_ends() == 1 && address.roce == RoceVersion::v2) why = "one is link-local";
      if (why.empty()) {
        best = route;
      } else {
        reasons.push_back(fmt::format("{} to {}: {}", source.entry.gid.str(), address.gid.str(), why));
      }
    }
  }
  if (!best) fail(Errc::unreachable, "no path to the peer's port ({})", fmt::to_string(fmt::join(reasons, "; ")));
  return *best;
}

std::vector<DeviceAddress> addresses_of(std::span<const Source> sources) {
  std::vector<DeviceAddress> addresses(sources.size());
  std::ranges::transform(sources, addresses.begin(), &Source::address);
  return addresses;
}

void pack_addresses(std::span<const DeviceAddress> addresses, Writer& out) {
  out.put(static_cast<std::uint8_t>(addresses.size()));
  for (const DeviceAddress& address : addresses) address.pack(out);
}

std::vector<DeviceAddress> unpack_addresses(Reader& in) {
  std::vector<DeviceAddress> addresses(in.get<std::uint8_t>());
  if (addresses.empty() || addresses.size() > max_sources) {
    fail(Errc::invalid_argument, "a port with {} addresses", addresses.size());
  }
  for (DeviceAddress& address : addresses) address = DeviceAddress::unpack(in);
  return addresses;
}

PathAttributes path_attributes(const PortPlan& plan, const Route& route, const Config& config, unsigned index,
                               bool passive) {
  const DeviceAddress& own = route.from.address;
  const DeviceAddress& to = route.to;
  PathAttributes path{
      .port = plan.number,
      .service_level = passive ? config.reverse_service_level.value_or(plan.service_level) : plan.service_level,
      .traffic_class = route.from.traffic_class};
  std::uint32_t flow_label = 0;
  if (own.roce) {
    // Some drivers use the given source port, and others derive it from the flow label. Both differ between paths, so
    // that ECMP spreads them.
    const unsigned step = config.roce_path_factor * index;
    path.udp_source_port = static_cast<std::uint16_t>(first_source_port | step);
    flow_label = ~step & 0xfffff;  // it has 20 bits
  } else {
    const bool routed = flid_routes(own.gid, to.gid, config) && own.gid.subnet_number() != to.gid.subnet_number();
    path.source_path_bits = plan.path_bits[index % plan.path_bits.size()];
    path.lid = (routed ? to.gid.flid() : to.lid) | path.source_path_bits;
  }
  if (to.whole_gid && (own.whole_gid || own.gid.prefix() != to.gid.prefix())) {
    if (to.gid.interface_id() == 0) fail(Errc::invalid_argument, "the peer's GID {} is not valid", to.gid.str());
    path.global = {to.gid, to.gid_index.value_or(route.from.entry.index), config.hop_limit, flow_label};
  }
  return path;
}

}  // namespace weft::rdma

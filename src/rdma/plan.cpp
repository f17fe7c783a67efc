// Implements plan.hpp: chooses a port's pkey, MTU, GIDs and number of paths.
#include "rdma/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "base/selection.hpp"

namespace weft::rdma {
namespace {

constexpr std::uint8_t ndr_speed = 128;
constexpr std::uint8_t roce_v2_class = 106;  // DSCP 26, and capable of ECN

struct Pkey {
  std::uint16_t index;
  std::uint16_t value;
};

void check_transport(const PortInfo& port, Service service) {
  using enum PortInfo::Transport;
  if (port.transport == iwarp) {
    fail(Errc::unsupported,
         "it is iWARP, which has no datagrams and connects only through rdma_cm; Weft cannot use it, and takes tcp");
  }
  if (port.transport == usnic) fail(Errc::unsupported, "it is usNIC, which Weft cannot use");
  if (port.transport == unspecified && service == Service::connections) {
    fail(Errc::unsupported, "it is neither InfiniBand nor RoCE, so it has no rc; on EFA, WEFT_LINKS=shm,ud uses it");
  }
}

Pkey choose_pkey(const PortInfo& port, const Config& config) {
  if (port.roce()) return {0, default_pkey};
  std::optional<Pkey> limited;
  for (std::size_t index = 0; index < port.pkeys.size(); ++index) {
    const Pkey pkey{static_cast<std::uint16_t>(index), port.pkeys[index]};
    const int partition = pkey.value & ~full_member;
    if (partition == 0 || partition != config.partition.value_or(partition)) continue;
    if ((pkey.value & full_member) != 0) return pkey;
    if (!limited) limited = pkey;
  }
  if (limited) return *limited;
  if (config.partition) fail(Errc::unreachable, "it is not in partition {:#x} (WEFT_IB_PKEY)", *config.partition);
  fail(Errc::unreachable, "its pkey table is empty; the subnet manager must put it in a partition");
}

Mtu choose_mtu(const PortInfo& port, const Config& config) {
  if (config.mtu && bytes_in(*config.mtu) > bytes_in(port.mtu)) {
    fail(Errc::invalid_argument, "WEFT_IB_PATH_MTU is above its active MTU of {}", bytes_in(port.mtu));
  }
  // ConnectX-3 is faster at an MTU of 2048 than at 4096.
  constexpr std::array<std::uint32_t, 4> connectx3_parts{4099, 4100, 4103, 4104};
  const bool connectx3 = port.vendor == mellanox && std::ranges::count(connectx3_parts, port.part) != 0;
  return config.mtu.value_or(connectx3 ? min_mtu(port.mtu, Mtu::b2048) : port.mtu);
}

std::vector<GidEntry> choose_gids(const PortInfo& port, const Config& config) {
  std::vector<GidEntry> valid = port.gids;
  std::erase_if(valid, [](const GidEntry& entry) { return entry.gid.interface_id() == 0; });
  const auto only = [&](std::uint8_t index) {
    const auto found = std::ranges::find(valid, index, &GidEntry::index);
    if (found == valid.end()) fail(Errc::unreachable, "it has no GID at index {}", index);
    return std::vector{*found};
  };
  if (config.gid_index) return only(*config.gid_index);
  if (!port.roce()) {
    // Entry 1 is the routable GID if its interface id starts with 00:14:05.
    const bool routed = config.flid_route && std::ranges::any_of(valid, [](const GidEntry& entry) {
                          return entry.index == 1 && entry.gid.flid() != 0 && entry.gid.interface_id() >> 40 == 0x1405;
                        });
    return only(routed ? 1 : 0);
  }
  std::ranges::sort(valid, {}, [](const GidEntry& entry) {
    return std::tuple(entry.version != RoceVersion::v2, !entry.gid.ipv4(), entry.gid.link_local(), entry.index);
  });
  std::vector<GidEntry> chosen;
  for (const GidEntry& entry : valid) {
    const bool works = entry.assigned || entry.version == RoceVersion::v1;
    if (works && chosen.size() < max_sources && config.allows(entry.gid)) chosen.push_back(entry);
  }
  if (!chosen.empty()) return chosen;
  if (!config.subnets.empty()) fail(Errc::unreachable, "none of its GIDs is allowed by WEFT_IB_ROCE_SUBNETS");
  return only(0);
}

Source source_for(const PortInfo& port, const Config& config, const GidEntry& entry, Mtu mtu, std::uint16_t pkey) {
  const Gid& gid = entry.gid;
  if (port.roce()) {
    if (gid.ipv4() && config.prefix_length > 32 && config.prefix_length != whole_address) {
      fail(Errc::invalid_argument, "WEFT_IB_ROCE_SUBNET_PREFIX_LEN is above 32, and {} is IPv4", gid.str());
    }
    const std::uint8_t usual = entry.version == RoceVersion::v2 ? port.traffic_class.value_or(roce_v2_class) : 0;
    return {{.roce = entry.version, .gid = gid, .whole_gid = true, .mtu = mtu, .pkey = pkey},
            entry,
            config.traffic_class.value_or(usual)};
  }
  const bool global = config.is_global || port.grh_required || !(gid.link_local() || gid.site_local()) ||
                      (port.lid == 0 && port.layer == PortInfo::Layer::unspecified);
  return {{.lid = port.lid, .gid = global ? gid : Gid(gid.prefix(), 0), .whole_gid = global, .mtu = mtu, .pkey = pkey},
          entry,
          config.traffic_class.value_or(0)};
}

}  // namespace

std::string PortInfo::name() const { return fmt::format("{}:{}", device, number); }

double PortInfo::gigabits() const {
  // Each field has one bit set; these are indexed by its position.
  constexpr double lane_rates[] = {2.5, 5, 10, 10, 14, 25, 50, 100, 0};
  constexpr double lanes[] = {1, 4, 8, 12, 2, 0, 0, 0, 0};
  return lane_rates[std::countr_zero(speed)] * lanes[std::countr_zero(width)];
}

PortPlan plan_port(const PortInfo& port, const Config& config, Service service) {
  check_transport(port, service);
  if (!port.active) {
    fail(Errc::unreachable, "it is not active; check the cable, and {}",
         port.roce() ? "that its network interface is up" : "that a subnet manager runs");
  }
  const Pkey pkey = choose_pkey(port, config);
  PortPlan plan{.number = port.number, .pkey_index = pkey.index, .mtu = choose_mtu(port, config)};
  plan.service_level =
      config.service_level.value_or(port.adaptive_levels != 0 ? std::countr_zero(port.adaptive_levels) : 0);
  for (const GidEntry& entry : choose_gids(port, config)) {
    plan.sources.push_back(source_for(port, config, entry, plan.mtu, pkey.value));
  }
  plan.path_bits = config.lid_path_bits;
  std::erase_if(plan.path_bits, [&](std::uint8_t bits) { return bits >> port.lmc != 0; });
  if (!port.roce() && plan.path_bits.empty()) {
    fail(Errc::invalid_argument, "no value of WEFT_IB_LID_PATH_BITS fits its LMC of {}", port.lmc);
  }
  const unsigned natural = port.roce() ? port.lag_ports : static_cast<unsigned>(plan.path_bits.size());
  // One queue pair does not fill an NDR link.
  plan.paths = config.paths.value_or(std::clamp(natural, port.speed >= ndr_speed ? 2U : 1U, max_paths));
  if (port.roce() && config.roce_path_factor * (plan.paths - 1) > UINT16_MAX - first_source_port) {
    fail(Errc::invalid_argument, "WEFT_IB_ROCE_PATH_FACTOR is too large for {} paths", plan.paths);
  }
  return plan;
}

std::vector<PortInfo> select_ports(std::vector<PortInfo> ports, std::span<const std::string> wanted) {
  std::ranges::sort(ports, {}, [](const PortInfo& port) { return std::pair(port.rank(), port.name()); });
  if (wanted.empty()) return ports;
  std::vector<Selection::Item> items;
  std::vector<std::string> known;
  std::ranges::transform(ports, std::back_inserter(known), &PortInfo::name);
  items.reserve(known.size());
  for (const std::string& name : known) items.push_back({name});
  const Selection selection("WEFT_RDMA_DEVICES", wanted);
  if (const std::optional<std::string> name = selection.missing(items)) {
    fail(Errc::invalid_argument, "WEFT_RDMA_DEVICES: there is no \"{}\"; the ports are {}{}", printable(*name),
         fmt::to_string(fmt::join(known, ", ")),
         suggestion(name->find(':') == std::string::npos ? *name + ":1" : *name, known));
  }
  std::vector<PortInfo> selected;
  for (const std::size_t index : selection.pick(items)) selected.push_back(ports[index]);
  if (selected.empty()) {
    fail(Errc::invalid_argument, "WEFT_RDMA_DEVICES: \"{}\" leaves no port; the ports are {}",
         printable(fmt::to_string(fmt::join(wanted, ","))), fmt::to_string(fmt::join(known, ", ")));
  }
  return selected;
}

}  // namespace weft::rdma

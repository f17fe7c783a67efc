// Implements survey.hpp. It only reads: from verbs, sysfs and the list of network interfaces.
#include "rdma/survey.hpp"

#include <endian.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/socket.hpp"

namespace weft::rdma {
namespace {

class DeviceList {
 public:
  DeviceList() : list_(ibv_get_device_list(&count_), ibv_free_device_list) {
    if (list_) return;
    if (errno == ENOSYS) fail(Errc::unsupported, "no RDMA device: the kernel has no verbs support loaded (ib_uverbs)");
    fail_verbs("listing RDMA devices", errno);
  }
  std::span<ibv_device*> devices() const { return {list_.get(), static_cast<std::size_t>(count_)}; }

 private:
  int count_ = 0;
  std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list_;
};

// The number in a sysfs file, after `label` if one is given.
std::optional<unsigned> read_number(const std::string& path, std::string_view label = "") {
  std::ifstream file(path);
  std::string found(label.size(), ' ');
  unsigned number = 0;
  file.read(found.data(), std::ssize(found)) >> number;
  return file && found == label ? std::optional(number) : std::nullopt;
}

void match_interfaces(std::vector<GidEntry>& gids) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (GidEntry& entry : gids) entry.assigned = false;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_netmask == nullptr) continue;
    const SocketAddress address(each->ifa_addr);
    const SocketAddress mask(each->ifa_netmask);
    if (address.family() == AF_UNSPEC) continue;
    unsigned bits = 0;
    for (const std::byte part : mask.ip()) bits += std::popcount(static_cast<unsigned>(part));
    for (GidEntry& entry : gids) {
      if (entry.gid != Gid(address.ip())) continue;
      entry.prefix_length = bits;
      entry.assigned = true;
    }
  }
}

std::vector<GidEntry> query_gids(ibv_context* context, const PortInfo& port, int table_size) {
  std::vector<GidEntry> gids;
  // Only the first two entries matter on InfiniBand, and an address handle has 8 bits for the index.
  for (int index = 0; index < std::min(table_size, port.roce() ? 255 : 2); ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, port.number, index, &entry, 0) != 0) continue;
    gids.push_back({.index = static_cast<std::uint8_t>(index),
                    .gid = Gid(bytes_of(entry.gid)),
                    .version = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? RoceVersion::v2 : RoceVersion::v1,
                    .netdev = entry.ndev_ifindex});
  }
  return gids;
}

PortInfo::Transport transport_of(const ibv_device& device) {
  switch (device.transport_type) {
    case IBV_TRANSPORT_IB: return PortInfo::Transport::infiniband;
    case IBV_TRANSPORT_IWARP: return PortInfo::Transport::iwarp;
    case IBV_TRANSPORT_USNIC:
    case IBV_TRANSPORT_USNIC_UDP: return PortInfo::Transport::usnic;
    default: return PortInfo::Transport::unspecified;
  }
}

// True too if that is not known. The file holds ranges, as in "0-15,32-47".
bool is_near(const ibv_device& device) {
  std::ifstream list(fmt::format("{}/device/local_cpulist", +device.ibdev_path));
  std::array<cpu_set_t, 8> allowed{};
  if (sched_getaffinity(0, sizeof allowed, allowed.data()) != 0) return true;
  bool any = false;
  for (unsigned cpu = 0; list >> cpu; list.ignore()) {
    unsigned last = cpu;
    if (list.peek() == '-') list.ignore() >> last;
    for (any = true; cpu <= last && cpu < 8 * sizeof allowed; ++cpu) {
      if (CPU_ISSET_S(cpu, sizeof allowed, allowed.data())) return true;
    }
  }
  return !any;
}

void query_ethernet(PortInfo& port) {
  match_interfaces(port.gids);
  port.traffic_class = read_number(
      fmt::format("/sys/class/infiniband/{}/tc/{}/traffic_class", port.device, port.number), "Global tclass=");
  std::array<char, IF_NAMESIZE> netdev{};
  if (port.gids.empty() || if_indextoname(port.gids[0].netdev, netdev.data()) == nullptr) return;
  port.lag_ports = read_number(fmt::format("/sys/class/net/{}/bonding/ad_num_ports", netdev.data())).value_or(1);
}

}  // namespace

std::vector<std::string> device_names() {
  const DeviceList list;
  std::vector<std::string> names;
  std::ranges::transform(list.devices(), std::back_inserter(names), ibv_get_device_name);
  if (names.empty()) {
    fail(
        Errc::unsupported, "no RDMA device was found; if `rdma link` shows one, {}",
        access("/dev/infiniband", F_OK) == 0 ? "install its driver (ibverbs-providers)" : "/dev/infiniband is missing");
  }
  std::ranges::sort(names);
  return names;
}

Owned<ibv_context> open_device(const std::string& name) {
  const DeviceList list;
  for (ibv_device* device : list.devices()) {
    if (name != ibv_get_device_name(device)) continue;
    if (ibv_context* const context = ibv_open_device(device)) return Owned<ibv_context>(context);
    const int number = errno;
    const std::string node = fmt::format("/dev/infiniband/{}", +device->dev_name);
    if (access(node.c_str(), R_OK | W_OK) != 0) {
      fail(Errc::access_denied, "{}: {}; this user must be able to read and write it", node, errno_text(errno));
    }
    fail_verbs("ibv_open_device", number);
  }
  fail(Errc::unreachable, "the device has gone");
}

ibv_device_attr_ex query_device(ibv_context* context) {
  ibv_device_attr_ex attributes{};
  check("ibv_query_device_ex", ibv_query_device_ex(context, nullptr, &attributes));
  return attributes;
}

std::vector<PortInfo> query_ports(ibv_context* context) {
  const ibv_device_attr device = query_device(context).orig_attr;
  std::vector<PortInfo> ports;
  for (unsigned number = 1; number <= device.phys_port_cnt; ++number) {
    ibv_port_attr attributes{};
    check("ibv_query_port", ibv_query_port(context, static_cast<std::uint8_t>(number), &attributes));
    PortInfo port{.device = ibv_get_device_name(context->device),
                  .number = static_cast<std::uint8_t>(number),
                  .active = attributes.state == IBV_PORT_ACTIVE,
                  .layer = static_cast<PortInfo::Layer>(attributes.link_layer),
                  .lid = attributes.lid,
                  .lmc = attributes.lmc,
                  .mtu = static_cast<Mtu>(attributes.active_mtu),
                  .speed = attributes.active_speed,
                  .width = attributes.active_width,
                  .grh_required = (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0,
                  .max_message = attributes.max_msg_sz,
                  .vendor = device.vendor_id,
                  .part = device.vendor_part_id,
                  .transport = transport_of(*context->device),
                  .near = is_near(*context->device)};
    for (int index = 0; index < attributes.pkey_tbl_len; ++index) {
      __be16 pkey = 0;
      port.pkeys.push_back(ibv_query_pkey(context, port.number, index, &pkey) == 0 ? be16toh(pkey) : 0);
    }
    port.gids = query_gids(context, port, attributes.gid_tbl_len);
    if (port.roce()) query_ethernet(port);
    ports.push_back(std::move(port));
  }
  return ports;
}

}  // namespace weft::rdma

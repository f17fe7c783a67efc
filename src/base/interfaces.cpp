// Implements interfaces() of socket.hpp: lists this host's addresses, ranks them, and picks among them. No state.
#include <fmt/format.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/route.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/hex.hpp>
#include <fstream>
#include <map>
#include <memory>
#include <tuple>

#include "base/selection.hpp"
#include "base/settings.hpp"
#include "base/socket.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

// Any socket takes the ioctls for devices, and a sandbox may allow only one family.
Fd any_socket() {
  Fd found;
  for (const int family : {AF_UNIX, AF_INET, AF_INET6}) {
    if (!found) found = Fd([family] { return socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  }
  return found;
}

bool is_bridge(int socket, std::string_view name) {
  ethtool_drvinfo info{.cmd = ETHTOOL_GDRVINFO};
  ifreq request{.ifr_ifru = {.ifru_data = reinterpret_cast<char*>(&info)}};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  return ioctl(socket, SIOCETHTOOL, &request) == 0 && std::string_view(info.driver) == "bridge";
}

unsigned flags_of(int socket, std::string_view name) {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  return ioctl(socket, SIOCGIFFLAGS, &request) == 0 ? static_cast<unsigned short>(request.ifr_flags) : 0;
}

// The first rows with `columns` words of a table in /proc/net; a router's tables are huge. Empty if there is no /proc.
std::vector<std::vector<std::string>> proc_rows(const std::string& table, std::size_t columns, std::size_t most) {
  std::ifstream file("/proc/thread-self/net/" + table);
  std::vector<std::vector<std::string>> rows;
  for (std::string line; most-- != 0 && std::getline(file, line);) {
    if (auto words = split(line, " \t"); words.size() == columns) rows.push_back(std::move(words));
  }
  return rows;
}

// The interfaces that have a default route. IPv4's table lists such routes first.
std::vector<std::string> default_interfaces() {
  std::vector<std::string> names;
  for (const auto& row : proc_rows("route", 11, 16)) {
    if (row[1] == "00000000" && row[7] == "00000000") names.push_back(row[0]);
  }
  if (!names.empty()) return names;
  for (const auto& row : proc_rows("ipv6_route", 10, 1024)) {
    if (row[1] == "00" && (std::stoul(row[8], nullptr, 16) & RTF_REJECT) == 0) names.push_back(row[9]);
  }
  return names;
}

void add_if_up(std::vector<Interface>& all, std::string name, const SocketAddress& address, unsigned flags,
               const sockaddr* netmask = nullptr) {
  if ((flags & IFF_UP) == 0 || address.family() == AF_UNSPEC) return;
  all.push_back({.name = std::move(name), .address = address, .running = (flags & IFF_RUNNING) != 0});
  if (netmask == nullptr) return;
  const SocketAddress mask(netmask);
  for (const std::byte part : mask.ip()) all.back().prefix += std::popcount(static_cast<unsigned char>(part));
}

// For a service that may not open a netlink socket, as getifaddrs() does.
std::vector<Interface> list_without_netlink(int socket, int refusal) {
  ifconf list{};
  const bool sized = ioctl(socket, SIOCGIFCONF, &list) == 0;
  std::vector<ifreq> entries((static_cast<std::size_t>(list.ifc_len) / sizeof(ifreq)) + 1);
  list.ifc_req = entries.data();
  if (!sized || ioctl(socket, SIOCGIFCONF, &list) != 0) {
    fail(Errc::unsupported, "this process may not list the network interfaces ({}); allow it AF_NETLINK",
         errno_text(refusal));
  }
  entries.resize(static_cast<std::size_t>(list.ifc_len) / sizeof(ifreq));
  std::vector<Interface> all;
  for (const ifreq& each : entries) {
    add_if_up(all, each.ifr_name, SocketAddress(&each.ifr_addr), flags_of(socket, each.ifr_name));
  }
  for (const auto& row : proc_rows("if_inet6", 6, 65536)) {
    const std::string ip = boost::algorithm::unhex(row[0]);
    SocketAddress address(std::as_bytes(std::span(ip)), 0);
    if (address.link_local()) address = address.with_scope(static_cast<std::uint32_t>(std::stoul(row[1], nullptr, 16)));
    add_if_up(all, row[5], address, flags_of(socket, row[5]));
  }
  return all;
}

std::vector<Interface> list_addresses(int socket) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) {
    if (!is_denial(errno)) fail_errno("listing the network interfaces");
    return list_without_netlink(socket, errno);
  }
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<Interface> all;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr) continue;
    add_if_up(all, each->ifa_name, SocketAddress(each->ifa_addr), each->ifa_flags, each->ifa_netmask);
  }
  return all;
}

// An address has room for only the first few, so every interface gets a turn before any gets a second.
std::vector<Interface> ranked_addresses() {
  const Fd socket = any_socket();
  std::vector<Interface> all = list_addresses(socket.get());
  const bool contest = std::ranges::any_of(all, [](const Interface& each) { return !each.address.loopback(); });
  const std::vector<std::string> defaults = contest ? default_interfaces() : std::vector<std::string>();
  std::map<std::tuple<std::string, int, bool>, std::size_t> turns;
  std::multimap<std::tuple<bool, bool, bool, bool, int, std::size_t, bool>, Interface> ranked;
  for (Interface& each : all) {
    const SocketAddress address = each.address;
    const std::string device = each.device();
    const bool by_default = std::ranges::find(defaults, device) != defaults.end();
    each.bridge = !by_default && is_bridge(socket.get(), device);
    const std::size_t turn = turns[{device, address.family(), address.link_local()}]++;
    const std::tuple rank(address.loopback(), !each.running, address.link_local(), each.bridge, address.family(), turn,
                          !by_default);
    ranked.emplace(rank, std::move(each));
  }
  all.clear();
  for (auto& [rank, each] : ranked) all.push_back(std::move(each));
  return all;
}

}  // namespace

std::vector<Interface> interfaces(std::span<const std::string> names) {
  const Selection selection("WEFT_INTERFACES", names);
  std::vector<Interface> all = ranked_addresses();
  if (names.empty()) return all;

  std::vector<Selection::Item> items;
  std::vector<std::string> known;
  std::vector<std::string> described;
  for (const Interface& each : all) {
    items.push_back({each.name, each.address});
    if (std::ranges::find(known, each.name) != known.end()) continue;
    known.push_back(each.name);
    described.push_back(fmt::format("{} ({})", each.name, each.address.host()));
  }
  const std::string listed = described.empty() ? "none" : printable(fmt::to_string(fmt::join(described, ", ")));
  if (const std::optional<std::string> name = selection.missing(items)) {
    fail(Errc::invalid_argument, "WEFT_INTERFACES: \"{}\" is not up with an address; this host has {}{}",
         printable(*name), listed, suggestion(*name, known));
  }
  std::vector<Interface> chosen;
  for (const std::size_t index : selection.pick(items)) {
    chosen.push_back(all[index]);
    chosen.back().asked_for = selection.asks_for(items[index]);
  }
  if (chosen.empty()) {
    fail(Errc::invalid_argument, "WEFT_INTERFACES: \"{}\" leaves no interface; this host has {}",
         printable(fmt::to_string(fmt::join(names, ","))), listed);
  }
  return chosen;
}

}  // namespace weft

// Implements Advertisement.
#include "connect/advertisement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>

#include "base/warn_once.hpp"

namespace weft {
namespace {

// In one address. A dialler tries them all, and hosts with hundreds of container interfaces exist.
constexpr std::size_t max_candidates = 16;

std::string hosts_text(std::span<const Interface> entries) {
  std::vector<std::string> hosts;
  for (const Interface& each : entries) hosts.push_back(each.address.host());
  return printable(fmt::to_string(fmt::join(hosts, ", ")));
}

// Loopback is named only if nothing else is, or on request: a dialler on this host reaches any of the others, and one
// elsewhere would dial its own host.
std::vector<Interface> worth_naming(std::span<const Interface> entries) {
  const bool any_routable = std::ranges::any_of(entries, [](const Interface& each) { return each.address.routable(); });
  std::vector<Interface> named;
  for (const Interface& each : entries) {
    if (each.address.loopback() && any_routable && !each.asked_for) continue;
    if (std::ranges::find(named, each.address, &Interface::address) == named.end()) named.push_back(each);
  }
  return named;
}

void cut_to_size(std::vector<Interface>& named, const Log& log) {
  if (named.size() <= max_candidates) return;
  // A peer may have only the other IP family.
  const auto last = named.begin() + (max_candidates - 1);
  const auto other_family = std::ranges::find_if(named, [&](const Interface& each) {
    return each.address.routable() && each.address.family() != named[0].address.family();
  });
  if (other_family != named.end() && other_family > last) std::rotate(last, other_family, other_family + 1);

  // Every interface has a link-local address, which matters only where there is no better one.
  std::vector<Interface> left_out;
  std::copy_if(last + 1, named.end(), std::back_inserter(left_out), [&](const Interface& each) {
    return each.address.routable() || (each.address.link_local() && !named[0].address.routable());
  });
  named.resize(max_candidates);
  if (left_out.empty()) return;
  static WarnOnce warn;
  warn(log, fmt::format("an address has room for {} of this host's, and leaves out {}; if peers need one of those, "
                        "choose with WEFT_INTERFACES or WEFT_ADVERTISE",
                        max_candidates, hosts_text(left_out)));
}

std::string rivals_of_first(std::span<const Interface> named) {
  std::vector<Interface> rivals;
  std::ranges::copy_if(named, std::back_inserter(rivals), [&](const Interface& each) {
    return !named[0].asked_for && each.address.routable() && each.running && !each.bridge &&
           each.device() != named[0].device();
  });
  return hosts_text(rivals);
}

}  // namespace

bool means_loopback(const std::string& host) {
  using boost::algorithm::icontains;
  const bool numeric =
      host.find(':') != std::string::npos || host.find_first_not_of("0123456789.") == std::string::npos;
  return numeric || icontains(host, "localhost") || icontains(host, "loopback");
}

Advertisement::Advertisement(const Settings& settings, const Log& log, std::vector<std::uint16_t> own_ports)
    : log_(log), own_ports_(std::move(own_ports)) {
  if (boost::algorithm::iequals(settings.text("advertise"), "none")) return;
  for (const std::string& entry : settings.list("advertise")) {
    try {
      read(entry);
    } catch (const Error& error) {
      if (error.code() == Errc::out_of_resources) throw;
      fail(Errc::invalid_argument, "the setting advertise (WEFT_ADVERTISE) has \"{}\": {}",
           entry.size() >= 60 && entry.find_first_of(".:") == std::string::npos ? "..." : printable(entry),
           cause(error));
    }
  }
}

// HOST, HOST:PORTS or :PORTS. An IPv6 address needs its brackets only before a port.
void Advertisement::read(std::string_view entry) {
  if (const std::size_t scheme = entry.find("://"); scheme != std::string_view::npos) entry.remove_prefix(scheme + 3);
  const bool bare_ipv6 = !entry.starts_with('[') && std::ranges::count(entry, ':') > 1;
  const std::size_t colon = bare_ipv6 || entry.ends_with(']') ? std::string_view::npos : entry.rfind(':');
  const std::string_view host = entry.substr(0, colon);
  if (colon != std::string_view::npos) {
    const auto ports = read_ports(entry.substr(colon + 1));
    if (!ports || ports->empty()) fail(Errc::invalid_argument, "its port is not a number from 1 to 65535, or a range");
    if (!ports_.empty() && ports_ != *ports) fail(Errc::invalid_argument, "an address has one port for all its hosts");
    if (ports->size() > 1 && ports->size() != own_ports_.size()) {
      fail(Errc::invalid_argument, "its range must be as long as that of WEFT_PORTS, to which it leads");
    }
    ports_ = *ports;
    if (host.empty()) return;
  }
  // The resolver would read "9400" as 0.0.36.184.
  if (host.find_first_not_of("0123456789") == std::string_view::npos) {
    fail(Errc::invalid_argument, "give host, host:port or :port");
  }
  Contact place = Contact::parse(bare_ipv6 ? fmt::format("[{}]:0", host) : fmt::format("{}:0", host));
  if (place.candidates.empty()) place.candidates = resolve(place.host, 0, false);
  for (const SocketAddress& address : place.candidates) {
    if (address.wildcard()) fail(Errc::invalid_argument, "peers cannot dial the wildcard address");
    hosts_.push_back({.address = address, .asked_for = !address.loopback() || means_loopback(place.host)});
  }
  if (std::ranges::all_of(place.candidates, &SocketAddress::loopback) && !means_loopback(place.host)) {
    static WarnOnce warn;
    warn(log_, fmt::format("WEFT_ADVERTISE names {}, which here is loopback only ({}); give its IP address", place.host,
                           place.candidates[0].host()));
  }
}

bool Advertisement::names(const SocketAddress& host) const {
  return std::ranges::find(hosts_, host, &Interface::address) != hosts_.end();
}

std::uint16_t Advertisement::number_for(std::uint16_t bound) const {
  if (ports_.empty()) return bound;
  const auto index = static_cast<std::size_t>(std::ranges::find(own_ports_, bound) - own_ports_.begin());
  if (!own_ports_.empty() && index < ports_.size()) return ports_[index];
  static WarnOnce warn;
  warn(log_, fmt::format("WEFT_ADVERTISE names port {}, which may not lead to this worker: {}", ports_[0],
                         own_ports_.empty() ? "it listens on any free port; fix one with WEFT_LISTEN or WEFT_PORTS"
                                            : "the first of WEFT_PORTS was taken; advertise a range of that length"));
  return ports_[0];
}

void Advertisement::fill(SharedPort& port, std::span<const Interface> own) const {
  port.number = number_for(port.bound);
  std::vector<Interface> named = worth_naming(names_hosts() ? std::span(hosts_) : own);
  cut_to_size(named, log_);
  port.rivals = rivals_of_first(named);
  for (const Interface& each : named) port.candidates.push_back(each.address.with_port(port.number));
  if (names_hosts()) named = worth_naming(own);
  for (const Interface& each : std::span(named).first(std::min(named.size(), max_candidates))) {
    port.own.push_back(each.address.with_port(port.bound));
    port.own_interfaces.push_back(each);
  }
}

}  // namespace weft

// Implements rdma::Config.
#include "rdma/config.hpp"

#include <infiniband/verbs.h>

#include <algorithm>

namespace weft::rdma {
namespace {

template <class T>
std::optional<T> unless_auto(const Settings& settings, std::string_view name) {
  return settings.text(name) == "auto" ? std::nullopt : std::optional(static_cast<T>(settings.number(name)));
}

// Parses a number that is part of a list item.
unsigned parse_number(std::string_view text, unsigned max, std::string_view variable) {
  return static_cast<unsigned>(parse_setting({.type = Setting::Type::count, .max = max}, text, variable).number);
}

std::vector<std::uint8_t> read_path_bits(const Settings& settings) {
  constexpr std::string_view variable = "WEFT_IB_LID_PATH_BITS";
  constexpr unsigned highest = 127;  // an LMC is at most 7
  std::vector<std::uint8_t> values;
  for (const std::string& item : settings.list("ib_lid_path_bits")) {
    const std::size_t dash = item.find('-');
    unsigned value = parse_number(item.substr(0, dash), highest, variable);
    const unsigned last = dash == std::string::npos ? value : parse_number(item.substr(dash + 1), highest, variable);
    for (; value != last; value < last ? ++value : --value) values.push_back(static_cast<std::uint8_t>(value));
    values.push_back(static_cast<std::uint8_t>(last));
  }
  return values;
}

std::vector<Config::Subnet> read_subnets(const Settings& settings) {
  constexpr std::string_view variable = "WEFT_IB_ROCE_SUBNETS";
  std::vector<Config::Subnet> subnets;
  for (std::string item : settings.list("ib_roce_subnets")) {
    const bool denied = item.starts_with('^');
    if (denied) item.erase(0, 1);
    const std::size_t slash = item.find('/');
    const std::optional<Gid> address = Gid::parse(item.substr(0, slash));
    if (!address || slash == std::string::npos) {
      fail(Errc::invalid_argument, "{}: \"{}\" is not a subnet such as 10.1.0.0/16", variable, printable(item));
    }
    subnets.push_back({*address, parse_number(item.substr(slash + 1), address->ipv4() ? 32 : 128, variable), !denied});
  }
  return subnets;
}

std::optional<Mtu> read_mtu(const Settings& settings) {
  using enum Mtu;
  return settings.choice<std::optional<Mtu>>(
      "ib_path_mtu", {{"default", std::nullopt}, {"512", b512}, {"1024", b1024}, {"2048", b2048}, {"4096", b4096}});
}

RoceReach read_roce_reach(const Settings& settings) {
  using enum RoceReach;
  if (settings.flag("ib_roce_local_subnet")) return local_subnet;
  return settings.choice<RoceReach>("ib_roce_reachability_mode",
                                    {{"route", route}, {"local_subnet", local_subnet}, {"all", all}});
}

}  // namespace

Config::Config(const Settings& settings)
    : is_global(settings.flag("ib_is_global")),
      flid_route(settings.flag("ib_flid_route")),
      relaxed_ordering(settings.flag("ib_pci_relaxed_ordering") ? IBV_ACCESS_RELAXED_ORDERING : 0),
      service_level(unless_auto<std::uint8_t>(settings, "ib_sl")),
      reverse_service_level(unless_auto<std::uint8_t>(settings, "ib_reverse_sl")),
      traffic_class(unless_auto<std::uint8_t>(settings, "ib_traffic_class")),
      hop_limit(static_cast<std::uint8_t>(settings.number("ib_hop_limit"))),
      paths(unless_auto<unsigned>(settings, "ib_num_paths")),
      roce_path_factor(static_cast<unsigned>(settings.number("ib_roce_path_factor"))),
      lid_path_bits(read_path_bits(settings)),
      partition(unless_auto<std::uint16_t>(settings, "ib_pkey")),
      mtu(read_mtu(settings)),
      gid_index(unless_auto<std::uint8_t>(settings, "ib_gid_index")),
      roce_reach(read_roce_reach(settings)),
      prefix_length(unless_auto<unsigned>(settings, "ib_roce_subnet_prefix_len")),
      subnets(read_subnets(settings)) {
  if (settings.text("ib_roce_subnet_prefix_len") == "inf") prefix_length = whole_address;
  if (gid_index && !subnets.empty()) {
    fail(Errc::invalid_argument, "WEFT_IB_GID_INDEX and WEFT_IB_ROCE_SUBNETS both choose the GID; set only one");
  }
}

bool Config::allows(const Gid& gid) const {
  const auto match =
      std::ranges::find_if(subnets, [&](const Subnet& each) { return gid.shares_subnet(each.address, each.bits); });
  return match != subnets.end() ? match->allowed : std::ranges::none_of(subnets, &Subnet::allowed);
}

}  // namespace weft::rdma

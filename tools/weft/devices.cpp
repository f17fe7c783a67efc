// Implements DeviceSurvey.
#include "devices.hpp"

#include <fmt/format.h>
#include <net/if.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#if WEFT_HAVE_VERBS
#include "rdma/capabilities.hpp"
#include "rdma/registration_cache.hpp"
#include "rdma/survey.hpp"
#endif

namespace weft::tool {
namespace {

#if WEFT_HAVE_VERBS
DeviceSurvey::Port survey_port(const rdma::PortInfo& info, const Settings& settings) {
  DeviceSurvey::Port port{info.name(), info.roce(), info.active, info.gigabits(), rdma::bytes_in(info.mtu)};
  port.only_ud = info.transport == rdma::PortInfo::Transport::unspecified;
  try {
    const rdma::PortPlan plan = rdma::plan_port(info, rdma::Config(settings), rdma::Service::datagrams);
    port.paths = plan.paths;
    const rdma::GidEntry& best = plan.sources.front().entry;
    port.only_link_local = info.roce() && best.version == rdma::RoceVersion::v2 && best.gid.link_local();
    for (const rdma::Source& source : plan.sources) {
      std::array<char, IF_NAMESIZE> interface{};
      if_indextoname(source.entry.netdev, interface.data());
      port.gids.push_back({source.entry.index, source.address.str(), interface.data()});
    }
  } catch (const Error& error) {
    port.problem = cause(error);
  }
  return port;
}

DeviceSurvey::Device survey_device(const std::string& name, const Settings& settings) {
  DeviceSurvey::Device device{name};
  try {
    const auto context = rdma::open_device(name);
    for (const rdma::PortInfo& info : rdma::query_ports(context.get()))
      device.ports.push_back(survey_port(info, settings));
    for (const rdma::Capability& each : rdma::probe_capabilities(context.get(), rdma::Config(settings))) {
      device.capabilities.push_back({std::string(each.name), each.built, each.available});
    }
  } catch (const Error& error) {
    device.problem = cause(error);
  }
  return device;
}
#endif

void print_capabilities(const DeviceSurvey::Device& device, std::string_view heading, bool built, bool available) {
  std::string line;
  const auto print_line = [&] { fmt::print("    {:10}{}\n", std::exchange(heading, ""), std::exchange(line, "")); };
  for (const DeviceSurvey::Capability& each : device.capabilities) {
    if (each.built != built || each.available != available) continue;
    constexpr std::size_t line_width = 84;
    if (line.size() + each.name.size() > line_width) print_line();
    line += " " + each.name;
  }
  if (!line.empty()) print_line();
}

Record record_of(const DeviceSurvey::Port& port) {
  std::vector<Record> gids;
  gids.reserve(port.gids.size());
  for (const DeviceSurvey::Gid& gid : port.gids) {
    gids.push_back({{"index", gid.index}, {"address", gid.address}, {"interface", gid.interface}});
  }
  return {{"name", port.name},     {"layer", port.only_ud ? "other" : port.roce ? "ethernet" : "infiniband"},
          {"active", port.active}, {"gigabits_per_s", port.gigabits},
          {"mtu", port.mtu},       {"paths", port.paths},
          {"gids", gids},          {"problem", port.problem}};
}

}  // namespace

DeviceSurvey::DeviceSurvey([[maybe_unused]] const Settings& settings) {
#if WEFT_HAVE_VERBS
  try {
    for (const std::string& name : rdma::device_names()) devices.push_back(survey_device(name, settings));
  } catch (const Error& error) {
    absence = cause(error);
  }
#else
  absence = "this build has no RDMA support";
#endif
}

std::string DeviceSurvey::why_buffers_are_not_kept() {
#if WEFT_HAVE_VERBS
  try {
    rdma::RegistrationCache::of_process().start_watching();
  } catch (const Error& error) {
    return cause(error);
  }
#endif
  return "";
}

void DeviceSurvey::print() const {
  fmt::print("\nRDMA devices:\n");
  if (devices.empty()) fmt::print("  {}\n", absence);
  for (const Device& device : devices) {
    fmt::print("  {}{}{}\n", device.name, device.problem.empty() ? "" : ": ", device.problem);
    for (const Port& port : device.ports) {
      fmt::print("    {:10} {}, {} Gb/s, MTU {}, {}\n", port.name,
                 port.only_ud ? "ud only"
                 : port.roce  ? "Ethernet"
                              : "InfiniBand",
                 port.gigabits, port.mtu,
                 port.problem.empty() ? fmt::format("{} path(s)", port.paths) : "unusable: " + port.problem);
      for (const Gid& gid : port.gids) fmt::print("      GID {:<4} {} {}\n", gid.index, gid.address, gid.interface);
    }
    print_capabilities(device, "has", true, true);
    print_capabilities(device, "lacks", true, false);
    print_capabilities(device, "not built", false, false);
  }
}

std::vector<Record> DeviceSurvey::records() const {
  std::vector<Record> all;
  for (const Device& device : devices) {
    std::vector<Record> ports;
    std::ranges::transform(device.ports, std::back_inserter(ports), record_of);
    std::vector<Record> capabilities;
    std::ranges::transform(device.capabilities, std::back_inserter(capabilities), [](const Capability& each) {
      return Record{{"name", each.name}, {"built", each.built}, {"available", each.available}};
    });
    all.push_back(
        {{"name", device.name}, {"problem", device.problem}, {"ports", ports}, {"capabilities", capabilities}});
  }
  return all;
}

}  // namespace weft::tool

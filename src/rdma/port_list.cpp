// Implements PortList.
#include "rdma/port_list.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/selection.hpp"
#include "base/socket.hpp"
#include "rdma/survey.hpp"

namespace weft::rdma {
namespace {

// Beyond this many claims on each port, a random one is as good.
constexpr unsigned most_claims = 64;

// Before Linux 5.12, copy-on-write after fork() could give the parent new pages while the adapter kept using the old.
void prepare_for_fork(const Settings& settings) {
  const std::string& mode = settings.text("ib_fork_init");
  if (mode == "no" || ibv_is_fork_initialized() != IBV_FORK_DISABLED) return;
  const int result = ibv_fork_init();
  if (mode == "yes") check("ibv_fork_init (WEFT_IB_FORK_INIT)", result);
}

}  // namespace

PortList::PortList(const Settings& settings, const Log& log, Service service) : config_(settings) {
  const std::vector<std::string> wanted = settings.list("rdma_devices");
  const std::vector<std::string> devices = device_names();
  prepare_for_fork(settings);

  std::vector<std::string> refusals;
  const auto refuse = [&](const std::string& name, const Error& error) {
    log.info("{} is not used: {}", name, cause(error));
    refusals.push_back(fmt::format("{}: {}", name, cause(error)));
  };
  std::vector<PortInfo> found;
  for (const std::string& device : devices) {
    try {
      std::ranges::move(query_ports(open_device(device).get()), std::back_inserter(found));
    } catch (const Error& error) {
      if (Selection("WEFT_RDMA_DEVICES", wanted).asks_for({device})) {
        fail(Errc::unreachable, "{} (WEFT_RDMA_DEVICES): {}", device, cause(error));
      }
      refuse(device, error);
    }
  }
  if (!found.empty()) found = select_ports(std::move(found), wanted);
  for (const PortInfo& info : found) {
    try {
      entries_.push_back({info, plan_port(info, config_, service)});
    } catch (const Error& error) {
      refuse(info.name(), error);
    }
  }
  if (entries_.empty()) {
    fail(Errc::unreachable, "no RDMA port can be used ({})", fmt::to_string(fmt::join(refusals, "; ")));
  }
  const bool gives_order = wanted.size() > 1 && !wanted.front().starts_with('^');
  if (!gives_order) spread(service);
}

void PortList::spread(Service service) {
  const PortInfo& best = entries_.front().info;
  const auto worse = std::ranges::find_if(entries_, [&](const Entry& each) { return each.info.rank() != best.rank(); });
  const std::span equals(entries_.begin(), worse);
  if (equals.size() == 1) return;
  // Containers do not see each other's claims.
  std::ranges::rotate(equals, equals.begin() + random_value<std::uint16_t>() % std::ssize(equals));
  // A claim is the name of a Unix socket, so it ends with its process.
  for (unsigned number = 0; number < most_claims; ++number) {
    for (auto each = equals.begin(); each != equals.end(); ++each) {
      claim_ = claim_unix_name(fmt::format("weft-port/{}/{}/{}", static_cast<int>(service), number, each->info.name()));
      if (!claim_) continue;
      std::ranges::rotate(equals, each);
      return;
    }
  }
}

}  // namespace weft::rdma

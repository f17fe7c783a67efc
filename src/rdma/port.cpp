// Implements Port and open_ports().
#include "rdma/port.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/selection.hpp"
#include "rdma/survey.hpp"

namespace weft::rdma {
namespace {

ibv_ah_attr to_verbs(const PathAttributes& path) {
  // RoCE has no LIDs, and some drivers read the UDP source port from that field.
  const std::uint16_t dlid = path.udp_source_port != 0 ? path.udp_source_port : path.lid;
  ibv_ah_attr attributes{
      .dlid = dlid, .sl = path.service_level, .src_path_bits = path.source_path_bits, .port_num = path.port};
  attributes.grh.traffic_class = path.traffic_class;
  if (path.global) {
    attributes.is_global = 1;
    attributes.grh.dgid = load<ibv_gid>(path.global->to.bytes.data());
    attributes.grh.flow_label = path.global->flow_label;
    attributes.grh.sgid_index = path.global->gid_index;
    attributes.grh.hop_limit = path.global->hop_limit;
  }
  return attributes;
}

// Before Linux 5.12, copy-on-write after fork() could give the parent new pages while the adapter kept using the old.
void prepare_for_fork(const Settings& settings) {
  const std::string& mode = settings.text("ib_fork_init");
  if (mode == "no" || ibv_is_fork_initialized() != IBV_FORK_DISABLED) return;
  const int result = ibv_fork_init();
  if (mode == "yes") check("ibv_fork_init (WEFT_IB_FORK_INIT)", result);
}

}  // namespace

Port::Port(PortInfo info, Config config)
    : info_(std::move(info)),
      config_(std::move(config)),
      context_(open_device(info_.device)),
      device_(query_device(context())),
      domain_(own("ibv_alloc_pd", ibv_alloc_pd(context()))),
      plan_(plan_port(info_, config_)) {
  make_nonblocking(event_fd());
}

ibv_ah_attr Port::path(const Route& route, unsigned index, bool passive) const {
  return to_verbs(path_attributes(plan_, route, config_, index, passive));
}

ibv_ah* Port::handle(const Route& route, unsigned index, bool passive) {
  const PathAttributes key = path_attributes(plan_, route, config_, index, passive);
  auto found = handles_.find(key);
  if (found == handles_.end()) {
    ibv_ah_attr attributes = to_verbs(key);
    const std::string call = "resolving " + route.to.gid.str();
    found = handles_.emplace(key, own(call, ibv_create_ah(domain(), &attributes))).first;
  }
  return found->second.get();
}

Owned<ibv_mr> Port::register_memory(ConstSpan bytes, unsigned access) const {
  ibv_mr* const region = ibv_reg_mr(domain(), const_cast<std::byte*>(bytes.data()), bytes.size(), access);
  if (region == nullptr) {
    const int number = errno;
    // A limit of 0 is reported as a lack of permission.
    fail_verbs(fmt::format("registering {} bytes", bytes.size()), number == EPERM ? ENOMEM : number);
  }
  return Owned<ibv_mr>(region);
}

Owned<ibv_qp> Port::create_queue_pair(ibv_qp_init_attr& init) const {
  for (std::uint32_t inline_size = init.cap.max_inline_data;; inline_size /= 2) {
    init.cap.max_inline_data = inline_size;
    ibv_qp* const pair = ibv_create_qp(domain(), &init);
    if (pair != nullptr || inline_size == 0) return own("ibv_create_qp", pair);
  }
}

void Port::read_events(const std::function<void(const ibv_async_event&)>& callback) {
  for (ibv_async_event event{}; ibv_get_async_event(context(), &event) == 0; ibv_ack_async_event(&event)) {
    switch (event.event_type) {
      case IBV_EVENT_PORT_ACTIVE:
      case IBV_EVENT_PORT_ERR:
      case IBV_EVENT_LID_CHANGE:
      case IBV_EVENT_PKEY_CHANGE:
      case IBV_EVENT_GID_CHANGE:
        if (event.element.port_num != info_.number) continue;
        refresh();
        break;
      default: break;
    }
    callback(event);
  }
}

void Port::refresh() noexcept {
  try {
    info_ = query_ports(context()).at(info_.number - 1);
    plan_ = plan_port(info_, config_);
  } catch (const std::exception&) {
    info_.active = false;  // the old plan stays, for the peers that use it
  }
}

std::vector<std::unique_ptr<Port>> open_ports(const Settings& settings, const Log& log, std::size_t limit) {
  const Config config(settings);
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
  std::vector<std::unique_ptr<Port>> ports;
  for (const PortInfo& info : found) {
    try {
      if (ports.size() < limit) ports.push_back(std::make_unique<Port>(info, config));
    } catch (const Error& error) {
      refuse(info.name(), error);
    }
  }
  if (ports.empty()) {
    fail(Errc::unreachable, "no RDMA port can be used ({})", fmt::to_string(fmt::join(refusals, "; ")));
  }
  return ports;
}

}  // namespace weft::rdma

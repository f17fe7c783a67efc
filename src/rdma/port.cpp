// Implements Port.
#include "rdma/port.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/mapping.hpp"
#include "rdma/adaptive_routing.hpp"
#include "rdma/registration_cache.hpp"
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

}  // namespace

Port::Port(PortInfo info, Config config, Service service)
    : info_(std::move(info)),
      config_(std::move(config)),
      service_(service),
      context_(open_device(info_.device)),
      device_(query_device(context())),
      domain_(own("ibv_alloc_pd", ibv_alloc_pd(context()))) {
  make_nonblocking(event_fd());
  // Datagrams that overtake each other would be taken for losses.
  if (service == Service::connections && !config_.service_level && !info_.roce() && info_.vendor == mellanox) {
    info_.adaptive_levels = adaptive_service_levels(context()->device, info_.number);
  }
  query();
}

void Port::query() {
  PortInfo fresh = query_ports(context()).at(info_.number - 1);
  fresh.adaptive_levels = info_.adaptive_levels;
  info_ = std::move(fresh);
  plan_ = plan_port(info_, config_, service_);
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

ibv_mr* Port::pin(const std::byte* start, std::size_t size, unsigned access) const {
  return ibv_reg_mr_iova2(domain(), const_cast<std::byte*>(start), size, reinterpret_cast<std::uintptr_t>(start),
                          access);
}

Owned<ibv_mr> Port::register_memory(ConstSpan bytes, unsigned access) const {
  ibv_mr* const region =
      with_locked_memory([&] { return pin(bytes.data(), bytes.size(), access | config_.relaxed_ordering); });
  if (region == nullptr) {
    const int number = errno;
    // A limit of 0 is reported as a lack of permission.
    fail_verbs(fmt::format("registering {} bytes", bytes.size()), number == EPERM ? ENOMEM : number);
  }
  return Owned<ibv_mr>(region);
}

// Only the kernel knows whether the limit applies to this process, and what else has been pinned.
bool Port::can_pin(std::size_t size) const {
  size -= std::min(size, RegistrationCache::of_process().pinned_bytes());
  if (size == 0) return true;
  const Mapping scratch(size);
  return Owned<ibv_mr>(pin(scratch.data(), size, IBV_ACCESS_LOCAL_WRITE)) != nullptr;
}

Owned<ibv_cq> Port::create_completion_queue(std::uint32_t depth, void* owner, ibv_comp_channel* channel) const {
  const auto create = [&] { return ibv_create_cq(context(), static_cast<int>(depth), owner, channel, 0); };
  return own("ibv_create_cq", with_locked_memory(create));
}

Owned<ibv_qp> Port::create_queue_pair(ibv_qp_init_attr& init) const {
  for (std::uint32_t inline_size = init.cap.max_inline_data;; inline_size /= 2) {
    init.cap.max_inline_data = inline_size;
    ibv_qp* const pair = with_locked_memory([&] { return ibv_create_qp(domain(), &init); });
    if (pair != nullptr || inline_size == 0) return own("ibv_create_qp", pair);
  }
}

void Port::read_events(const std::function<void(const ibv_async_event&)>& callback) {
  for (ibv_async_event event{};; ibv_ack_async_event(&event)) {
    errno = EAGAIN;
    if (ibv_get_async_event(context(), &event) != 0) break;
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
  if (errno != EAGAIN && errno != EINTR) callback({.event_type = IBV_EVENT_DEVICE_FATAL});
}

void Port::refresh() noexcept {
  try {
    query();
  } catch (const std::exception&) {
    info_.active = false;  // the old plan stays, for the peers that use it
  }
}

}  // namespace weft::rdma

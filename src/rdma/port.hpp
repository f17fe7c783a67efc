// An open RDMA port. It owns the device context, a protection domain and the address handles. Each link opens its
// own, so nothing here is shared or locked.
//
//   const PortList list(settings, log, service);
//   Port port(list.entries().front().info, list.config(), service);
//   pack_addresses(addresses_of(port.plan().sources), out);      // this end's part of an offer
//   const Route route = port.route_to(unpack_addresses(in));     // throws why the peer is out of reach
//   ibv_ah* const handle = port.handle(route);
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/log.hpp"
#include "rdma/reach.hpp"
#include "rdma/verbs.hpp"

namespace weft::rdma {

// Everything made from a port must be destroyed before it. Members throw Error unless they say otherwise.
class Port {
 public:
  Port(PortInfo info, Config config, Service service);

  const PortInfo& info() const { return info_; }
  const PortPlan& plan() const { return plan_; }
  const Config& config() const { return config_; }
  const ibv_device_attr_ex& device() const { return device_; }
  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }

  Route route_to(std::span<const DeviceAddress> peer) const { return choose_route(plan_.sources, peer, config_); }
  // The address vector of path `index`, for a connected queue pair. `passive` is true at the end that was dialled.
  ibv_ah_attr path(const Route& route, unsigned index, bool passive) const;
  // An address handle, for datagrams. Peers with the same path share one, and it lives as long as the port. Creating
  // one on RoCE resolves the neighbour, which may block for a second.
  ibv_ah* handle(const Route& route, unsigned index = 0, bool passive = false);

  // For a link's own buffers, whose contents are read only after a completion.
  Owned<ibv_mr> register_memory(ConstSpan bytes, unsigned access) const;
  // Whether that much more memory could be locked, if need be after evicting cached registrations.
  bool can_pin(std::size_t size) const;
  Owned<ibv_cq> create_completion_queue(std::uint32_t depth, void* owner, ibv_comp_channel* channel) const;
  // No device attribute gives the inline limit, so this halves `init.cap.max_inline_data` until creation succeeds. On
  // return, `init.cap` holds what the device provided.
  Owned<ibv_qp> create_queue_pair(ibv_qp_init_attr& init) const;

  // Readable when the device has an asynchronous event.
  int event_fd() const { return context_->async_fd; }
  // Never throws. If the port's state, address or partition changed, info() and plan() are refreshed before the
  // callback, which must not destroy the object that the event names. After IBV_EVENT_DEVICE_FATAL the device's
  // descriptors may be ready for ever.
  void read_events(const std::function<void(const ibv_async_event&)>& callback);

 private:
  ibv_mr* pin(const std::byte* start, std::size_t size, unsigned access) const;
  void query();
  void refresh() noexcept;

  PortInfo info_;
  Config config_;
  Service service_;
  Owned<ibv_context> context_;
  ibv_device_attr_ex device_;
  Owned<ibv_pd> domain_;
  PortPlan plan_{};
  std::map<PathAttributes, Owned<ibv_ah>> handles_;
};

}  // namespace weft::rdma

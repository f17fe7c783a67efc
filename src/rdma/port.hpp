// An open port: what a link needs to send from it. Each link opens its own, so nothing here is shared or locked.
//
//   auto ports = open_ports(settings, log, 1);
//   pack_addresses(port.plan().sources, out);                    // this end's part of an offer
//   const Route route = port.route_to(unpack_addresses(in));     // throws why the peer is out of reach
//   ibv_ah* const handle = port.handle(route);
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "rdma/reach.hpp"
#include "rdma/verbs.hpp"

namespace weft::rdma {

// Everything made from a port must be destroyed before it. Members throw Error unless they say otherwise.
class Port {
 public:
  Port(PortInfo info, Config config);

  const PortInfo& info() const { return info_; }
  const PortPlan& plan() const { return plan_; }
  const Config& config() const { return config_; }
  const ibv_device_attr_ex& device() const { return device_; }
  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }

  Route route_to(std::span<const DeviceAddress> peer) const { return choose_route(plan_.sources, peer, config_); }
  // For a connected queue pair.
  ibv_ah_attr path(const Route& route, unsigned index, bool answering) const;
  // For datagrams. Handles are shared by all peers on one port, and live as long as this does. Making one on RoCE
  // resolves the neighbour, and may block for a second.
  ibv_ah* handle(const Route& route, unsigned index = 0, bool answering = false);

  Owned<ibv_mr> register_memory(ConstSpan bytes, unsigned access) const;
  // Tries `init.cap.max_inline_data`, then less: no attribute gives the limit. `init.cap` is what was granted.
  Owned<ibv_qp> create_queue_pair(ibv_qp_init_attr& init) const;

  // Readable when the device has reported something. The callback must not destroy the object that an event names.
  int event_fd() const { return context_->async_fd; }
  // Never throws. A change of state, address or partition renews info() and plan() first.
  void read_events(const std::function<void(const ibv_async_event&)>& callback);

 private:
  void renew() noexcept;

  PortInfo info_;
  Config config_;
  Owned<ibv_context> context_;
  ibv_device_attr_ex device_;
  Owned<ibv_pd> domain_;
  PortPlan plan_;
  std::map<PathAttributes, Owned<ibv_ah>> handles_;
};

// The best ports that the settings allow and that can be used, at most `limit`. Throws Error that says why each
// was refused, if there is none.
std::vector<std::unique_ptr<Port>> open_ports(const Settings& settings, const Log& log, std::size_t limit);

}  // namespace weft::rdma

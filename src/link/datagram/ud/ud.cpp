// The ud link: one verbs queue pair on the best port, and an address handle for each port that a peer is on.
#include <fmt/format.h>

#include "link/best_effort.hpp"
#include "link/datagram/datagram.hpp"
#include "link/datagram/mux.hpp"
#include "link/datagram/ud/queue.hpp"
#include "rdma/port_list.hpp"

namespace weft::datagram {
namespace {

class UdRoute final : public Route {
 public:
  UdRoute(rdma::Port& port, UdQueue& queue, bool passive) : port_(port), queue_(queue), passive_(passive) {}

  void offer(Writer& ours) override {
    ours.put(queue_.qpn()).put(queue_.qkey());
    rdma::pack_addresses(rdma::addresses_of(port_.plan().sources), ours);
  }

  void accept(Reader& theirs) override {
    target_.qpn = theirs.get<std::uint32_t>();
    target_.qkey = theirs.get<std::uint32_t>();
    const rdma::Route route = port_.route_to(rdma::unpack_addresses(theirs));
    target_.handle = port_.handle(route, 0, passive_);
    mtu_ = std::min(rdma::bytes_in(route.mtu()), queue_.mtu());
  }

  std::size_t capacity() const override { return queue_.receive_depth() / 2 * queue_.mtu(); }
  std::size_t mtu() const override { return mtu_; }
  std::size_t room() override { return queue_.room(); }
  void send(const PacketBatch& packets) override { queue_.send(target_, packets); }
  int send_error() const override { return queue_.failed() ? ENODEV : 0; }

 private:
  rdma::Port& port_;
  UdQueue& queue_;
  bool passive_;
  UdTarget target_;
  std::size_t mtu_ = 0;
};

std::unique_ptr<rdma::Port> open_best(const rdma::PortList& list) {
  std::vector<std::string> reasons;
  for (const rdma::PortList::Entry& entry : list.entries()) {
    try {
      return std::make_unique<rdma::Port>(entry.info, list.config(), rdma::Service::datagrams);
    } catch (const Error& error) {
      reasons.push_back(fmt::format("{}: {}", entry.info.name(), cause(error)));
    }
  }
  fail(Errc::unreachable, "{}", fmt::to_string(fmt::join(reasons, "; ")));
}

class UdWire final : public Wire {
 public:
  explicit UdWire(const LinkContext& context)
      : log_(context.log),
        list_(context.settings, context.log, rdma::Service::datagrams),
        port_(open_best(list_)),
        queue_(context, *port_),
        events_(context.reactor, port_->event_fd(), EPOLLIN, [this](std::uint32_t) {
          port_->read_events([this](const ibv_async_event& event) { on_event(event); });
        }) {}

  std::unique_ptr<Route> open(const HandshakeInfo& handshake) override {
    if (queue_.failed()) fail(Errc::unreachable, "{} has failed", port_->info().name());
    return std::make_unique<UdRoute>(*port_, queue_, !handshake.dialled);
  }
  std::size_t poll(PacketSink& sink) override { return queue_.poll(sink); }
  void arm() override { queue_.arm(); }
  void disarm() override { queue_.disarm(); }

  std::string describe() const override {
    return fmt::format("verbs datagrams of {} bytes on {}, one queue pair for all peers", queue_.mtu(),
                       port_->info().name());
  }

 private:
  void on_event(const ibv_async_event& event) {
    const std::string_view name = ibv_event_type_str(event.event_type);
    if (event.event_type == IBV_EVENT_DEVICE_FATAL || event.event_type == IBV_EVENT_CQ_ERR ||
        event.event_type == IBV_EVENT_QP_FATAL) {
      events_.set(0);
      return queue_.fail(name);
    }
    best_effort([&] { log_.info("ud: {} reports: {}", port_->info().name(), name); });
  }

  const Log& log_;
  const rdma::PortList list_;
  std::unique_ptr<rdma::Port> port_;
  UdQueue queue_;
  Watch events_;
};

}  // namespace
}  // namespace weft::datagram

std::unique_ptr<weft::Link> weft::make_ud_link(const LinkContext& context) {
  return std::make_unique<datagram::Mux>(context, std::make_unique<datagram::UdWire>(context));
}

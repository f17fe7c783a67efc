// The rc link, which owns one Adapter for each port, and its channel, which negotiates a Connection and then forwards
// to it.
//
// The dialling end offers a queue pair on each of its ports. The passive end, which sees both lists of addresses, picks
// the pair of ports and GIDs, and answers with only that.
#include "link/rc/rc.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "link/rc/connection.hpp"

namespace weft {
namespace rc {
namespace {

constexpr std::size_t max_ports = 4;

struct CloseConnection {
  void operator()(Connection* connection) const { connection->close(); }
};
using ConnectionHandle = std::unique_ptr<Connection, CloseConnection>;

// One port, as described in an offer.
struct PortOffer {
  std::vector<rdma::DeviceAddress> addresses;
  QpAddress qp;
  std::uint32_t window;
  std::uint8_t reads;
  std::uint8_t paths;
};

std::uint8_t reads_in_flight(const Adapter& adapter) {
  const ibv_device_attr& device = adapter.port->device().orig_attr;
  return static_cast<std::uint8_t>(std::min({device.max_qp_rd_atom, device.max_qp_init_rd_atom, 255}));
}

void write_port(Writer& out, const Connection& connection, std::span<const rdma::Source> sources) {
  const Adapter& adapter = connection.adapter;
  rdma::pack_addresses(sources, out);
  out.put(connection.address()).put(adapter.tuning.window).put(reads_in_flight(adapter));
  out.put(static_cast<std::uint8_t>(adapter.port->plan().paths));
}

PortOffer read_port(Reader& in) {
  PortOffer remote{rdma::unpack_addresses(in), in.get<QpAddress>(), in.get<std::uint32_t>(), in.get<std::uint8_t>(),
                   in.get<std::uint8_t>()};
  if (remote.window == 0 || remote.paths == 0) {
    fail(Errc::invalid_argument, "the peer's offer has no window or no path");
  }
  return remote;
}

class RcChannel final : public Channel {
 public:
  RcChannel(std::vector<Adapter*> adapters, bool dialled, std::size_t& count)
      : adapters_(std::move(adapters)), dialled_(dialled), count_(count) {
    ++count_;
  }
  ~RcChannel() override { --count_; }

  void preview(const Offer& theirs) override;
  Offer offer() override;
  void accept(Offer theirs) override;
  bool probe() override { return connection_->probe(); }
  void start(Sink& sink, ControlSocket control) override { connection_->start(sink, std::move(control.socket)); }

  std::byte* reserve(std::size_t size) override { return connection_->reserve(size); }
  void commit(std::size_t size, Push push) override { connection_->commit(size, push); }
  void flush() override { connection_->flush(); }
  Headway headway() const noexcept override { return connection_->headway(); }
  RemoteAccess* remote_access() override { return &connection_->transfers(); }
  std::string port() const override { return connection_->adapter.port->info().name(); }

 private:
  struct Candidate {
    ConnectionHandle connection;
    std::vector<rdma::Source> sources;  // as they were offered; the port's may change meanwhile
  };

  void connect(const rdma::Route& route, const PortOffer& peer);

  ConnectionHandle connection_;
  const std::vector<Adapter*> adapters_;
  const bool dialled_;
  std::size_t& count_;
  std::vector<Candidate> candidates_;
  Writer answer_;
};

void RcChannel::preview(const Offer& theirs) {
  Reader in(theirs.bytes);
  std::vector<PortOffer> ports(in.get<std::uint8_t>());
  if (ports.empty() || ports.size() > max_ports) fail(Errc::invalid_argument, "the peer offers {} ports", ports.size());
  for (PortOffer& remote : ports) remote = read_port(in);

  struct Choice {
    Adapter* adapter;
    std::uint8_t remote;
    rdma::Route route;
  };
  std::optional<Choice> best;
  std::vector<std::string> reasons;
  for (Adapter* adapter : adapters_) {
    for (std::size_t remote = 0; remote < ports.size(); ++remote) {
      try {
        const rdma::Route route = adapter->port->route_to(ports[remote].addresses);
        if (!best || route.cost() < best->route.cost()) best = {adapter, static_cast<std::uint8_t>(remote), route};
      } catch (const Error& error) {
        reasons.push_back(fmt::format("{}: {}", adapter->port->info().name(), cause(error)));
      }
    }
  }
  if (!best) fail(Errc::unreachable, "{}", fmt::to_string(fmt::join(reasons, "; ")));

  const PortOffer& remote = ports[best->remote];
  connection_.reset(&best->adapter->add_connection());
  connect(best->route, remote);
  const auto address = std::ranges::find(remote.addresses, best->route.to) - remote.addresses.begin();
  answer_.put(best->remote).put(static_cast<std::uint8_t>(address));
  write_port(answer_, *connection_, {&best->route.from, 1});
}

Offer RcChannel::offer() {
  if (!dialled_) return {answer_.take()};
  Writer out;
  out.put(static_cast<std::uint8_t>(adapters_.size()));
  for (Adapter* adapter : adapters_) {
    candidates_.push_back({ConnectionHandle(&adapter->add_connection()), adapter->port->plan().sources});
    write_port(out, *candidates_.back().connection, candidates_.back().sources);
  }
  return {out.take()};
}

void RcChannel::accept(Offer theirs) {
  if (!dialled_) return;
  Reader in(theirs.bytes);
  const auto port = in.get<std::uint8_t>();
  const auto source = in.get<std::uint8_t>();
  const PortOffer remote = read_port(in);
  if (port >= candidates_.size() || source >= candidates_[port].sources.size()) {
    fail(Errc::invalid_argument, "the peer chose an address that was not offered");
  }
  connection_ = std::move(candidates_[port].connection);
  // This end's own rules and routes must agree.
  const rdma::Route route = rdma::choose_route({&candidates_[port].sources[source], 1}, remote.addresses,
                                               connection_->adapter.port->config());
  candidates_.clear();
  connect(route, remote);
}

void RcChannel::connect(const rdma::Route& route, const PortOffer& peer) {
  const Adapter& adapter = connection_->adapter;
  const QpParams params{.route = route,
                        .passive = !dialled_,
                        .reads = std::min(reads_in_flight(adapter), peer.reads),
                        .paths = std::min(static_cast<std::uint8_t>(adapter.port->plan().paths), peer.paths)};
  connection_->connect(params, peer.qp, peer.window);
  adapter.context.log.info("rc on {}: {}, MTU {}, {} path(s)", adapter.port->info().name(), route.str(),
                           rdma::bytes_in(route.mtu()), params.paths);
}

class RcLink final : public Link {
 public:
  explicit RcLink(const LinkContext& context) : context_(context), tuning_(context.settings) {
    std::vector<std::string> reasons;
    for (auto& port : rdma::open_ports(context.settings, context.log, max_ports)) {
      const std::string name = port->info().name();
      try {
        adapters_.push_back(std::make_unique<Adapter>(std::move(port), tuning_, context_));
      } catch (const Error& error) {
        reasons.push_back(fmt::format("{}: {}", name, cause(error)));
      }
    }
    if (adapters_.empty()) fail(Errc::unreachable, "{}", fmt::to_string(fmt::join(reasons, "; ")));
  }

  std::unique_ptr<Channel> open(const HandshakeInfo& handshake) override {
    if (channels_ >= tuning_.peer_limit) {
      fail(Errc::out_of_resources, "this worker has the {} rc peers that WEFT_IB_MAX_NUM_EPS allows", channels_);
    }
    std::vector<Adapter*> usable;
    for (const auto& adapter : adapters_) {
      const bool wanted = handshake.port.empty() || handshake.port == adapter->port->info().name();
      if (wanted && adapter->usable()) usable.push_back(adapter.get());
    }
    if (usable.empty()) fail(Errc::unreachable, "{} has gone down", handshake.port.empty() ? "every RDMA port" : "it");
    // Among ports whose routes are as good, the first is taken.
    std::ranges::sort(usable, {}, [&](const Adapter* adapter) {
      return std::pair(std::ranges::count(handshake.ports_in_use, adapter->port->info().name()),
                       std::ranges::find(adapters_, adapter, &std::unique_ptr<Adapter>::get));
    });
    return std::make_unique<RcChannel>(std::move(usable), handshake.dialled, channels_);
  }

  std::size_t poll() override {
    std::size_t work = 0;
    for (const auto& adapter : adapters_) work += adapter->poll();
    return work;
  }
  void arm() override {
    for (const auto& adapter : adapters_) adapter->arm();
  }
  void disarm() override {
    for (const auto& adapter : adapters_) adapter->disarm();
  }

  std::vector<std::string> ports() const override {
    std::vector<std::string> names;
    names.reserve(adapters_.size());
    for (const auto& adapter : adapters_) names.push_back(adapter->port->info().name());
    return names;
  }

  std::string describe() const override {
    std::string text = "reliable connections through";
    for (const auto& adapter : adapters_) text += " " + adapter->describe();
    return text;
  }

 private:
  const LinkContext context_;
  const Tuning tuning_;
  std::vector<std::unique_ptr<Adapter>> adapters_;
  std::size_t channels_ = 0;
};

}  // namespace
}  // namespace rc

std::unique_ptr<Link> make_rc_link(const LinkContext& context) { return std::make_unique<rc::RcLink>(context); }

}  // namespace weft

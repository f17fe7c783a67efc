// Implements RcChannel.
#include "link/rc/channel.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "link/best_effort.hpp"

namespace weft::rc {
namespace {

constexpr std::size_t most_offered_ports = 4;
constexpr std::uint8_t most_hasty_tries = 16;

std::size_t own_port(std::size_t index) { return index; }
std::size_t own_port(const Ports::Pair& pair) { return pair.own; }

std::uint8_t reads_in_flight(const Adapter& adapter) {
  const ibv_device_attr& device = adapter.port->device().orig_attr;
  return static_cast<std::uint8_t>(std::min({device.max_qp_rd_atom, device.max_qp_init_rd_atom, 255}));
}

}  // namespace

RcChannel::RcChannel(Ports& ports, const HandshakeInfo& handshake, std::size_t& count)
    : ports_(ports),
      dialled_(handshake.dialled),
      count_(count),
      try_(handshake.port_try),
      only_port_(handshake.port),
      ports_in_use_(handshake.ports_in_use.begin(), handshake.ports_in_use.end()) {
  ++count_;
}

RcChannel::~RcChannel() {
  --count_;
  if (on_trial_) best_effort([this] { ports_.note_probe(*on_trial_, connection_->has_heard()); });
}

// Calls `open` for each choice until it does not throw. If it always does, throws Error with all the reasons.
//
// A dialler repeats its dial while the listener lacks resources, perhaps for ever. Locked memory does not come back by
// waiting, so the passive end does not call it that.
template <class Choice, class Open>
void RcChannel::open_first(std::vector<Choice>& choices, Open open) const {
  std::vector<std::string> reasons;
  Errc code = Errc::unreachable;
  for (Choice& choice : choices) {
    try {
      return open(choice);
    } catch (const Error& error) {
      if (error.code() == Errc::out_of_resources && dialled_) code = Errc::out_of_resources;
      reasons.push_back(fmt::format("{}: {}", ports_.name(own_port(choice)), cause(error)));
    }
  }
  fail(code, "{}", fmt::to_string(fmt::join(reasons, "; ")));
}

void RcChannel::describe_port(Writer& out, std::span<const rdma::Source> sources, std::size_t choices) const {
  const Adapter& adapter = connection_->adapter;
  const rdma::Port& port = *adapter.port;
  PortOffer{rdma::addresses_of(sources), connection_->address(), adapter.window(), reads_in_flight(adapter),
            static_cast<std::uint8_t>(port.plan().paths)}
      .write(out);
  OfferExtension{adapter.tuning.keep_pinned_from, static_cast<std::uint32_t>(port.info().gigabits()),
                 static_cast<std::uint8_t>(std::min<std::size_t>(choices, UINT8_MAX)), port.info().name()}
      .write(out);
}

Offer RcChannel::offer() {
  if (!dialled_) return {answer_.take()};
  std::vector<std::size_t> choices;
  for (std::size_t index = try_.port; index < ports_.size(); ++index) {
    if (only_port_.empty() || only_port_ == ports_.name(index)) choices.push_back(index);
  }
  open_first(choices, [this](std::size_t index) {
    connection_.reset(&ports_.open(index).add_connection());
    if (std::exchange(try_.port, index) != index) try_.failed_on_port = 0;
  });
  offered_ = connection_->adapter.port->plan().sources;
  Writer out;
  out.put(std::uint8_t{1});
  describe_port(out, offered_, 1);
  return {out.take()};
}

void RcChannel::preview(const Offer& theirs) {
  Reader in(theirs.bytes);
  std::vector<PortOffer> offered(in.get<std::uint8_t>());
  if (offered.empty() || offered.size() > most_offered_ports) {
    fail(Errc::invalid_argument, "the peer offers {} ports", offered.size());
  }
  for (PortOffer& remote : offered) remote = PortOffer::read(in);
  const OfferExtension extension = OfferExtension::read(in);

  std::vector<Ports::Pair> pairs = ports_.pairs_for(offered, extension, ports_in_use_);
  open_first(pairs, [&](Ports::Pair& pair) {
    Adapter& adapter = ports_.open(pair.own);
    pair.route = adapter.port->route_to(offered[pair.remote].addresses);
    connection_.reset(&adapter.add_connection());
    connect(pair.route, offered[pair.remote], extension);
    on_trial_ = pair;
  });
  const Ports::Pair& pair = on_trial_.value();
  const std::vector<rdma::DeviceAddress>& addresses = offered[pair.remote].addresses;
  const auto address = std::ranges::find(addresses, pair.route.to) - addresses.begin();
  answer_.put(static_cast<std::uint8_t>(pair.remote)).put(static_cast<std::uint8_t>(address));
  describe_port(answer_, {&pair.route.from, 1}, pairs.size());
}

void RcChannel::accept(Offer theirs) {
  if (!dialled_) return;
  Reader in(theirs.bytes);
  const auto port = in.get<std::uint8_t>();
  const auto source = in.get<std::uint8_t>();
  const PortOffer remote = PortOffer::read(in);
  const OfferExtension extension = OfferExtension::read(in);
  if (port != 0 || source >= offered_.size()) {
    fail(Errc::invalid_argument, "the peer chose an address that was not offered");
  }
  peer_choices_ = std::max<std::uint8_t>(extension.choices, 1);
  // This end's own rules and routes must agree.
  connect(rdma::choose_route({&offered_[source], 1}, remote.addresses, connection_->adapter.port->config()), remote,
          extension);
}

// A hasty probe may fail only because its packet was lost. So the first port that got an answer has one more try at
// the end, unless it was the only pair and has had all the time.
std::optional<PortTry> RcChannel::next_try() const {
  if (try_.is_last) return std::nullopt;
  PortTry next = try_;
  if (peer_choices_ != 0) {
    next.first_answered = try_.first_answered.value_or(try_.port);
    ++next.failed;
  }
  if (++next.failed_on_port >= peer_choices_) {
    ++next.port;
    next.failed_on_port = 0;
  }
  if (connection_ && next.port < ports_.size() && next.failed < most_hasty_tries) return next;
  if (!try_.first_answered) return std::nullopt;
  return PortTry{.port = *try_.first_answered, .is_last = true};
}

void RcChannel::start(Sink& sink, ControlSocket control) {
  if (const std::optional<Ports::Pair> pair = std::exchange(on_trial_, {})) ports_.note_probe(*pair, true);
  connection_->start(sink, std::move(control.socket));
}

void RcChannel::connect(const rdma::Route& route, const PortOffer& peer, const OfferExtension& extension) {
  const Adapter& adapter = connection_->adapter;
  const QpParams params{.route = route,
                        .passive = !dialled_,
                        .reads = std::min(reads_in_flight(adapter), peer.reads),
                        .paths = std::min(static_cast<std::uint8_t>(adapter.port->plan().paths), peer.paths),
                        .peer_keeps_pinned_from = extension.keeps_pinned_from};
  connection_->connect(params, peer.qp, peer.window);
  adapter.context.log.info("rc on {}: {}, MTU {}, {} path(s)", adapter.port->info().name(), route.str(),
                           rdma::bytes_in(route.mtu()), params.paths);
}

}  // namespace weft::rc

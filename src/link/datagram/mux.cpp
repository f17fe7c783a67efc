#include "link/datagram/mux.hpp"

#include <algorithm>

namespace weft::datagram {
namespace {

constexpr std::size_t max_graves = 64;

}  // namespace

Mux::Mux(const LinkContext& context, std::unique_ptr<Wire> wire, std::function<Time()> clock)
    : context_(context),
      wire_(std::move(wire)),
      clock_(std::move(clock)),
      patience_(context.settings.duration("peer_timeout")),
      train_(std::make_unique_for_overwrite<std::byte[]>(Train::max_bytes)),
      alarm_(context.reactor, [this] { alarm_at_ = never; }) {}  // the poll that follows does the work

std::unique_ptr<Channel> Mux::open(const HandshakeInfo& handshake) {
  return std::make_unique<Connection>(*this, wire_->open(handshake), handshake);
}

Connection* Mux::find(ConstSpan packet) {
  if (packet.size() < sizeof(Header)) return nullptr;
  const auto found = connections_.find(load<Header>(packet.data()).connection);
  return found == connections_.end() ? nullptr : found->second;
}

void Mux::Grave::tell() const {
  if (route->room() != 0) route->send({reset, reset.size(), {}});
}

void Mux::bury(std::uint64_t id, std::unique_ptr<Route> route, ConstSpan reset) {
  if (graves_.size() == max_graves) graves_.pop_front();
  graves_.push_back({id, std::move(route), {reset.begin(), reset.end()}});
  graves_.back().tell();
}

// A grave's reset is sealed if its channel was. Any other is no longer than what it answers. None is answered in turn.
void Mux::turn_away(ConstSpan packet) {
  ++context_.drops;
  if (packet.size() < sizeof(Header)) return;
  const auto stale = load<Header>(packet.data());
  if (stale.kind == Kind::reset) return;
  const auto grave = std::ranges::find(graves_, stale.connection, &Grave::id);
  if (grave != graves_.end()) return grave->tell();
  if (!parse_packet(packet)) return;
  const Header reset{.connection = stale.connection ^ 1, .number = ~std::uint64_t{0}, .kind = Kind::reset};
  wire_->answer(bytes_of(reset));
}

bool Mux::on_packets(Span bytes, std::size_t stride) {
  if (bytes.empty()) ++context_.drops;
  const Time now = clock_();
  bool more = true;
  for (std::size_t at = 0; at < bytes.size(); at += stride) {
    const Span packet = bytes.subspan(at, std::min(stride, bytes.size() - at));
    Connection* const connection = find(packet);
    if (connection == nullptr) {
      turn_away(packet);
      continue;
    }
    if (!connection->receive(packet, now)) ++context_.drops;
    more = more && !connection->paused();
    enlist(*connection);
  }
  return more;
}

void Mux::on_refused(ConstSpan packet) {
  if (packet.size() < sizeof(Header)) return;
  Header ours = load<Header>(packet.data());
  ours.connection ^= 1;
  if (Connection* const connection = find(bytes_of(ours))) connection->refused();
}

void Mux::enlist(Connection& connection) {
  if (!connection.Hook<>::is_linked()) enlisted_.push_back(connection);
}

// A deadline that moves away is left where it was filed, which costs one needless visit and no work per packet.
void Mux::file(Connection& connection, Time when) {
  if (when >= connection.filed()) return;
  connection.refile(when);
  agenda_.insert(connection);
  if (armed_ && !polling_ && when < alarm_at_) alarm_.set(alarm_at_ = when);
}

std::size_t Mux::serve_enlisted(Time now) {
  std::size_t work = 0;
  List<Connection> turn;
  turn.swap(enlisted_);
  while (!turn.empty()) {
    Connection& connection = turn.front();
    turn.pop_front();
    work += connection.serve(now);
  }
  return work;
}

std::size_t Mux::poll() {
  ++round_;
  polling_ = true;
  std::size_t work = enlisted_.empty() ? 0 : serve_enlisted(clock_());
  work += wire_->poll(*this);
  if (!agenda_.empty() || !enlisted_.empty()) {
    const Time now = clock_();
    while (deadline() <= now) {
      Connection& connection = *agenda_.begin();
      connection.refile(never);
      enlist(connection);
    }
    work += serve_enlisted(now);
    // One channel's sink may have sent on another, whose turn had passed.
    if (!enlisted_.empty()) work += serve_enlisted(now);
  }
  polling_ = false;
  if (armed_ && deadline() != alarm_at_) alarm_.set(alarm_at_ = deadline());
  return work;
}

void Mux::arm() {
  armed_ = true;
  if (deadline() != alarm_at_) alarm_.set(alarm_at_ = deadline());
  wire_->arm();
}

void Mux::disarm() {
  armed_ = false;
  alarm_.set(alarm_at_ = never);
  wire_->disarm();
}

}  // namespace weft::datagram

// Implements Mux.
#include "link/datagram/mux.hpp"

#include <algorithm>

#include "link/idle_probes.hpp"

namespace weft::datagram {
namespace {

// A ping follows the last packet after one to two periods, and at most three on a new connection.
Duration sweep_period(const Wire& wire, const Settings& settings) {
  const Duration keepalive = keepalive_time(settings);
  return wire.needs_keepalive() && keepalive != forever ? keepalive / 3 : forever;
}

}  // namespace

Mux::Mux(const LinkContext& context, std::unique_ptr<Wire> wire, std::function<Time()> clock)
    : context_(context),
      wire_(std::move(wire)),
      clock_(std::move(clock)),
      peer_timeout_(context.settings.duration("peer_timeout")),
      send_buffer_(std::make_unique_for_overwrite<std::byte[]>(PacketBatch::max_bytes)),
      time_wait_(peer_timeout_),
      sweep_(context.reactor, sweep_period(*wire_, context.settings)),
      timer_(context.reactor, [this] { timer_due_ = never; }) {}  // only wakes the worker; its poll does the work

std::unique_ptr<Channel> Mux::open(const HandshakeInfo& handshake) {
  return std::make_unique<Connection>(*this, wire_->open(handshake), handshake, pool_, peer_timeout_);
}

Connection* Mux::find(ConstSpan packet) {
  if (packet.size() < sizeof(Header)) return nullptr;
  const auto found = connections_.find(load<Header>(packet.data()).connection);
  return found == connections_.end() ? nullptr : found->second;
}

void Mux::enter_time_wait(std::uint64_t id, std::unique_ptr<Route> route, ConstSpan reset, bool awaited) {
  time_wait_.add(id, std::move(route), reset, awaited, clock_());
  wake_by(time_wait_.deadline());
}

// Drops a packet with an unknown id, and answers with a reset. A connection in time-wait has its own, encrypted if the
// connection was. Otherwise it is a bare header, so it cannot amplify traffic. A reset is never answered.
void Mux::reject_unknown(ConstSpan packet) {
  const bool has_header = packet.size() >= sizeof(Header);
  const auto stale = has_header ? load<Header>(packet.data()) : Header{};
  if (stale.kind == Kind::reset && time_wait_.on_peer_gone(stale.connection)) return;  // expected, so not counted
  ++context_.drops;
  if (!has_header || stale.kind == Kind::reset || time_wait_.answer(stale.connection) || !parse_packet(packet)) return;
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
      reject_unknown(packet);
      continue;
    }
    if (!connection->receive(packet, now)) ++context_.drops;
    more = more && !connection->paused();
    schedule(*connection);
  }
  return more;
}

void Mux::on_refused(ConstSpan packet) {
  if (packet.size() < sizeof(Header)) return;
  Header ours = load<Header>(packet.data());
  ours.connection ^= 1;
  if (Connection* const connection = find(bytes_of(ours))) return connection->on_refused();
  time_wait_.on_peer_gone(ours.connection);
}

void Mux::schedule(Connection& connection) {
  if (!connection.Hook<>::is_linked()) scheduled_.push_back(connection);
}

// A deadline is only ever moved earlier. Keeping a stale one costs one needless progress() call, but saves updating the
// tree for each packet.
void Mux::schedule_at(Connection& connection, Time when) {
  if (when >= connection.deadline()) return;
  connection.set_deadline(when);
  deadlines_.insert(connection);
  wake_by(when);
}

void Mux::wake_by(Time when) {
  if (armed_ && !polling_ && when < timer_due_) timer_.set(timer_due_ = when);
}

std::size_t Mux::run_scheduled(Time now) {
  std::size_t work = 0;
  List<Connection> due;
  due.swap(scheduled_);
  while (!due.empty()) {
    Connection& connection = due.front();
    due.pop_front();
    work += connection.progress(now);
  }
  return work;
}

std::size_t Mux::poll() {
  ++poll_count_;
  polling_ = true;
  std::size_t work = scheduled_.empty() ? 0 : run_scheduled(clock_());
  work += wire_->poll(*this);
  if (!deadlines_.empty() || !scheduled_.empty() || time_wait_.deadline() != never) {
    const Time now = clock_();
    if (time_wait_.deadline() <= now) time_wait_.repeat(now);
    while (connections_deadline() <= now) {
      Connection& connection = *deadlines_.begin();
      connection.set_deadline(never);
      schedule(connection);
    }
    work += run_scheduled(now);
    // One connection's sink may have sent on another that had already run.
    if (!scheduled_.empty()) work += run_scheduled(now);
  }
  polling_ = false;
  if (armed_ && deadline() != timer_due_) timer_.set(timer_due_ = deadline());
  return work;
}

void Mux::arm() {
  armed_ = true;
  if (deadline() != timer_due_) timer_.set(timer_due_ = deadline());
  wire_->arm();
}

void Mux::disarm() {
  armed_ = false;
  timer_.set(timer_due_ = never);
  wire_->disarm();
}

}  // namespace weft::datagram

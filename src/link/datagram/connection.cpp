#include "link/datagram/connection.hpp"

#include <algorithm>
#include <bit>

#include "link/datagram/mux.hpp"

namespace weft::datagram {
namespace {

constexpr std::size_t least_window = 32 << 10;
constexpr std::size_t most_window = 4 << 20;
static_assert(least_window > 2 * (sizeof(Record) + max_frame) && most_window / room_unit <= 0xffff);
static_assert(Route::least_mtu > sizeof(Header) + Seal::tag_size && Train::max_bytes <= Store::floor);

constexpr Duration probe_interval = 20ms;
// After the keeper had to send the tail of a burst, this many frames that would have been held are not.
constexpr unsigned write_through = 64;

constexpr std::string_view no_memory = "this process has no memory left for its packets";

}  // namespace

Connection::Connection(Mux& mux, std::unique_ptr<Route> route, const HandshakeInfo& handshake)
    : mux_(mux),
      route_(std::move(route)),
      id_(random_value<std::uint64_t>()),
      sender_(mux.store_, mux.patience_),
      receiver_(mux.store_),
      dialled_(handshake.dialled) {
  if (!handshake.encrypt) return;
  const auto seal_of = [&](bool dialler) {
    return Seal(handshake.tls->export_key(dialler ? "EXPORTER-weft-dialler" : "EXPORTER-weft-acceptor"));
  };
  seals_ = std::make_unique<Seals>(Seals{seal_of(dialled_), seal_of(!dialled_)});
}

Connection::~Connection() {
  if (!accepted_) return;
  mux_.connections_.erase(id_);
  transmit(mux_.clock_(), false);
  if (const ConstSpan reset = make_control(Kind::reset); !reset.empty()) mux_.bury(id_, std::move(route_), reset);
}

std::size_t Connection::window() const {
  return std::bit_floor(std::clamp(route_->capacity(), least_window, most_window));
}

std::size_t Connection::max_body() const {
  return (std::min(route_->mtu(), Train::max_bytes) - overhead()) / grain * grain;
}

Offer Connection::offer() {
  Writer ours;
  ours.put(id_).put(static_cast<std::uint32_t>(window()));
  route_->offer(ours);
  return {.bytes = ours.take()};
}

void Connection::accept(Offer theirs) {
  Reader reader(theirs.bytes);
  id_ = ((id_ ^ reader.get<std::uint64_t>()) & ~std::uint64_t{1}) | (dialled_ ? 1 : 0);
  const std::size_t their_window = reader.get<std::uint32_t>();
  if (their_window < least_window || their_window > most_window || !std::has_single_bit(their_window)) {
    fail(Errc::peer_failed, "it offers a window of {} bytes", their_window);
  }
  route_->accept(reader);
  sender_.open(their_window, max_body());
  receiver_.open(window());
  accepted_ = mux_.connections_.emplace(id_, this).second;
  if (!accepted_) fail(Errc::peer_failed, "its connection id is in use");
}

// The ping is as long as any packet will be, so that a path which swallows those is not taken.
bool Connection::probe() {
  if (!ending_.empty()) fail(Errc::unreachable, "{}", ending_);
  if (sender_.answered()) return true;
  if (const Time now = mux_.clock_(); now >= next_probe_ && send_control(Kind::ping, max_body())) {
    next_probe_ = now + probe_interval;
  }
  return false;
}

void Connection::start(Sink& sink, ControlSocket /*closed on return*/) {
  sink_ = &sink;
  mux_.enlist(*this);
}

std::byte* Connection::reserve(std::size_t size) { return sender_.reserve(size); }

void Connection::commit(std::size_t size, Push push) {
  sender_.commit(size);
  queued(push);
}

BulkResult Connection::write_bulk(StreamId stream, Cursor& source) {
  if (!sender_.write_bulk(stream, source)) return BulkResult::blocked;
  queued(Push::flushed);
  return BulkResult::moved;
}

void Connection::queued(Push push) {
  if (mux_.polling_) return mux_.enlist(*this);
  if (push == Push::first && (pushed_in_ != mux_.round_ || through_ != 0)) {
    if (std::exchange(pushed_in_, mux_.round_) == mux_.round_) --through_;
    return flush();
  }
  if (sender_.unsent() >= Train::max_bytes) transmit(mux_.clock_(), true);
  if (push == Push::flushed || std::exchange(holding_, true)) return;
  mux_.enlist(*this);
  mux_.context_.reactor.left_tail();
}

void Connection::flush() {
  if (mux_.polling_ || sender_.unsent() == 0) return;
  transmit(mux_.clock_(), false);
  // What the windows or the wire kept back needs a poll to leave.
  if (sender_.unsent() != 0) mux_.context_.reactor.left_tail();
}

void Connection::end(std::string_view why) {
  if (ending_.empty()) ending_ = why;
  mux_.enlist(*this);
}

// Anyone on the path could forge the report, so a sealed channel waits for its timeout.
void Connection::refused() {
  if (!seals_) end("nothing listens at its address any more");
}

void Connection::begin_round() {
  if (std::exchange(delivered_in_, mux_.round_) != mux_.round_) receiver_.resume();
}

bool Connection::receive(Span bytes, Time now) try {
  if (seals_) {
    if (!seals_->in.open(bytes)) return false;
    bytes = bytes.first(bytes.size() - Seal::tag_size);
  }
  const std::optional<Packet> packet = parse_packet(bytes);
  if (!packet || !ending_.empty() || !replays_.admit(packet->header.number)) return false;
  if (packet->header.kind == Kind::reset) {
    end("it has closed the connection");
    return true;
  }
  if (!sender_.acknowledge(*packet, next_number_, now)) return false;
  begin_round();
  return packet->header.kind == Kind::ack || receiver_.take(*packet, sink_, now);
} catch (const std::bad_alloc&) {
  end(no_memory);
  return false;
}

std::size_t Connection::serve(Time now) {
  std::size_t work = 0;
  if (sink_ != nullptr && receiver_.has_backlog()) {
    begin_round();
    receiver_.deliver_backlog(*sink_, now);
    ++work;
  }
  const bool broken = receiver_.status() == RecordReader::Status::broken;
  if (broken) end("it sent a malformed record");
  if (ending_.empty() && sender_.deadline() <= now) {
    const Sender::Remedy remedy = sender_.expire(now);
    if (remedy == Sender::Remedy::give_up) end("it has acknowledged nothing for the length of WEFT_PEER_TIMEOUT");
    ping_due_ = remedy == Sender::Remedy::ping;
  }
  if (holding_ && mux_.context_.reactor.standing_in()) through_ = write_through;
  work += transmit(now, false);
  if (sink_ == nullptr) return work;
  if (receiver_.has_backlog() && !broken) {
    mux_.enlist(*this);
  } else if (!ending_.empty()) {
    std::exchange(sink_, nullptr)->on_closed(ending_);
    ++work;
  }
  return work;
}

void Connection::refile(Time when) {
  AgendaHook::unlink();
  filed_ = when;
}

// Returns how many packets left.
std::size_t Connection::transmit(Time now, bool only_full) try {
  if (!ending_.empty()) return 0;
  const std::uint64_t first = next_number_;
  while (sender_.ready() && send_train(now, only_full) != 0) {
  }
  if (ping_due_ && send_control(Kind::ping)) ping_due_ = false;
  if (receiver_.ack_due() <= now) send_control(Kind::ack);
  if (!only_full) holding_ = false;
  sender_.await_answer(now);
  // Whatever is still due found no room on the wire. It is tried at each poll, not by the clock.
  const bool ack_blocked = receiver_.ack_due() <= now;
  if (sender_.ready() || ping_due_ || ack_blocked) mux_.enlist(*this);
  mux_.file(*this, std::min(sender_.deadline(), ack_blocked ? never : receiver_.ack_due()));
  return next_number_ - first;
} catch (const std::bad_alloc&) {
  end(no_memory);
  return 0;
}

Header Connection::next_header(Kind kind) { return {.connection = id_ ^ 1, .number = next_number_++, .kind = kind}; }

bool Connection::seal(Span packet) {
  if (!seals_ || seals_->out.close(packet)) return true;
  end("OpenSSL failed to encrypt a packet");
  return false;
}

std::size_t Connection::send_train(Time now, bool only_full) {
  const std::size_t body = max_body();
  const std::size_t stride = body + overhead();
  const std::size_t most = std::min({route_->room(), Train::max_packets, Train::max_bytes / stride});
  if (only_full && sender_.unsent() < most * body) return 0;
  std::byte* const begin = mux_.train_.get();
  std::byte* at = begin;
  ConstSpan tail;
  std::size_t count = 0;
  while (count < most) {
    const std::optional<Sender::Slice> slice = sender_.next(body, next_number_, now);
    if (!slice) break;
    Header header = next_header(Kind::data);
    header.offset = static_cast<std::uint32_t>(slice->offset);
    header.flags = slice->urgent ? flag_urgent : 0;
    receiver_.stamp(header, {});
    store(at, header);
    auto [front, back] = sender_.bytes(*slice);
    if (!seals_ && slice->size > Train::max_bytes / 2) tail = std::exchange(back.empty() ? front : back, {});
    std::ranges::copy(back, std::ranges::copy(front, at + sizeof(Header)).out);
    const Span packet(at, front.size() + back.size() + overhead());
    if (!seal(packet)) return 0;
    at += packet.size();
    ++count;
    if (slice->size < body) break;
  }
  if (count != 0) route_->send({ConstSpan(begin, at), stride, tail});
  return count;
}

// Empty if it could not be sealed.
ConstSpan Connection::make_control(Kind kind, std::size_t padding) {
  std::byte* const begin = mux_.train_.get();
  Header header = next_header(kind);
  std::memset(begin + sizeof(Header), 0, padding);
  const Span ranges(begin + sizeof(Header), kind == Kind::ack ? max_body() : 0);
  const Span packet(begin, overhead() + padding + receiver_.stamp(header, ranges));
  if (kind == Kind::ping) header.flags |= flag_urgent;
  store(begin, header);
  return seal(packet) ? packet : Span();
}

bool Connection::send_control(Kind kind, std::size_t padding) {
  if (route_->room() == 0) return false;
  if (const ConstSpan packet = make_control(kind, padding); !packet.empty()) route_->send({packet, packet.size(), {}});
  return true;
}

}  // namespace weft::datagram

// Implements datagram::Connection.
#include "link/datagram/connection.hpp"

#include <algorithm>
#include <bit>

#include "link/best_effort.hpp"
#include "link/datagram/mux.hpp"

namespace weft::datagram {
namespace {

constexpr std::size_t min_window = 32 << 10;
constexpr std::size_t max_window = 4 << 20;
static_assert(min_window > 2 * (sizeof(Record) + max_frame) && max_window / room_unit <= 0xffff);
static_assert(Route::min_mtu > sizeof(Header) + PacketCipher::tag_size &&
              PacketBatch::max_bytes <= BlockPool::guaranteed);

constexpr Duration probe_interval = 20ms;
constexpr unsigned max_refused_probes = 25;  // a firewall that drops at random gives the same error

constexpr std::string_view no_memory = "this process has no memory left for its packets";

}  // namespace

Connection::Connection(Mux& mux, std::unique_ptr<Route> route, const HandshakeInfo& handshake, BlockPool& pool,
                       Duration peer_timeout)
    : mux_(mux),
      route_(std::move(route)),
      offered_id_(random_value<std::uint64_t>()),
      sender_(pool, peer_timeout),
      receiver_(pool),
      dialled_(handshake.dialled) {
  if (!handshake.encrypt) return;
  const auto cipher_of = [&](bool dialler) {
    return PacketCipher(handshake.tls->export_key(dialler ? "EXPORTER-weft-dialler" : "EXPORTER-weft-acceptor"));
  };
  ciphers_ = std::make_unique<Ciphers>(Ciphers{cipher_of(dialled_), cipher_of(!dialled_)});
}

Connection::~Connection() {
  if (!accepted_) return;
  mux_.remove(id_);
  // An acceptor that has heard nothing does not know that its route leads to the peer.
  if (!dialled_ && replays_.empty() && next_number_ == 1 && sink_ == nullptr) return;
  transmit(mux_.now(), false);
  if (const ConstSpan reset = make_control(Kind::reset); !reset.empty()) {
    mux_.enter_time_wait(id_, std::move(route_), reset, !peer_gone_ && !replays_.empty());
  }
}

std::size_t Connection::window() const {
  return std::bit_floor(std::clamp(route_->capacity(), min_window, max_window));
}

std::size_t Connection::max_body() const {
  return (std::min({route_->mtu(), sender_.mtu(), PacketBatch::max_bytes}) - overhead()) / alignment * alignment;
}

Offer Connection::offer() {
  Writer ours;
  ours.put(offered_id_).put(static_cast<std::uint32_t>(window()));
  route_->offer(ours);
  return {.bytes = ours.take()};
}

void Connection::accept(Offer theirs) {
  Reader reader(theirs.bytes);
  id_ = ((offered_id_ ^ reader.get<std::uint64_t>()) & ~std::uint64_t{1}) | (dialled_ ? 1 : 0);
  const std::size_t their_window = reader.get<std::uint32_t>();
  if (their_window < min_window || their_window > max_window || !std::has_single_bit(their_window)) {
    fail(Errc::peer_failed, "it offers a window of {} bytes", their_window);
  }
  route_->accept(reader);
  sender_.open(their_window, max_body());
  receiver_.open(window());
  accepted_ = mux_.add(id_, *this);
  if (!accepted_) fail(Errc::peer_failed, "its connection id is in use");
}

// Only a ping of the full packet size counts, so that a path which drops large packets fails the probe.
bool Connection::probe() {
  if (peer_gone_)
    fail(Errc::unreachable, "its packets are refused: a proxy, a port mapping or a firewall is in the way");
  if (!close_reason_.empty()) fail(Errc::unreachable, "{}", close_reason_);
  const SizeProbe::Verdict verdict = size_probe_.judge(sender_.largest_acked());
  if (verdict == SizeProbe::Verdict::passes) return true;
  if (verdict == SizeProbe::Verdict::black_hole) fail(Errc::unreachable, "{}", black_hole_text);
  const Time now = mux_.now();
  if (now < next_probe_) return false;
  bool refused = true;
  const auto ping = [&](bool large) {
    next_number_ = SizeProbe::number_for(large, next_number_);
    const bool had_room = send_control(Kind::ping, large ? max_body() : 0);
    refused = refused && had_room && route_->send_error() != 0;
    return had_room;
  };
  if (size_probe_.begin_round()) ping(false);
  if (ping(true)) next_probe_ = now + probe_interval;
  if (!refused) {
    refused_probes_ = 0;
  } else if (++refused_probes_ >= max_refused_probes) {
    fail(Errc::unreachable, "nothing came back over it: {}", explain_silence());
  }
  return false;
}

void Connection::start(Sink& sink, ControlSocket /*closed on return*/) {
  sink_ = &sink;
  mux_.keep_alive(*this);
  mux_.schedule(*this);
}

std::byte* Connection::reserve(std::size_t size) {
  std::byte* const room = sender_.reserve(size);
  if (room == nullptr) on_full();
  return room;
}

// An empty sender lacks room only if it got no memory, and then no acknowledgement will come to make some.
void Connection::on_full() {
  if (sender_.empty()) close(no_memory);
}

void Connection::commit(std::size_t size, Push push) {
  sender_.commit(size);
  after_commit(push);
}

bool Connection::merges_stream(std::size_t size, Push push) {
  return write_through_.merges_stream(size, push, mux_.poll_count());
}

BulkResult Connection::write_bulk(StreamId stream, Cursor& source) {
  if (!sender_.write_bulk(stream, source)) {
    on_full();
    return BulkResult::blocked;
  }
  after_commit(Push::flushed);
  return BulkResult::moved;
}

// Decides whether what was just queued is sent now or batched.
void Connection::after_commit(Push push) {
  if (mux_.polling()) return mux_.schedule(*this);
  if (write_through_.take(push, mux_.poll_count())) return flush();
  if (sender_.unsent() >= PacketBatch::max_bytes) transmit(mux_.now(), true);
  if (push == Push::flushed || std::exchange(batching_, true)) return;
  mux_.schedule(*this);
  mux_.reactor().sleep().output_held();
}

void Connection::flush() {
  if (mux_.polling() || sender_.unsent() == 0) return;
  transmit(mux_.now(), false);
  // Whatever the windows or the wire held back is sent by a later poll.
  if (sender_.unsent() != 0) mux_.reactor().sleep().output_held();
}

Headway Connection::headway() const noexcept {
  Headway headway = sender_.headway();
  headway.received = receiver_.received();
  return headway;
}

std::string Connection::explain_silence() const noexcept {
  std::string why;
  best_effort([&] {
    if (sender_.suspects_black_hole()) {
      why = black_hole_text;
    } else if (const int error = route_->send_error(); error != 0) {
      why = "this host refuses to send the packets (sendto or sendmsg: " + errno_text(error) + ")";
    }
  });
  return why;
}

// No answer is demanded, since a stopped peer gives none. One that has gone is reported by a reset or by ICMP.
void Connection::on_sweep() {
  if (std::exchange(number_at_sweep_, next_number_) == next_number_ && close_reason_.empty()) send_control(Kind::ping);
}

void Connection::close(std::string_view why) {
  if (close_reason_.empty()) close_reason_ = why;
  mux_.schedule(*this);
  if (!mux_.polling()) mux_.reactor().sleep().output_held();
}

// Anyone on the path can forge ICMP, and a NAT sends it for a mapping that it has forgotten. So on an encrypted or a
// translated connection it only makes the peer prove that it lives.
void Connection::on_refused() {
  if (!ciphers_ && !route_->translated()) {
    peer_gone_ = true;
    close("nothing listens at its address any more");
  } else if (sink_ != nullptr) {
    sender_.demand_ack(mux_.now());
    mux_.schedule(*this);
  }
}

void Connection::on_timeout(Time now) {
  const Sender::TimeoutAction action = sender_.on_timeout(now, next_number_, overhead());
  ping_due_ = action == Sender::TimeoutAction::ping;
  if (action != Sender::TimeoutAction::give_up) return;
  close(sender_.suspects_black_hole() ? black_hole_text
                                      : "it has acknowledged nothing for the length of WEFT_PEER_TIMEOUT");
}

// A sink that asked for a pause gets input again in the next poll.
void Connection::resume_delivery() {
  if (std::exchange(resumed_in_poll_, mux_.poll_count()) != mux_.poll_count()) receiver_.resume();
}

bool Connection::receive(Span bytes, Time now) try {
  if (ciphers_) {
    if (!ciphers_->in.open(bytes)) return false;
    bytes = bytes.first(bytes.size() - PacketCipher::tag_size);
  }
  const std::optional<Packet> packet = parse_packet(bytes);
  if (!packet) return false;
  if (packet->header.kind == Kind::reset) {  // it may come several times
    peer_gone_ = true;
    close("it has ended the connection, or given this end up");
    return true;
  }
  if (!close_reason_.empty() || !replays_.admit(packet->header.number)) return false;
  if (!sender_.on_ack(*packet, next_number_, now)) return false;
  // Pings and retransmissions are urgent, and a dialler whose address has been translated anew soon sends one.
  if ((packet->header.flags & flag_urgent) != 0 && !dialled_) route_->follow_source();
  resume_delivery();
  return packet->header.kind == Kind::ack || receiver_.on_packet(*packet, sink_, now);
} catch (const std::bad_alloc&) {
  close(no_memory);
  return false;
}

std::size_t Connection::progress(Time now) {
  std::size_t work = 0;
  if (sink_ != nullptr && receiver_.has_backlog()) {
    resume_delivery();
    receiver_.deliver_backlog(*sink_, now);
    ++work;
  }
  const bool broken = receiver_.status() >= RecordReader::Status::malformed;
  if (broken) close(receiver_.status() == RecordReader::Status::malformed ? "it sent a malformed record" : no_memory);
  if (close_reason_.empty() && sender_.deadline() <= now) on_timeout(now);
  const bool for_absent_owner = batching_ && mux_.reactor().sleep().keeper_drives();
  work += transmit(now, false);
  if (for_absent_owner) write_through_.keeper_flushed();
  if (sink_ == nullptr) return work;
  if (receiver_.has_backlog() && !broken) {
    mux_.schedule(*this);
  } else if (!close_reason_.empty()) {
    std::exchange(sink_, nullptr)->on_closed(close_reason_);
    ++work;
  }
  return work;
}

void Connection::set_deadline(Time when) {
  DeadlineHook::unlink();
  deadline_ = when;
}

// Sends data, then any ping or ack that is due, and returns the number of packets. With `only_full`, data that does not
// fill a batch is held back.
std::size_t Connection::transmit(Time now, bool only_full) try {
  if (!close_reason_.empty()) return 0;
  const std::uint64_t first = next_number_;
  while (sender_.ready() && send_batch(now, only_full) != 0) {
  }
  if (ping_due_ && send_control(Kind::ping)) ping_due_ = false;
  if (receiver_.ack_due() <= now) send_control(Kind::ack);
  if (!only_full) batching_ = false;
  sender_.start_timer(now);
  // Anything still due found no room on the wire. Retry it in each poll instead of setting a deadline.
  const bool ack_blocked = receiver_.ack_due() <= now;
  if (sender_.ready() || ping_due_ || ack_blocked) mux_.schedule(*this);
  mux_.schedule_at(*this, std::min(sender_.deadline(), ack_blocked ? never : receiver_.ack_due()));
  return next_number_ - first;
} catch (const std::bad_alloc&) {
  close(no_memory);
  return 0;
}

Header Connection::next_header(Kind kind) { return {.connection = id_ ^ 1, .number = next_number_++, .kind = kind}; }

bool Connection::seal(Span packet) {
  if (!ciphers_ || ciphers_->out.seal(packet)) return true;
  close("OpenSSL failed to encrypt a packet");
  return false;
}

std::size_t Connection::send_batch(Time now, bool only_full) {
  const std::size_t body = max_body();
  const std::size_t stride = body + overhead();
  const std::size_t max_packets = std::min({route_->room(), PacketBatch::max_packets, PacketBatch::max_bytes / stride});
  if (only_full && sender_.unsent() < max_packets * body) return 0;
  std::byte* const begin = mux_.send_buffer();
  std::byte* at = begin;
  ConstSpan tail;
  std::size_t count = 0;
  while (count < max_packets) {
    const std::optional<Sender::Slice> slice = sender_.next(body, next_number_, now);
    if (!slice) break;
    Header header = next_header(Kind::data);
    header.offset = static_cast<std::uint32_t>(slice->offset);
    header.flags = slice->urgent ? flag_urgent : 0;
    receiver_.write_ack(header, {});
    store(at, header);
    auto [front, back] = sender_.bytes(*slice);
    if (!ciphers_ && slice->size > PacketBatch::max_bytes / 2) tail = std::exchange(back.empty() ? front : back, {});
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

// Builds an ack, ping or reset in the mux's send buffer. Empty if it could not be encrypted.
ConstSpan Connection::make_control(Kind kind, std::size_t padding) {
  std::byte* const begin = mux_.send_buffer();
  Header header = next_header(kind);
  std::memset(begin + sizeof(Header), 0, padding);
  const Span ranges(begin + sizeof(Header), kind == Kind::ack ? max_body() : 0);
  const Span packet(begin, overhead() + padding + receiver_.write_ack(header, ranges));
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

// Implements Rail.
#include "protocol/bond/rail.hpp"

namespace weft {
namespace {

constexpr std::uint8_t probe_wants_rails = 1;
constexpr Duration slow_probe = 5ms;
// The first rail has carried the handshake, and a plain channel would have no such limit.
constexpr std::size_t first_allowance = 4 * Gauge::trial;

}  // namespace

Rail::Rail(const Shared& shared, RailId id, PathTable::Entry& path, std::unique_ptr<Channel> channel)
    : shared_(shared),
      id_(id),
      vital_(id == 0 && !shared.failover),
      path_(path),
      gauge_(id == 0 ? first_allowance : Gauge::trial),
      adapter_gauge_(id == 0 ? first_allowance : Gauge::trial),
      inlet_(shared.resequencer),
      channel_(std::move(channel)) {
  ++path_.rails;
}

void Rail::start(ControlSocket control) {
  channel_->start(*this, std::move(control));
  if (id_ == 0) set_state(State::working);
  if (!vital()) probe();
}

// ---- Sending

// A stopped peer is for the bond and the session to judge, so the link must not wait for an answer to this.
bool Rail::write_own(const FrameHeader& header, ConstSpan body) {
  std::byte* const frame = state_ != State::ended ? channel_->reserve(sizeof header + body.size()) : nullptr;
  if (frame == nullptr) return false;
  write_frame(frame, header, body);
  channel_->commit(sizeof header + body.size(), Push::flushed);
  channel_->excuse_last();
  return true;
}

bool Rail::seek(Position position) {
  if (!write_own({.type = FrameType::seek, .value = position})) return false;
  next_ = position;
  piece_left_ = 0;
  return true;
}

// What was written last is kept, and so is the bond's to see through.
void Rail::await_ack() {
  channel_->excuse_last();
  shared_.owner.needs_ticks();
}

// Returns how many bytes it has announced to the peer.
std::size_t Rail::write_piece(Position position, StreamId stream, Cursor& source) {
  if (state_ == State::ended) return 0;
  const std::size_t owed = channel_->owed_bulk();
  if (owed == 0 && (position != next_ || stream != stream_ || source.left() > piece_left_)) {
    if (!write_own({.type = FrameType::piece, .id = stream, .value = position}, bytes_of(source.left()))) return 0;
    next_ = position;
    stream_ = stream;
    piece_left_ = source.left();
  }
  const std::size_t before = source.left();
  if (channel_->write_bulk(stream, source) == BulkResult::use_frames) {
    const std::size_t size = std::min(before, max_inline);
    std::byte* const frame = channel_->reserve(sizeof(FrameHeader) + size);
    if (frame == nullptr) return 0;
    store(frame, FrameHeader{.type = FrameType::piece_data});
    source.copy_out(frame + sizeof(FrameHeader), size);
    channel_->commit(sizeof(FrameHeader) + size, Push::flushed);
  }
  const std::size_t taken = before - source.left();
  if (owed != 0 || taken + channel_->owed_bulk() == 0) return 0;
  const std::size_t announced = taken + channel_->owed_bulk();
  next_ += announced;
  piece_left_ -= announced;
  bulk_sent_ += announced;
  path_.bytes_sent += announced;
  if (!vital()) await_ack();
  return announced;
}

std::size_t Rail::lend(Position position, StreamId stream, Cursor& source, std::size_t most) {
  const bool goes_on = position == next_ && stream == stream_ && piece_left_ != 0;
  Cursor part = source;
  part.limit(goes_on && owed_by_session() == 0 ? std::min(most, piece_left_) : most);
  const std::size_t before = part.left();
  lending_ = true;
  const std::size_t announced = write_piece(position, stream, part);
  source.advance(before - part.left());
  if (announced != 0) gauge_.on_sent(announced, Clock::now());
  return announced;
}

void Rail::enqueue(ReplayLog::Entry& entry, Time now) {
  const std::size_t bulk = entry.record.stream() ? entry.record.bytes().size() : 0;
  queue_.push_back({entry.serial, bulk});
  if (bulk != 0) gauge_.on_sent(bulk, now);
  entry.rail = id_;
  entry.mark = gauge_.sent();
  shared_.owner.needs_ticks();
}

bool Rail::feed_slowly() {
  bool wrote_any = false;
  if (ack_due_) {
    const Ack ack{bulk_received_, items_received_};
    if (!write_own({.type = FrameType::ack, .value = shared_.resequencer.delivered()}, bytes_of(ack))) return false;
    frames_acked_ = frames_received_;
    ack_due_ = ack_owed_ = false;
    wrote_any = true;
  }
  if (probe_due_) {
    if (!write_own({.type = FrameType::probe, .flags = wants_rails_ ? probe_wants_rails : std::uint8_t{0}})) {
      return wrote_any;
    }
    probed_at_item_ = ++items_sent_;
    probed_at_ = Clock::now();
    probe_due_ = wants_rails_ = false;
    wrote_any = true;
  }
  while (has_queue()) {
    const ReplayLog::Entry* const entry = shared_.log.find(queue_.front().serial);
    if (entry != nullptr && !feed_first(entry->record)) break;
    wrote_any = true;
    if (entry == nullptr || fed_ == entry->record.bytes().size()) pop_queue();
  }
  return wrote_any;
}

// False if the channel took none of it.
bool Rail::feed_first(const Record& record) {
  const ConstSpan rest = record.bytes().subspan(fed_);
  if (const std::optional<StreamId> stream = record.stream()) {
    if (owed_by_session() != 0) return false;
    lending_ = false;
    Cursor source(rest.data(), rest.size());
    const std::size_t announced = write_piece(record.position() + fed_, *stream, source);
    if (announced != 0 && vital()) channel_->excuse_last();
    queue_.front().bulk -= announced;
    fed_ += rest.size() - source.left();
    return source.left() != rest.size();
  }
  std::byte* const frame = reserve(record.position(), rest.size());
  if (frame == nullptr) return false;
  copy_bytes(frame, rest.data(), rest.size());
  commit(rest.size(), Push::flushed);
  if (vital()) channel_->excuse_last();
  fed_ = rest.size();
  return true;
}

void Rail::pop_queue() {
  gauge_.withdraw(queue_.front().bulk);
  queue_.pop_front();
  fed_ = 0;
}

// Only the first in the queue can be owed to the channel.
void Rail::let_go(Position position) {
  if (lending_ || state_ == State::ended || channel_->owed_bulk() == 0) return;
  const Record& record = shared_.log.find(queue_.front().serial)->record;
  if (record.end() > position) return;
  const ConstSpan rest = record.bytes().subspan(fed_);
  Cursor source(rest.data(), rest.size());
  channel_->settle_bulk(source);
  pop_queue();
}

void Rail::clear_queue() {
  let_go(~Position{0});
  while (has_queue()) pop_queue();
}

void Rail::say_leave(Position last) {
  feed();
  write_own({.type = FrameType::leave, .value = last});
  if (state_ != State::ended) channel_->flush();
}

void Rail::on_transfer_started() {
  ++transfers_;
  if (!vital()) shared_.owner.needs_ticks();
}

// ---- Liveness

void Rail::probe(bool wants_rails) {
  if (state_ == State::ended) return;
  probe_due_ = true;
  wants_rails_ = wants_rails_ || wants_rails;
  shared_.owner.needs_turn();
  if (!vital()) shared_.owner.needs_ticks();
}

bool Rail::tick(Duration passed, Duration patience) {
  if (state_ == State::ended) return false;
  if (ack_owed_) ack_now();
  const bool heard = std::exchange(heard_, false);
  if (vital()) return false;
  // An adapter takes seconds to give a transfer up.
  if (has_transfers() && !heard && !awaits_ack()) probe();
  const bool waits = awaits_ack() || probe_due_ || has_queue() || state_ != State::working;
  silence_ = waits && !heard ? silence_ + passed : Duration();
  if (state_ == State::working && silence_ > patience) {
    set_state(State::stalled);
    probe();  // its queue may go to another rail, and leave nothing to acknowledge
  }
  return waits || has_transfers();
}

void Rail::set_state(State state) {
  if (state_ == State::working) --path_.working;
  state_ = state;
  if (state == State::working) shared_.table.on_working(path_);
  shared_.owner.on_state_changed(*this);
}

void Rail::end(std::string_view why) noexcept {
  if (state_ == State::ended) return;
  why_ended_ = try_format("{}", why);
  ack_due_ = probe_due_ = false;
  if (RemoteAccess* const remote = adapter()) remote->close();
  --path_.rails;
  set_state(State::ended);
  shared_.table.on_rail_ended(path_, why);
}

// ---- Receiving

template <class Step>
[[gnu::always_inline]] inline bool Rail::guarded(Step step) {
  if (state_ == State::ended) return true;
  hear();
  try {
    return step();
  } catch (const ProtocolError& error) {
    shared_.owner.fail(try_format("it broke the protocol: {}", error.what));
  } catch (const std::bad_alloc&) {
    shared_.owner.fail("this process has no memory left for what it sent");
  }
  end("its session has failed");
  return false;
}

void Rail::hear() {
  heard_ = true;
  if (state_ == State::joining) set_state(State::working);
}

bool Rail::on_frame(ConstSpan frame) {
  if (state_ != State::working || static_cast<FrameType>(frame[0]) >= FrameType::drop || !inlet_.is_plain()) {
    return on_other_frame(frame);
  }
  heard_ = true;
  count_frame(frame.size());
  if (!vital()) ack_frames();
  return inlet_.pass_plain(frame);
}

[[gnu::noinline]] bool Rail::on_other_frame(ConstSpan frame) {
  return guarded([&] {
    const auto type = static_cast<FrameType>(frame[0]);
    if (type <= FrameType::drop) {
      count_frame(frame.size());
      ack_frames();  // on the vital rail too, since it may let through what the peer has kept
      return inlet_.on_frame(frame);
    }
    if (frame.size() < sizeof(FrameHeader)) protocol_error("a frame shorter than its header");
    const ConstSpan body = frame.subspan(sizeof(FrameHeader));
    if (type == FrameType::piece_data) return body.empty() || deliver_bulk(0, body);
    handle(load<FrameHeader>(frame.data()), body);
    return true;
  });
}

void Rail::count_frame(std::size_t size) {
  ++items_received_;
  frames_received_ += span_of_frame(size);
  path_.bytes_received += size;
}

void Rail::handle(const FrameHeader& header, ConstSpan body) {
  switch (header.type) {
    case FrameType::seek: return inlet_.seek(header.value);
    case FrameType::piece:
      if (body.size() < sizeof(std::uint64_t)) protocol_error("a piece without a size");
      if (inlet_.in_piece()) ack_now();
      return inlet_.begin_piece(header.value, header.id, load<std::uint64_t>(body.data()));
    case FrameType::ack:
      if (body.size() < sizeof(Ack)) protocol_error("an ack without its counts");
      return on_ack(header.value, load<Ack>(body.data()));
    case FrameType::probe:
      ++items_received_;
      if ((header.flags & probe_wants_rails) != 0) shared_.owner.on_rails_wanted();
      return ack_now();
    case FrameType::leave: return shared_.owner.on_leave(header.value);
    default: protocol_error("a frame of an unknown type");
  }
}

void Rail::on_ack(Position delivered, Ack ack) {
  if (ack.bulk < bulk_confirmed_ || ack.bulk > bulk_sent_ || ack.items < items_confirmed_ || ack.items > items_sent_) {
    protocol_error("an ack of what was never sent");
  }
  // Only this shows that both directions work.
  if (state_ == State::stalled && (ack.bulk != bulk_confirmed_ || ack.items != items_confirmed_))
    set_state(State::working);
  const Time now = Clock::now();
  const std::size_t arrived = ack.bulk - std::exchange(bulk_confirmed_, ack.bulk);
  gauge_.on_arrived(arrived, now);
  items_confirmed_ = ack.items;
  if (items_confirmed_ >= probed_at_item_ && probed_at_ != never) {
    const Duration taken = now - std::exchange(probed_at_, never);
    round_trip_ = std::min(round_trip_, taken);
    slow_probes_left_ = taken < slow_probe || slow_probes_left_ == 0 ? 0 : slow_probes_left_ - 1;
    if (slow_probes_left_ != 0) probe();
  }
  shared_.owner.on_delivered(delivered, arrived != 0);
}

Cursor& Rail::bulk_target(StreamId /*that of the piece counts*/) {
  Cursor* target = &nowhere_;
  // The link asks before it knows that anything has come.
  if (state_ == State::ended) return *target;
  try {
    target = &inlet_.bulk_target();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): deliver_bulk() tries again, and reports it
  }
  return *target;
}

bool Rail::on_bulk(StreamId /*stream*/, std::size_t size) {
  return guarded([&] {
    const bool more = inlet_.on_bulk(size);
    count_bulk(size);
    return more;
  });
}

bool Rail::deliver_bulk(StreamId /*stream*/, ConstSpan bytes) {
  return guarded([&] {
    const bool more = inlet_.deliver_bulk(bytes);
    count_bulk(bytes.size());
    return more;
  });
}

void Rail::count_bulk(std::size_t size) {
  bulk_received_ += size;
  path_.bytes_received += size;
  inlet_.in_piece() ? ack_soon() : ack_now();
}

void Rail::ack_soon() {
  if (!std::exchange(ack_owed_, true)) shared_.owner.needs_ticks();
}

void Rail::ack_now() {
  if (state_ == State::ended) return;
  ack_due_ = true;
  shared_.owner.needs_turn();
}

// A link takes the end of its connection for that of the peer, which is for the pathfinder to find out.
void Rail::on_closed(std::string_view why) {
  end(!vital() && why.starts_with("its process ended") ? "its connection was reset or closed" : why);
}

void Rail::on_transferred(std::uint32_t id, bool done) {
  if (state_ == State::ended) return;
  if (done) hear();
  if (done && state_ == State::stalled) set_state(State::working);
  shared_.owner.on_piece_transferred(id, done);
}

}  // namespace weft

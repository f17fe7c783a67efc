// Implements Sender. Loss detection follows QUIC (RFC 9002).
#include "link/datagram/sender.hpp"

#include <algorithm>

namespace weft::datagram {
namespace {

constexpr std::uint64_t reorder_threshold = 3;  // a packet is lost once one this much later is acked
constexpr unsigned outage_timeouts = 4;         // after this many in a row, a loss resets the window
constexpr unsigned max_backoff = 16;
constexpr std::size_t idle_segments = 8;    // an idle channel keeps room for at most this many
constexpr std::size_t max_bulk = 64 << 10;  // in one record, so that it is still in cache when it is sent

}  // namespace

void Sender::open(std::size_t window, std::size_t body) {
  window_ = limit_ = window;
  // A small message waits behind all unsent bytes, so queue only enough to fill the next packets.
  max_unsent_ = std::min(window / 2, 2 * max_bulk);
  congestion_.set_ceiling(std::max<std::size_t>(64, window / body));
}

void Sender::commit(std::size_t size) {
  std::byte* const record = ring_.at(end_);
  const std::size_t padded = round_up(size, alignment);
  store(record, Record{.size = static_cast<std::uint32_t>(size)});
  // The block may have been used for another peer, whose data must not leak through the padding.
  if (padded != size) std::memset(record + sizeof(Record) + size, 0, padded - size);
  ring_.wrap(end_, sizeof(Record) + padded);
  append_up_to(end_ + sizeof(Record) + padded);
}

// Moves the end of the stream. Silence while all was excused does not count against the peer.
void Sender::append_up_to(std::uint64_t end) {
  if (all_excused() && std::exchange(waited_, {}) >= peer_timeout_) deadline_ = never;
  awaited_before_last_ = std::exchange(awaited_, end);
  end_ = end;
}

bool Sender::write_bulk(StreamId stream, Cursor& source) {
  std::size_t size = std::min(source.left(), max_bulk);
  const auto fits = [&] {
    return sizeof(Record) + size <= room() && ring_.cover(acked_, end_ + sizeof(Record) + size);
  };
  if (!fits()) {
    size = std::min(size, max_frame);  // an empty queue always has room for this
    if (!fits()) return false;
  }
  store(ring_.at(end_), Record{.size = static_cast<std::uint32_t>(size), .bulk = 1, .stream = stream});
  const std::uint64_t begin = end_ + sizeof(Record);
  append_up_to(begin + round_up(size, alignment));
  if (size % alignment != 0) store(ring_.at(end_ - alignment), std::uint64_t{0});
  for (const Span piece : ring_.pieces(begin, size)) {
    if (!piece.empty()) source.copy_out(piece.data(), piece.size());
  }
  return true;
}

bool Sender::ready() const {
  return (probe_due_ || in_flight_ < congestion_.window()) && (lost_ != 0 || sent_ < std::min(end_, limit_));
}

// A full circular_buffer would overwrite its oldest element.
void Sender::make_room_for_segment() {
  if (segments_.full()) segments_.set_capacity(std::max<std::size_t>(2, 4 * segments_.size()));
}

void Sender::set_state(Segment& segment, State state) {
  in_flight_ += (state == State::in_flight) - (segment.state == State::in_flight);
  lost_ += (state == State::lost) - (segment.state == State::lost);
  segment.state = state;
}

Sender::Segment& Sender::next_lost(std::size_t max_size) {
  while (segments_[first_lost_].state != State::lost) ++first_lost_;
  if (Segment rest = segments_[first_lost_]; rest.size > max_size) {  // the path's MTU has shrunk
    make_room_for_segment();
    segments_[first_lost_].size = static_cast<std::uint32_t>(max_size);
    rest.offset += max_size;
    rest.size -= max_size;
    segments_.insert(segments_.begin() + static_cast<std::ptrdiff_t>(first_lost_) + 1, rest);
    ++lost_;
  }
  return segments_[first_lost_];
}

std::optional<Sender::Slice> Sender::next(std::size_t max_size, std::uint64_t number, Time now) {
  if (!ready()) return std::nullopt;
  probe_due_ = false;
  if (lost_ != 0) {
    Segment& segment = next_lost(max_size);
    set_state(segment, State::in_flight);
    segment.number = number;
    segment.sent = now;
    segment.retransmitted = true;
    ++retransmissions_;
    return Slice{segment.offset, segment.size, true};
  }
  const std::size_t size = std::min(max_size, std::min(end_, limit_) - sent_);
  make_room_for_segment();
  segments_.push_back({sent_, number, now, static_cast<std::uint32_t>(size), State::in_flight, false});
  sent_ += size;
  ++in_flight_;
  // With half of either window in use, a delayed acknowledgement could stall the stream.
  return Slice{sent_ - size, size, 2 * in_flight_ >= congestion_.window() || 2 * (sent_ - acked_) >= window_};
}

void Sender::mark_acked(Segment& segment, Time now) {
  if (segment.state == State::acked) return;
  set_state(segment, State::acked);
  ++newly_acked_;
  if (segment.number != largest_acked_) return;
  // As in Karn's algorithm, only an RTT sample ends the backoff. Otherwise a timeout that is too short would stay so.
  rtt_.sample(segment.sent, now);
  backoff_ = 0;
}

// Marks the segments that the packet's ranges cover as acked, and those that are overdue as lost.
void Sender::detect_losses(const Packet& packet, std::uint64_t received, std::uint64_t echo, std::uint64_t next_number,
                           Time now) {
  const std::size_t ranges = packet.range_count();
  std::size_t range = 0;
  std::size_t losses = 0;
  std::uint64_t newest = 0;
  for (Segment& segment : segments_) {
    if (segment.number > echo && !segment.retransmitted) break;  // all further ones were sent later still
    while (range < ranges && received + packet.range(range).end < segment.end()) ++range;
    if (range == ranges && (packet.header.flags & flag_unlisted) != 0) break;
    if (range < ranges && received + packet.range(range).begin <= segment.offset) {
      mark_acked(segment, now);
    } else if (segment.state == State::in_flight && segment.number < echo &&
               (echo - segment.number >= reorder_threshold || now - segment.sent > rtt_.loss_delay())) {
      set_state(segment, State::lost);
      ++losses;
      newest = std::max(newest, segment.number);
    }
  }
  if (losses != 0) congestion_.on_lost(losses, newest, next_number, rtt_.uncongested());
}

bool Sender::on_ack(const Packet& packet, std::uint64_t next_number, Time now) {
  const std::uint64_t received = widen(packet.header.received, acked_);
  if (received > sent_) return false;
  const std::uint64_t age = static_cast<std::uint32_t>(next_number - packet.header.echo);
  if (age == 0 || age > next_number) return false;
  const std::uint64_t echo = next_number - age;
  limit_ = std::max(limit_, received + packet.header.room * room_unit);
  const bool advanced = received > acked_ || echo > largest_acked_;
  if (!advanced && packet.range_count() == 0) return true;

  largest_acked_ = std::max(largest_acked_, echo);
  acked_ = std::max(acked_, received);
  const std::size_t in_flight = in_flight_;
  const unsigned backoff = backoff_;
  newly_acked_ = first_lost_ = 0;
  for (; !segments_.empty() && segments_.front().end() <= acked_; segments_.pop_front()) {
    mark_acked(segments_.front(), now);
  }
  if (!segments_.empty() && segments_.front().offset < acked_) {
    Segment& front = segments_.front();
    front.size = static_cast<std::uint32_t>(front.end() - acked_);
    front.offset = acked_;
  }
  congestion_.on_acked(newly_acked_, in_flight);
  detect_losses(packet, received, echo, next_number, now);
  if (lost_ != 0 && backoff >= outage_timeouts) congestion_.restart();

  if (acked_ == end_) {
    ring_.release();
    if (segments_.capacity() > idle_segments) segments_.set_capacity(0);
  }
  if (advanced) {
    waited_ = {};
    deadline_ = never;
    start_timer(now);
  }
  return true;
}

Duration Sender::timeout() const {
  const Duration first = rtt_.timeout();
  const Duration longest = longest_backoff(peer_timeout_);
  // However long the round trip, one loss or one stop of this process must not use up the peer timeout.
  return first >= longest ? std::min(first, peer_timeout_ / 4) : std::min(first * (1 << backoff_), longest);
}

void Sender::start_timer(Time now) {
  if (deadline_ == never && acked_ != end_) deadline_ = now + timeout();
}

void Sender::demand_ack(Time now) {
  append_up_to(end_);
  deadline_ = std::min(deadline_, now + timeout());
}

Sender::TimeoutAction Sender::on_timeout(Time now, std::uint64_t next_number, std::size_t overhead) {
  const Duration passed = timeout();
  waited_ += passed;
  const bool overdue = waited_ >= peer_timeout_;
  if (overdue && !all_excused()) return TimeoutAction::give_up;
  backoff_ = std::min(backoff_ + 1, max_backoff);
  // An overdue peer may be dead and stay for ever, so it gets few packets.
  deadline_ = now + (overdue ? peer_timeout_ : timeout());
  if (segments_.empty()) return TimeoutAction::ping;  // a window update from the peer may have been lost
  // The peer may only be slow, so resend just one packet. Its ack will show what else is missing.
  set_state(segments_.front(), State::lost);
  first_lost_ = 0;
  probe_due_ = true;
  using Step = BlackHoleDetector::Step;
  const Step step = black_hole_.on_timeout(
      {acked_, segments_.front().size + overhead, next_number, largest_acked_, passed}, peer_timeout_);
  if (step == Step::ping_again) backoff_ = 0;
  return step == Step::resend ? TimeoutAction::resend : TimeoutAction::ping;
}

}  // namespace weft::datagram

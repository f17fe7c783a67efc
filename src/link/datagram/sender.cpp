#include "link/datagram/sender.hpp"

#include <algorithm>

namespace weft::datagram {
namespace {

constexpr std::uint64_t reordering = 3;  // a packet that this many have overtaken is lost
constexpr unsigned outage = 4;           // timeouts in a row, after which a loss means that the path was dead
constexpr unsigned max_backoff = 16;
constexpr std::size_t max_bulk = 64 << 10;  // in one record, so that it is still in cache when it is sent

}  // namespace

void Sender::open(std::size_t window, std::size_t body) {
  window_ = limit_ = window;
  // A small message waits behind all that is unsent, so that is only enough to fill the next packets.
  max_unsent_ = std::min(window / 2, 2 * max_bulk);
  congestion_.set_ceiling(std::max<std::size_t>(64, window / body));
}

void Sender::commit(std::size_t size) {
  std::byte* const record = ring_.at(end_);
  const std::size_t padded = round_up(size, grain);
  store(record, Record{static_cast<std::uint32_t>(size), 0});
  // The ring may have served another peer, whose bytes must not show in the padding.
  if (padded != size) std::memset(record + sizeof(Record) + size, 0, padded - size);
  ring_.wrap(end_, sizeof(Record) + padded);
  end_ += sizeof(Record) + padded;
}

bool Sender::write_bulk(StreamId stream, Cursor& source) {
  std::size_t size = std::min(source.left(), max_bulk);
  const auto fits = [&] {
    return sizeof(Record) + size <= room() && ring_.cover(acked_, end_ + sizeof(Record) + size);
  };
  if (!fits()) {
    size = std::min(size, max_frame);  // which an empty queue always has room for
    if (!fits()) return false;
  }
  store(ring_.at(end_), Record{static_cast<std::uint32_t>(size) | Record::bulk, stream});
  const std::uint64_t begin = end_ + sizeof(Record);
  end_ = begin + round_up(size, grain);
  if (size % grain != 0) store(ring_.at(end_ - grain), std::uint64_t{0});
  for (const Span piece : ring_.pieces(begin, size)) {
    if (!piece.empty()) source.copy_out(piece.data(), piece.size());
  }
  return true;
}

bool Sender::ready() const {
  return (forced_ || flying_ < congestion_.window()) && (lost_ != 0 || sent_ < std::min(end_, limit_));
}

void Sender::set_state(Segment& segment, State state) {
  flying_ += (state == State::flying) - (segment.state == State::flying);
  lost_ += (state == State::lost) - (segment.state == State::lost);
  segment.state = state;
}

Sender::Segment& Sender::next_lost(std::size_t most) {
  while (segments_[first_lost_].state != State::lost) ++first_lost_;
  if (Segment rest = segments_[first_lost_]; rest.size > most) {  // the path's MTU has shrunk
    segments_[first_lost_].size = static_cast<std::uint32_t>(most);
    rest.offset += most;
    rest.size -= most;
    segments_.insert(segments_.begin() + static_cast<std::ptrdiff_t>(first_lost_) + 1, rest);
    ++lost_;
  }
  return segments_[first_lost_];
}

std::optional<Sender::Slice> Sender::next(std::size_t most, std::uint64_t number, Time now) {
  if (!ready()) return std::nullopt;
  forced_ = false;
  if (lost_ != 0) {
    Segment& segment = next_lost(most);
    set_state(segment, State::flying);
    segment.number = number;
    segment.sent = now;
    segment.repeated = true;
    return Slice{segment.offset, segment.size, true};
  }
  const std::size_t size = std::min(most, std::min(end_, limit_) - sent_);
  segments_.push_back({sent_, number, now, static_cast<std::uint32_t>(size), State::flying, false});
  sent_ += size;
  ++flying_;
  // With half of either window in use, a delayed acknowledgement could stall the stream.
  return Slice{sent_ - size, size, 2 * flying_ >= congestion_.window() || 2 * (sent_ - acked_) >= window_};
}

void Sender::note_arrival(Segment& segment, Time now) {
  if (segment.state == State::arrived) return;
  set_state(segment, State::arrived);
  ++arrivals_;
  if (segment.number != echo_) return;
  // Only a measurement ends the backoff, or a timeout that has become too short would stay so.
  round_trip_.sample(now - segment.sent);
  backoff_ = 0;
}

// Marks what the ranges cover as arrived, and what should have been among them as lost.
void Sender::judge_gaps(const Packet& packet, std::uint64_t received, std::uint64_t echo, std::uint64_t next_number,
                        Time now) {
  const std::size_t ranges = packet.range_count();
  std::size_t range = 0;
  std::size_t losses = 0;
  std::uint64_t newest = 0;
  for (Segment& segment : segments_) {
    if (segment.number > echo && !segment.repeated) break;  // all further ones were sent later still
    while (range < ranges && received + packet.range(range).end < segment.end()) ++range;
    if (range == ranges && (packet.header.flags & flag_unlisted) != 0) break;
    if (range < ranges && received + packet.range(range).begin <= segment.offset) {
      note_arrival(segment, now);
    } else if (segment.state == State::flying && segment.number < echo &&
               (echo - segment.number >= reordering || now - segment.sent > round_trip_.overdue())) {
      set_state(segment, State::lost);
      ++losses;
      newest = std::max(newest, segment.number);
    }
  }
  if (losses != 0) congestion_.on_lost(losses, newest, next_number, round_trip_.clear());
}

bool Sender::acknowledge(const Packet& packet, std::uint64_t next_number, Time now) {
  const std::uint64_t received = widen(packet.header.received, acked_);
  if (received > sent_) return false;
  const std::uint64_t age = static_cast<std::uint32_t>(next_number - packet.header.echo);
  if (age == 0 || age > next_number) return false;
  const std::uint64_t echo = next_number - age;
  limit_ = std::max(limit_, received + packet.header.room * room_unit);
  const bool news = received > acked_ || echo > echo_;
  if (!news && packet.range_count() == 0) return true;

  echo_ = std::max(echo_, echo);
  acked_ = std::max(acked_, received);
  const std::size_t flying = flying_;
  const unsigned backoff = backoff_;
  arrivals_ = first_lost_ = 0;
  for (; !segments_.empty() && segments_.front().end() <= acked_; segments_.pop_front()) {
    note_arrival(segments_.front(), now);
  }
  if (!segments_.empty() && segments_.front().offset < acked_) {
    Segment& front = segments_.front();
    front.size = static_cast<std::uint32_t>(front.end() - acked_);
    front.offset = acked_;
  }
  congestion_.on_arrived(arrivals_, flying);
  judge_gaps(packet, received, echo, next_number, now);
  if (lost_ != 0 && backoff >= outage) congestion_.restart();

  if (acked_ == end_) ring_.release();
  if (news) {
    waited_ = {};
    deadline_ = never;
    await_answer(now);
  }
  return true;
}

Duration Sender::timeout() const {
  const Duration first = round_trip_.timeout();
  // Backing off stops where enough tries still fit within the patience.
  const Duration longest = std::min<Duration>(1s, patience_ / 32);
  return first >= longest ? first : std::min(first * (1 << backoff_), longest);
}

void Sender::await_answer(Time now) {
  if (deadline_ == never && acked_ != end_) deadline_ = now + timeout();
}

Sender::Remedy Sender::expire(Time now) {
  waited_ += timeout();
  if (waited_ >= patience_) return Remedy::give_up;
  backoff_ = std::min(backoff_ + 1, max_backoff);
  deadline_ = now + timeout();
  if (segments_.empty()) return Remedy::ping;  // the packet that opened the peer's window may have been lost
  // The peer may only be busy. Its answer to this one packet will tell what else is missing.
  set_state(segments_.front(), State::lost);
  first_lost_ = 0;
  forced_ = true;
  return Remedy::resend;
}

}  // namespace weft::datagram

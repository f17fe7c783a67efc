#include "link/datagram/receiver.hpp"

#include <algorithm>

#include "link/datagram/congestion.hpp"

namespace weft::datagram {
namespace {

using enum RecordReader::Status;

constexpr std::size_t max_islands = 512;
constexpr std::size_t max_ranges = 128;  // in one ack

}  // namespace

bool ReplayFilter::admit(std::uint64_t number) {
  if (number > highest_) {
    seen_ <<= number - highest_;
    highest_ = number;
  }
  const std::uint64_t age = highest_ - number;
  if (age >= seen_.size() || seen_[age]) return false;
  seen_[age] = true;
  return true;
}

RecordReader::Status RecordReader::feed(ConstSpan& bytes, Sink& sink) {
  while (!bytes.empty()) {
    if (left_ == 0) {
      record_ = load<Record>(bytes.data());
      bytes = bytes.subspan(sizeof(Record));
      left_ = record_.size & ~Record::bulk;
      if (left_ == 0 || (record_.size < Record::bulk && left_ > max_frame)) return broken;
      continue;
    }
    const ConstSpan part = bytes.first(std::min(left_, bytes.size()));
    bytes = bytes.subspan(round_up(part.size(), grain));
    left_ -= part.size();
    bool more = true;
    if (record_.size >= Record::bulk) {
      more = sink.deliver_bulk(record_.stream, part);
    } else if (part.size() == record_.size) {
      more = sink.on_frame(part);
    } else {
      frame_.reserve(record_.size);
      frame_.insert(frame_.end(), part.begin(), part.end());
      if (left_ == 0) more = sink.on_frame(std::exchange(frame_, {}));
    }
    if (!more) return paused;
  }
  return hungry;
}

void Receiver::resume() {
  if (status_ == paused) status_ = hungry;
}

void Receiver::feed(ConstSpan bytes, Sink& sink) {
  if (status_ != hungry) return;
  const std::size_t size = bytes.size();
  status_ = reader_.feed(bytes, sink);
  delivered_ += size - bytes.size();
}

// Stores bytes that cannot be delivered yet. Without memory for them, they count as lost.
void Receiver::keep(std::uint64_t begin, ConstSpan bytes) {
  Island island{begin, begin + bytes.size()};
  if ((begin != received_ && islands_.size() == max_islands) || !ring_.cover(delivered_, island.end)) return;
  ring_.write(begin, bytes);
  const auto first = std::ranges::lower_bound(islands_, island.begin, {}, &Island::end);
  const auto last = std::ranges::upper_bound(islands_, island.end, {}, &Island::begin);
  if (first != last) island = {std::min(island.begin, first->begin), std::max(island.end, std::prev(last)->end)};
  const auto place = islands_.erase(first, last);
  if (island.begin == received_) {
    received_ = island.end;
  } else {
    islands_.insert(place, island);
  }
}

bool Receiver::take(const Packet& packet, Sink* sink, Time now) {
  ConstSpan bytes = packet.header.kind == Kind::data ? packet.body : ConstSpan();
  const std::uint64_t offset = bytes.empty() ? received_ : widen(packet.header.offset, received_);
  if (offset > delivered_ + window_ || offset + bytes.size() > delivered_ + window_) return false;
  const bool in_turn = offset == received_ && islands_.empty();
  const bool urgent = !in_turn || (packet.header.flags & flag_urgent) != 0;
  ack_due_ = std::min(ack_due_, urgent ? now : now + ack_delay);
  echo_ = std::max(echo_, packet.header.number);

  if (in_turn && !has_backlog() && sink != nullptr) [[likely]] {
    feed(bytes, *sink);
    received_ = delivered_;
  }
  const std::uint64_t begin = std::max(offset, received_);
  if (begin < offset + bytes.size()) keep(begin, bytes.subspan(begin - offset));
  return true;
}

void Receiver::deliver_backlog(Sink& sink, Time now) {
  if (!has_backlog()) return;
  // A sender that has run out of room waits to hear of more.
  if (2 * (received_ - delivered_) >= window_) ack_due_ = std::min(ack_due_, now + ack_delay);
  for (const Span piece : ring_.pieces(delivered_, received_ - delivered_)) feed(piece, sink);
  if (has_backlog() || !islands_.empty()) return;
  ring_.release();
  islands_.shrink_to_fit();
}

std::size_t Receiver::stamp(Header& header, Span body) {
  header.received = static_cast<std::uint32_t>(received_);
  header.echo = static_cast<std::uint32_t>(echo_);
  header.room = static_cast<std::uint16_t>((delivered_ + window_ - received_) / room_unit);
  const std::size_t count = std::min({islands_.size(), body.size() / sizeof(Range), max_ranges});
  for (std::size_t i = 0; i < count; ++i) {
    store(body.data() + i * sizeof(Range), Range{static_cast<std::uint32_t>(islands_[i].begin - received_),
                                                 static_cast<std::uint32_t>(islands_[i].end - received_)});
  }
  if (count < islands_.size()) header.flags |= flag_unlisted;
  if (header.kind == Kind::ack || islands_.empty()) ack_due_ = never;
  return count * sizeof(Range);
}

}  // namespace weft::datagram

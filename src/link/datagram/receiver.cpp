// Implements ReplayFilter, RecordReader and Receiver.
#include "link/datagram/receiver.hpp"

#include <algorithm>

#include "link/datagram/congestion.hpp"

namespace weft::datagram {
namespace {

using enum RecordReader::Status;

constexpr std::size_t max_out_of_order = 512;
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

RecordReader::Status RecordReader::feed(ConstSpan& bytes, Sink& sink) try {
  while (!bytes.empty()) {
    if (left_ == 0) {
      record_ = load<Record>(bytes.data());
      bytes = bytes.subspan(sizeof(Record));
      left_ = record_.size;
      if (left_ == 0 || (!record_.bulk && left_ > max_frame)) return malformed;
      continue;
    }
    const ConstSpan part = bytes.first(std::min(left_, bytes.size()));
    bytes = bytes.subspan(round_up(part.size(), alignment));
    left_ -= part.size();
    bool more = true;
    if (record_.bulk) {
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
  return ready;
} catch (const std::bad_alloc&) {
  return out_of_memory;
}

void Receiver::resume() {
  if (status_ == paused) status_ = ready;
}

void Receiver::feed(ConstSpan bytes, Sink& sink) {
  if (status_ != ready) return;
  const std::size_t size = bytes.size();
  status_ = reader_.feed(bytes, sink);
  delivered_ += size - bytes.size();
}

// Buffers bytes that cannot be delivered yet. If there is no memory, they are dropped and the peer resends them.
void Receiver::buffer(std::uint64_t begin, ConstSpan bytes) {
  Interval interval{begin, begin + bytes.size()};
  if ((begin != received_ && out_of_order_.size() == max_out_of_order) || !ring_.cover(delivered_, interval.end)) {
    return;
  }
  ring_.write(begin, bytes);
  const auto first = std::ranges::lower_bound(out_of_order_, interval.begin, {}, &Interval::end);
  const auto last = std::ranges::upper_bound(out_of_order_, interval.end, {}, &Interval::begin);
  if (first != last) interval = {std::min(interval.begin, first->begin), std::max(interval.end, std::prev(last)->end)};
  const auto place = out_of_order_.erase(first, last);
  if (interval.begin == received_) {
    received_ = interval.end;
  } else {
    out_of_order_.insert(place, interval);
  }
}

bool Receiver::on_packet(const Packet& packet, Sink* sink, Time now) {
  ConstSpan bytes = packet.header.kind == Kind::data ? packet.body : ConstSpan();
  const std::uint64_t offset = bytes.empty() ? received_ : widen(packet.header.offset, received_);
  if (offset > delivered_ + window_ || offset + bytes.size() > delivered_ + window_) return false;
  const bool in_order = offset == received_ && out_of_order_.empty();
  const bool urgent = !in_order || (packet.header.flags & flag_urgent) != 0;
  ack_due_ = std::min(ack_due_, urgent ? now : now + ack_delay);
  largest_received_ = std::max(largest_received_, packet.header.number);

  if (in_order && !has_backlog() && sink != nullptr) [[likely]] {
    feed(bytes, *sink);
    received_ = delivered_;
  }
  const std::uint64_t begin = std::max(offset, received_);
  if (begin < offset + bytes.size()) buffer(begin, bytes.subspan(begin - offset));
  return true;
}

void Receiver::deliver_backlog(Sink& sink, Time now) {
  if (!has_backlog()) return;
  // Send a window update, since the sender may be blocked on flow control.
  if (2 * (received_ - delivered_) >= window_) ack_due_ = std::min(ack_due_, now + ack_delay);
  for (const Span piece : ring_.pieces(delivered_, received_ - delivered_)) feed(piece, sink);
  if (has_backlog() || !out_of_order_.empty()) return;
  ring_.release();
  out_of_order_.shrink_to_fit();
}

std::size_t Receiver::write_ack(Header& header, Span body) {
  header.received = static_cast<std::uint32_t>(received_);
  header.echo = static_cast<std::uint32_t>(largest_received_);
  header.room = static_cast<std::uint16_t>((delivered_ + window_ - received_) / room_unit);
  const std::size_t count = std::min({out_of_order_.size(), body.size() / sizeof(Range), max_ranges});
  for (std::size_t i = 0; i < count; ++i) {
    store(body.data() + i * sizeof(Range), Range{static_cast<std::uint32_t>(out_of_order_[i].begin - received_),
                                                 static_cast<std::uint32_t>(out_of_order_[i].end - received_)});
  }
  if (count < out_of_order_.size()) header.flags |= flag_unlisted;
  if (header.kind == Kind::ack || out_of_order_.empty()) ack_due_ = never;
  return count * sizeof(Range);
}

}  // namespace weft::datagram

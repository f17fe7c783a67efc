// Implements Resequencer.
#include "protocol/bond/resequencer.hpp"

#include "protocol/frames.hpp"

namespace weft {
namespace {

constexpr Position highest_position = Position{1} << 62;  // so that no sum overflows

std::size_t cost_of(const Record& record) { return span_of_frame(record.bytes().size()); }

}  // namespace

void Resequencer::Inlet::seek(Position position) {
  if (position > highest_position) protocol_error("an impossible position");
  hand_over();
  piece_left_ = 0;
  position_ = position;
}

void Resequencer::Inlet::begin_piece(Position position, StreamId stream, std::uint64_t size) {
  if (size == 0 || size > max_message) protocol_error("a piece of an impossible size");
  seek(position);
  stream_ = stream;
  piece_left_ = size;
}

bool Resequencer::Inlet::on_frame(ConstSpan frame) {
  if (in_piece()) seek(position_);
  const Position position = std::exchange(position_, position_ + span_of_frame(frame.size()));
  if (position > owner_.delivered_) owner_.hold(Record(owner_.pool_, position, frame));
  if (position != owner_.delivered_) return true;
  const bool more = owner_.pass_frame(frame);
  owner_.pass_held();
  return more;
}

// A replay gets no room, and so comes through deliver_bulk().
Cursor& Resequencer::Inlet::bulk_target() {
  if (in_piece() && position_ == owner_.delivered_) return owner_.sink_->bulk_target(stream_);
  const Span room = in_piece() && position_ > owner_.delivered_ ? early_room() : Span();
  return target_ = Cursor(room.data(), room.size());
}

bool Resequencer::Inlet::on_bulk(std::size_t size) {
  const bool next = position_ == owner_.delivered_;
  advance(size);
  if (!next) {
    early_.grow(size);
    if (early_.room().empty()) hand_over();
    return true;
  }
  owner_.delivered_ = position_;
  const bool more = owner_.sink_->on_bulk(stream_, size);
  owner_.pass_held();
  return more;
}

bool Resequencer::Inlet::deliver_bulk(ConstSpan bytes) {
  if (bytes.size() > piece_left_) protocol_error("data beyond its piece");
  if (position_ <= owner_.delivered_) {
    const std::size_t seen = std::min(owner_.delivered_ - position_, bytes.size());
    advance(bytes.size());
    if (seen == bytes.size()) return true;
    const bool more = owner_.pass_bulk(stream_, bytes.subspan(seen));
    owner_.pass_held();
    return more;
  }
  while (!bytes.empty()) {
    const Span room = early_room();
    const std::size_t size = std::min(room.size(), bytes.size());
    copy_bytes(room.data(), bytes.data(), size);
    on_bulk(size);
    bytes = bytes.subspan(size);
  }
  return true;
}

void Resequencer::Inlet::advance(std::size_t size) {
  if (size > piece_left_) protocol_error("data beyond its piece");
  piece_left_ -= size;
  position_ += size;
}

Span Resequencer::Inlet::early_room() {
  if (!early_) {
    early_ = Record(owner_.pool_, position_, std::min(piece_left_, Record::largest), stream_);
    owner_.collecting_.push_back(*this);
  }
  return early_.room();
}

// One that was cut short gives up the room that it does not need.
void Resequencer::Inlet::hand_over() {
  unlink();
  Record record = std::exchange(early_, {});
  if (record.bytes().empty()) return;
  const bool wasteful = record.room().size() > record.bytes().size();
  owner_.hold(wasteful ? Record(owner_.pool_, record.position(), record.bytes(), stream_) : std::move(record));
}

Record Resequencer::Inlet::take_due() {
  if (early_.position() > owner_.delivered_) return {};
  unlink();
  return std::exchange(early_, {});
}

bool Resequencer::pass_frame(ConstSpan frame) {
  delivered_ += span_of_frame(frame.size());
  if (static_cast<FrameType>(frame[0]) != FrameType::drop) return sink_->on_frame(frame);
  if (frame.size() < sizeof(FrameHeader)) protocol_error("a frame shorter than its header");
  on_drop_(load<FrameHeader>(frame.data()).id);
  return true;
}

bool Resequencer::pass_bulk(StreamId stream, ConstSpan bytes) {
  delivered_ += bytes.size();
  return sink_->deliver_bulk(stream, bytes);
}

// Replays overlap what is held in part, so there may be more of that than the peer keeps, but not many times more.
void Resequencer::hold(Record record) {
  Record& place = held_[record.position()];
  if (place && place.end() >= record.end()) return;
  held_span_ += cost_of(record) - (place ? cost_of(place) : 0);
  place = std::move(record);
  if (held_span_ > 4 * limit_) protocol_error("more out of order than WEFT_REPLAY_LIMIT allows");
}

// It goes on though the sink asks for a pause, since no poll would come back for the rest.
void Resequencer::pass_due() {
  while (const Record record = take_due()) {
    if (record.end() <= delivered_) continue;
    if (const std::optional<StreamId> stream = record.stream()) {
      pass_bulk(*stream, record.bytes().subspan(delivered_ - record.position()));
    } else if (record.position() == delivered_) {
      pass_frame(record.bytes());
    } else {
      protocol_error("a frame that overlaps another");
    }
  }
}

Record Resequencer::take_due() {
  if (!held_.empty() && held_.begin()->first <= delivered_) {
    Record record = std::move(held_.extract(held_.begin()).mapped());
    held_span_ -= cost_of(record);
    return record;
  }
  for (Inlet& inlet : collecting_) {
    if (Record record = inlet.take_due()) return record;
  }
  return {};
}

}  // namespace weft

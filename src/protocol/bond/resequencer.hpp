// Puts what arrives on a bond's rails back in order, and gives each position to the sink once. What is next goes
// straight through, as from a plain channel; what is early is copied and held; what is late is a replay, and dropped.
// It owns what it holds. Its calls throw ProtocolError and std::bad_alloc, and need the worker's guard.
#pragma once

#include <functional>
#include <map>

#include "base/list.hpp"
#include "protocol/bond/record.hpp"

namespace weft {

class Resequencer {
 public:
  // One rail's place in the order. The calls are those of Sink.
  class Inlet : public Hook<> {
   public:
    explicit Inlet(Resequencer& owner) : owner_(owner) {}

    void seek(Position position);
    // At most `size` bytes of `stream` follow. A frame, or either of these two calls, ends the piece early.
    void begin_piece(Position position, StreamId stream, std::uint64_t size);
    bool in_piece() const { return piece_left_ != 0; }

    // Whether the next frame is due, and nothing waits for it. pass_plain() then does for on_frame(), with no `drop`.
    bool is_plain() const { return position_ == owner_.delivered_ && !in_piece() && !owner_.holds_any(); }
    bool pass_plain(ConstSpan frame) {
      owner_.delivered_ = position_ += span_of_frame(frame.size());
      return owner_.sink_->on_frame(frame);
    }
    bool on_frame(ConstSpan frame);
    Cursor& bulk_target();
    bool on_bulk(std::size_t size);
    bool deliver_bulk(ConstSpan bytes);

    // For its owner: what it has collected, if that is due.
    Record take_due();

   private:
    void advance(std::size_t size);
    Span early_room();
    void hand_over();

    Resequencer& owner_;
    Position position_ = 0;
    StreamId stream_ = 0;
    std::uint64_t piece_left_ = 0;
    Record early_;  // the bytes of its piece that are being collected; it is in the owner's list while it has one
    Cursor target_;
  };

  // `limit` is that of the peer's ReplayLog. `on_drop` is called for a `drop` frame, in its turn.
  Resequencer(BytePool& pool, std::size_t limit, std::function<void(RailId)> on_drop)
      : pool_(pool), limit_(limit), on_drop_(std::move(on_drop)) {}
  void start(Sink& sink) { sink_ = &sink; }

  Position delivered() const { return delivered_; }

 private:
  bool pass_frame(ConstSpan frame);
  bool pass_bulk(StreamId stream, ConstSpan bytes);
  void hold(Record record);
  void pass_held() {
    if (holds_any()) pass_due();
  }
  bool holds_any() const { return !held_.empty() || !collecting_.empty(); }
  void pass_due();
  Record take_due();

  Sink* sink_ = nullptr;
  Position delivered_ = 0;
  std::map<Position, Record> held_;
  std::size_t held_span_ = 0;
  List<Inlet> collecting_;
  BytePool& pool_;
  const std::size_t limit_;
  const std::function<void(RailId)> on_drop_;
};

}  // namespace weft

// One of a bond's channels. It owns that channel, says on it where its frames and bytes belong, acknowledges what
// comes over it, and knows whether it still answers. It reads the bond's log, and feeds its resequencer. Every call
// needs the worker's guard.
#pragma once

#include <deque>

#include "protocol/bond/gauge.hpp"
#include "protocol/bond/path_table.hpp"
#include "protocol/bond/replay_log.hpp"
#include "protocol/bond/resequencer.hpp"
#include "protocol/frames.hpp"

namespace weft {

class Rail final : public Sink {
 public:
  enum class State : std::uint8_t {
    joining,  // nothing has come over it yet
    working,
    stalled,  // it has left a question unanswered for long
    ended,
  };

  // These are called from inside a link's poll, so they only take note.
  class Owner {
   public:
    virtual void needs_turn() = 0;
    virtual void needs_ticks() = 0;
    virtual void on_state_changed(Rail& rail) = 0;
    // `was_busy` says that the ack was for bulk bytes. Throws ProtocolError.
    virtual void on_delivered(Position position, bool was_busy) = 0;
    virtual void on_rails_wanted() = 0;
    virtual void on_leave(Position last) = 0;
    virtual void on_piece_transferred(std::uint32_t id, bool done) = 0;
    // The session cannot go on.
    virtual void fail(std::string_view why) noexcept = 0;

   protected:
    ~Owner() = default;
  };

  struct Shared {
    Owner& owner;
    const ReplayLog& log;
    Resequencer& resequencer;
    PathTable& table;
    std::size_t ack_interval;  // of frames, in positions
    bool failover;
  };

  Rail(const Shared& shared, RailId id, PathTable::Entry& path, std::unique_ptr<Channel> channel);
  Rail(const Rail&) = delete;
  Rail& operator=(const Rail&) = delete;
  ~Rail() { path_.rails -= state_ != State::ended ? 1 : 0; }
  void start(ControlSocket control);  // throws Error

  RailId id() const { return id_; }
  PathTable::Entry& path() const { return path_; }
  Channel& channel() const { return *channel_; }
  State state() const { return state_; }
  std::string_view why_ended() const { return why_ended_; }
  // Without failover, nothing that goes over the first rail is kept, and the session ends with it.
  bool vital() const { return vital_; }

  // ---- Sending. The caller flushes.

  // As in Channel.
  std::byte* reserve(Position position, std::size_t size) {
    return state_ != State::ended && (position == next_ || seek(position)) ? channel_->reserve(size) : nullptr;
  }
  void commit(std::size_t size, Push push) {
    next_ += span_of_frame(size);
    piece_left_ = 0;
    ++items_sent_;
    path_.bytes_sent += size;
    if (vital()) return channel_->commit(size, push);
    channel_->commit(size, push);
    await_ack();
  }
  // Writes up to `most` bytes straight from the session's buffers, and returns how far the position has moved. That
  // includes what the channel is owed afterwards, and leaves out what it was owed before.
  std::size_t lend(Position position, StreamId stream, Cursor& source, std::size_t most);
  std::size_t owed_by_session() const { return lending_ ? channel_->owed_bulk() : 0; }

  // Has feed() send that entry of the log. Throws std::bad_alloc.
  void enqueue(ReplayLog::Entry& entry, Time now);
  // Writes what is due and what is queued, as far as there is room. Returns whether it wrote anything.
  bool feed() { return has_output() && feed_slowly(); }
  bool has_queue() const { return !queue_.empty(); }
  bool has_output() const { return ack_due_ || probe_due_ || has_queue(); }
  // The log is about to release all that ends by `position`.
  void let_go(Position position);
  void clear_queue();
  void say_leave(Position last);

  Gauge& gauge() { return gauge_; }

  // ---- RDMA

  RemoteAccess* adapter() const { return channel_->remote_access(); }
  Gauge& adapter_gauge() { return adapter_gauge_; }
  void on_transfer_started();
  void on_transfer_ended() { --transfers_; }
  bool has_transfers() const { return transfers_ != 0; }

  // ---- Liveness

  void probe(bool wants_rails = false);
  // Whether the peer has answered the last probe.
  bool answered() const { return !probe_due_ && items_confirmed_ >= probed_at_item_; }
  // That of its quickest probe; 0 until that can be believed.
  Duration round_trip() const { return slow_probes_left_ == 0 ? round_trip_ : Duration(); }
  // `passed` counts as silence if nothing has come since the last tick, though something should have. Returns whether
  // it needs more ticks.
  bool tick(Duration passed, Duration patience);
  Duration silence() const { return silence_; }
  // Nothing more comes from it, and its adapter touches no buffer. It may be called from inside a poll.
  void end(std::string_view why) noexcept;
  // Of frames and bulk bytes of the session's.
  std::uint64_t received() const { return bulk_received_ + frames_received_; }

  // ---- For its link

  bool on_frame(ConstSpan frame) override;
  Cursor& bulk_target(StreamId stream) override;
  bool on_bulk(StreamId stream, std::size_t size) override;
  bool deliver_bulk(StreamId stream, ConstSpan bytes) override;
  void on_closed(std::string_view why) override;
  void on_transferred(std::uint32_t id, bool done) override;

 private:
  struct Queued {
    std::uint64_t serial;
    std::size_t bulk;  // the bytes of it that the channel has yet to be told of
  };
  struct Ack {
    std::uint64_t bulk;
    std::uint64_t items;
  };

  bool write_own(const FrameHeader& header, ConstSpan body = {});
  bool seek(Position position);
  std::size_t write_piece(Position position, StreamId stream, Cursor& source);
  bool feed_slowly();
  bool feed_first(const Record& record);
  void pop_queue();
  void await_ack();

  template <class Step>
  bool guarded(Step step);
  void hear();
  bool on_other_frame(ConstSpan frame);
  void count_frame(std::size_t size);
  void ack_frames() { frames_received_ - frames_acked_ >= shared_.ack_interval ? ack_now() : ack_soon(); }
  void handle(const FrameHeader& header, ConstSpan body);
  void on_ack(Position delivered, Ack ack);
  void count_bulk(std::size_t size);
  void ack_soon();
  void ack_now();
  bool awaits_ack() const { return items_confirmed_ != items_sent_ || gauge_.in_flight() != 0; }
  void set_state(State state);

  const Shared& shared_;
  const RailId id_;
  const bool vital_;
  PathTable::Entry& path_;
  State state_ = State::joining;
  std::string why_ended_;

  // What the peer takes the next frame or bulk byte on this rail for.
  Position next_ = 0;
  StreamId stream_ = 0;
  std::size_t piece_left_ = 0;
  bool lending_ = false;  // the last bulk bytes came from lend()
  std::deque<Queued> queue_;
  std::size_t fed_ = 0;  // bytes of the first in the queue that the channel has taken

  // An item is a frame with a position, or a probe.
  std::uint64_t items_sent_ = 0;
  std::uint64_t items_confirmed_ = 0;
  std::uint64_t bulk_sent_ = 0;
  std::uint64_t bulk_confirmed_ = 0;
  Gauge gauge_;
  Gauge adapter_gauge_;
  std::size_t transfers_ = 0;

  Resequencer::Inlet inlet_;
  std::uint64_t items_received_ = 0;
  std::uint64_t bulk_received_ = 0;
  std::uint64_t frames_received_ = 0;  // in positions
  std::uint64_t frames_acked_ = 0;
  bool ack_owed_ = false;  // by the next tick
  bool ack_due_ = false;   // now

  bool probe_due_ = false;
  bool wants_rails_ = false;
  std::uint64_t probed_at_item_ = 0;
  Time probed_at_ = never;
  Duration round_trip_ = forever;
  unsigned slow_probes_left_ = 3;  // a slow one may have met a stop of either process
  bool heard_ = false;             // since the last tick
  Duration silence_{};

  Cursor nowhere_;
  std::unique_ptr<Channel> channel_;
};

}  // namespace weft

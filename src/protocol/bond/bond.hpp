// Makes one reliable, ordered channel out of several, which may come and go. The session above sees no difference, so
// order, credit, fences and atomics need know nothing of paths. Every call needs the worker's guard.
//
// Each frame and each bulk byte has a position. Frames go over the lead rail, and bulk bytes in pieces over whichever
// rail would have them there first; the peer's Resequencer restores the order. What may have to be sent again is kept
// in the log until the peer has delivered it: with failover that is everything, and without it only what goes over
// other rails than the first. So the loss of a further rail never fails a session.
//
// A bond dials nothing. It tells its pathfinder when it needs rails.
#pragma once

#include <functional>

#include "protocol/bond/governor.hpp"
#include "protocol/bond/striper.hpp"
#include "protocol/session/scheduler.hpp"

namespace weft {

class Bond final : public Channel, private Rail::Owner, private Scheduler::Task {
 public:
  // What the two ends have agreed on.
  struct Terms {
    bool dialled;  // this end made the session's first connection
    bool failover;
    std::size_t rails;
    std::size_t rails_per_path;
    std::size_t replay_limit;
    Duration peer_timeout;
  };

  // All the references must outlive this.
  Bond(const Terms& terms, PathTable& table, Scheduler& scheduler, Reactor& reactor, BytePool& pool);

  // ---- For the pathfinder

  // `on_need` is called when one of the next three may have changed, and not after revoke().
  void set_pathfinder(std::function<void()> on_need) { on_need_ = std::move(on_need); }
  bool ending() const { return ending_; }
  // No rail answers.
  bool stranded() const { return !rails_.any_works(); }
  // Large transfers have been made lately, by either end.
  bool wants_rails() const;

  // A connection has ended, and the peer has not answered since.
  bool has_broken() const { return has_broken_; }
  const Terms& terms() const { return terms_; }
  const RailSet& rails() const { return rails_; }
  // Throws Error and std::bad_alloc.
  void add_rail(RailId id, PathTable::Entry& path, std::unique_ptr<Channel> channel, ControlSocket control);
  // False once its host has stopped taking connections. Until then, a silent peer may only be stopped.
  void set_host_answers(bool answers) { host_answers_ = answers; }
  // Its port takes connections, and nobody answers them.
  void on_peer_stopped() { unreachable_for_ = {}; }
  // The peer's end of the session is no more. What is on its way is delivered first.
  void wind_down(std::string_view why) noexcept;
  void fail(std::string_view why) noexcept override;

  // ---- Channel

  // The first rail has been added, with its socket.
  void start(Sink& sink, ControlSocket control) override;
  std::byte* reserve(std::size_t size) override;
  void commit(std::size_t size, Push push) override;
  void flush() override;
  BulkResult write_bulk(StreamId stream, Cursor& source) override;
  bool merges_stream(std::size_t size, Push push) override;
  std::size_t owed_bulk() const override;
  void settle_bulk(Cursor& source) override { rails_.lead()->channel().settle_bulk(source); }
  bool revoke() noexcept override;
  void excuse_last() override;
  Headway headway() const noexcept override;
  std::string explain_silence() const noexcept override;

  // ---- RDMA

  std::span<const RailAdapter> adapters() const { return adapters_; }
  // Whether a rail with an adapter has begun to work since the last call. Keys that were asked for earlier may lack one
  // for it.
  bool take_new_adapters() { return std::exchange(has_new_adapters_, false); }
  bool start_transfer(const Transfer& transfer, const Legs& legs);
  void stop_transfer(std::uint32_t id);

  std::size_t replay_bytes() const { return log_.bytes(); }

 private:
  std::byte* reserve_within_limit(Rail& lead, std::size_t size);
  void commit_kept(Rail& lead, std::size_t size, Push push);
  bool carries_bulk() const;
  Earliest<Rail> choose_rail(std::size_t most, Time now) const;
  BulkResult write_kept(Rail& rail, StreamId stream, Cursor& source, std::size_t size, Time now);
  void want_rails(Time now);

  Turn pump() override;
  bool take_turn();
  void review_rails();
  void bury(const Rail& rail);
  void replay();
  void overtake();
  void tick();
  void judge_silence(Duration passed);
  void beat();

  void needs_turn() override;
  void needs_ticks() override;
  void on_state_changed(Rail& rail) override;
  void on_delivered(Position position, bool was_busy) override;
  void on_rails_wanted() override;
  void on_leave(Position last) override;
  void on_piece_transferred(std::uint32_t id, bool done) override;
  void on_drop(RailId id);

  const Terms terms_;
  PathTable& table_;
  Scheduler& scheduler_;
  BytePool& pool_;
  Sink* sink_ = nullptr;  // from start() until revoke() or on_closed()
  std::function<void()> on_need_;

  ReplayLog log_;
  Resequencer resequencer_;
  const Rail::Shared shared_;
  RailSet rails_;
  Governor governor_;
  Striper striper_;
  std::vector<RailAdapter> adapters_;
  bool has_new_adapters_ = false;

  Position head_ = 0;       // of the next frame or byte
  Position delivered_ = 0;  // by the peer, as far as this end knows
  std::byte* reserved_ = nullptr;
  bool last_was_kept_ = false;
  bool has_news_ = false;  // for the next turn
  bool needs_review_ = false;
  Time rails_wanted_at_{};
  Headway of_ended_rails_;  // only `received` and `retransmissions`

  // Counted in ticks, which leave out the time in which this process was stopped.
  Duration stranded_for_{};
  Duration unreachable_for_{};
  bool host_answers_ = true;
  bool has_broken_ = false;
  bool ending_ = false;
  bool over_ = false;  // the sink is to be told
  std::string why_over_;
  Position last_ = ~Position{0};  // the peer's, once it has left
  std::uint64_t received_at_tick_ = 0;
  Duration quiet_{};  // while it is ending
  Duration tick_length_;
  Timer tick_;
  Position moved_at_beat_ = 0;
  unsigned idle_beats_ = 0;
  Timer heartbeat_;
};

}  // namespace weft

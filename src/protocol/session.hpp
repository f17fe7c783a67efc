// The protocols between this worker and one peer, written once for every link.
//
// Output leaves in three classes: answers and other control frames first, then operations in the order they were
// posted, then the streams of large payloads, a fragment at a time. Input is always consumed, whatever the user
// does: credit and windows bound what a peer may send, and one that exceeds them is failed.
//
// The rules of hub.hpp hold here too. A posting call returns null if the operation succeeded at once.
#pragma once

#include <array>
#include <boost/container/deque.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "link/link.hpp"
#include "protocol/hub.hpp"

namespace weft {

// All of a message but its payload. For an active message, `tag` is the handler id.
struct Envelope {
  Space space = Space::tagged;
  std::uint64_t tag = 0;
  SendOptions options{};
  ConstSpan header{};  // active messages only; copied
};

// The remote side of a put or get. The extents are copied, and must add up to the size of the local buffers.
struct Target {
  std::uint64_t key = 0;
  std::span<const Extent> extents{};
  bool mappable = false;  // the region may be one that the peer allocated
  const Notice* notice = nullptr;
  bool unordered = false;  // it may overtake other accesses, and the target need not see it: an adapter may do it
};

// When a put may be reported as done. An unobserved failure shows in the next flush().
enum class PutMode : std::uint8_t {
  delivered,
  buffer_free,     // at once, if it leaves in one frame; else as `delivered`
  copy,            // at once
  copy_delivered,  // the buffer is free on return, and the operation finishes as `delivered`
};

// For people: who the peer is, and how it was reached. The engine writes it.
struct Profile {
  std::uint64_t worker = 0;  // its public id, once known
  std::string name;
  std::string_view link;
  std::string history;
};

class Session final : public Sink, public Hook<>, public Hook<Hub::Live> {
 public:
  enum class State : std::uint8_t { idle, dialling, open, ended };
  using Packer = std::size_t (*)(void* context, Span buffer);

  Session(Hub& hub, PeerSlot& seat, std::uint64_t id);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // ---- Life (session.cpp)

  void open(std::unique_ptr<Channel> channel, ControlSocket control);
  // Fails all that is unfinished. Messages that have arrived whole stay.
  void end(Errc error, std::string cause);

  // An operation that has failed, for a caller that found its arguments wrong.
  Operation* refused(Operation::Kind kind, Errc error) { return refuse(make(kind), error); }

  PeerRef ref() const { return {&seat_, id_}; }
  State state() const { return state_; }
  Errc error() const { return error_; }  // what new operations end with
  const std::string& cause() const { return cause_; }
  // The channel has no room, until the peer's engine has read more.
  bool congested() const { return blocked_ && error_ == no_error; }
  Counters counters() const;
  Profile profile;

  // ---- Messages (send.cpp)

  // The fast path: sends a small tagged or untagged message if it can go now. If not, nothing has happened.
  bool send_now(Space space, std::uint64_t tag, const std::uint64_t* data, ConstSpan payload);
  Operation* send(const Envelope& envelope, Pieces payload);
  // These two send now or refuse, with would_block if it is for want of room or credit.
  Errc try_send(const Envelope& envelope, ConstSpan payload);
  Errc try_pack(std::uint16_t handler, Packer pack, void* context);
  Operation* writable();

  // ---- Remote memory (access.cpp)

  Operation* put(const Target& target, Pieces source, PutMode mode);
  Operation* get(const Target& target, Pieces destination);
  // The operands are copied; `call.before` must stay.
  Operation* atomic(std::uint64_t key, bool mappable, std::uint64_t offset, const AtomicCall& call,
                    bool unordered = false);
  // The fast paths: plain instructions, if the region is mapped and all is well. If not, nothing has happened.
  bool put_mapped(std::uint64_t key, std::uint64_t offset, ConstSpan source);
  bool get_mapped(std::uint64_t key, std::uint64_t offset, Span destination);
  bool atomic_mapped(std::uint64_t key, std::uint64_t offset, const AtomicCall& call);

  // ---- Order and parting (barriers.cpp)

  Operation* flush();
  void fence();
  void purge();
  Operation* close();
  void ping();  // asks for a sign of life

 private:
  friend class Hub;
  using Kind = Operation::Kind;
  using Stage = Operation::Stage;
  using Body = Arrival::Body;
  static constexpr unsigned pulses_per_timeout = 8;

  // An id of this end's. A cancelled operation leaves its id in use, with no operation, until the peer answers.
  struct Slot {
    Operation* operation = nullptr;
    std::uint32_t weight = 0;  // its share of the access window; 0 for a message
    bool used = false;
  };

  // A flush or a fence. It passes when the operations before it are settled and the peer has confirmed the messages.
  struct Barrier {
    Operation* operation;  // null once cancelled
    std::size_t unsettled;
    std::optional<std::uint64_t> mark;  // of written(), taken when `unsettled` fell to 0
  };

  // session.cpp
  bool on_other_frame(const FrameHeader& header, ConstSpan body);
  Cursor& bulk_target(StreamId stream) override;
  bool on_bulk(StreamId stream, std::size_t size) override;
  void on_closed(std::string_view why) override;
  bool broke(std::string_view rule);
  bool on_done(const FrameHeader& header, ConstSpan body);
  void cancel(Operation& operation, Errc reason);
  void cancel_all(const std::function<bool(const Operation&)>& chosen, Errc reason);
  void check_pulse();
  void adopt(Session& duplicate);

  // output.cpp
  Operation& make(Kind kind);
  Operation* refuse(Operation& operation, Errc error);
  void submit(Operation& operation);
  bool issue_now(Operation& operation);
  void enqueue(Operation& operation);
  Operation* hand_back(Operation& operation, bool copy);
  void conclude(Operation& operation, Errc error);
  void wake_dialler();
  void schedule();
  void update_direct() { direct_ = state_ == State::open && error_ == no_error && queue_.empty() && backlog_.empty(); }
  std::byte* reserve(std::size_t size);
  void commit(std::size_t size);
  void control(const FrameHeader& header, ConstSpan body = {}, bool hurry = true);
  void answer(std::uint32_t id, Errc error, bool hurry = true);
  std::size_t pump();
  std::size_t drain_backlog();
  bool issue(Operation& operation);
  void start_stream(Operation& operation);
  std::size_t pump_streams();
  std::size_t write_fragment(Operation& operation);
  void stream_ended(Operation& operation);
  void stop_stream(Operation& operation);
  void await_answer(Operation& operation);
  bool has_free_id();
  std::uint32_t take_id(Operation& operation, std::uint32_t weight);
  void free_id(std::uint32_t id);
  Slot* slot(std::uint32_t id) { return id < slots_.size() && slots_[id].used ? &slots_[id] : nullptr; }

  // send.cpp
  Operation& make_message(Kind kind, const Envelope& envelope, Pieces payload);
  bool issue_message(Operation& operation);
  void count_message(std::size_t size, bool eager) {
    ++(eager ? counters_.eager_sends : counters_.rendezvous_sends);
    counters_.bytes_sent += size;
    hub_.empty_polls_.store(0, std::memory_order_relaxed);
  }
  bool on_clear(const FrameHeader& header, ConstSpan body);
  Errc would_block(Space space, std::uint64_t cost);
  bool is_writable();

  // receive.cpp
  bool on_frame(ConstSpan frame) override;
  Taken on_frames(std::span<const ConstSpan> frames) override;
  std::size_t match_in_order(std::span<const ConstSpan> frames);
  bool handle(ConstSpan frame);
  bool starve();
  bool on_message(const FrameHeader& header, ConstSpan body);
  void describe(Operation& receive, std::uint8_t flags, std::uint64_t tag, std::uint64_t data, std::size_t size) const;
  bool on_announce(const FrameHeader& header, ConstSpan body);
  void keep_message(const FrameHeader& header, std::uint64_t data, ConstSpan body);
  void keep_announced(Arrival& message, ConstSpan header, std::uint64_t cost);
  void replenish(std::size_t account);
  Arrival& record(const FrameHeader& header, std::uint64_t data, std::size_t size);
  bool hold(Arrival& message, ConstSpan header, std::size_t payload_size, std::uint64_t cost);
  void enqueue(Arrival& message);
  void give_storage(Arrival& arrival, std::size_t size);
  void free_storage(Arrival& arrival);
  bool open_id(Arrival& arrival);
  void close_id(Arrival& arrival);
  void take(Arrival& message, Operation& receive);
  void let_go(Arrival& message);
  void destroy_if_unused(Arrival& arrival);
  void stream_arrived(Arrival& arrival);
  void lose(Arrival& arrival, Errc error);
  void on_abort(std::uint32_t id);
  void deliver_active();
  Arrival* incoming(std::uint32_t id) const { return id < incoming_.size() ? incoming_[id] : nullptr; }

  // access.cpp
  Operation& make_access(Kind kind, const Target& target, Pieces local);
  const Window* mapped(std::uint64_t key);
  const Window* find_view(std::uint64_t key);
  void access_directly(Operation& operation, const Window& window);
  bool issue_access(Operation& operation);
  bool issue_transfer(Operation& operation);
  bool issue_atomic(Operation& operation);
  void access_ended(Operation& operation, Errc error);
  bool on_mapped(const FrameHeader& header, ConstSpan body);
  void forget_view(std::uint64_t key);

  // adapter.cpp
  const std::shared_ptr<Registration>& pin_of(LocalRegion& region);
  bool start_transfer(Operation& operation, Transfer& transfer);
  bool would_overtake(const Operation& operation, const AtomicCall& call) const;
  bool transfer_access(Operation& operation, const AtomicCall* call);
  bool transfer_message(Operation& operation, ConstSpan grant);
  void on_transferred(std::uint32_t id, bool done) override;
  void send_clear(const Arrival& message, const Cursor& buffer);

  // serve.cpp
  bool read_extents(const FrameHeader& header, ConstSpan& body);
  bool on_transfer(const FrameHeader& header, ConstSpan body);
  bool serve_put(const FrameHeader& header, ConstSpan body, LocalRegion* region, Errc error, std::uint64_t size);
  bool serve_get(const FrameHeader& header, LocalRegion* region, Errc error, std::uint64_t size);
  bool on_atomic(const FrameHeader& header, ConstSpan body);
  void on_map(std::uint64_t key);
  void served(LocalRegion* region, Errc error, bool wrote);
  void end_reply(Operation& reply, Errc error);
  void withdraw(LocalRegion& region);
  LocalRegion* find_region(std::uint64_t key) const;

  // barriers.cpp
  std::uint64_t written() const { return counters_.eager_sends + counters_.rendezvous_sends + streams_written_; }
  bool quiet() const { return barriers_.empty() && unsettled_ == 0 && confirmed_ == written(); }
  void unsettle(Operation& operation);
  void settle(Operation& operation);
  std::uint64_t next_barrier() const { return first_barrier_ + barriers_.size(); }
  std::size_t& unsettled_before(std::uint64_t barrier);
  void add_barrier(Operation& operation);
  bool confirm(std::uint64_t mark);
  std::size_t pass_barriers();
  void start_leaving(std::string cause);
  void on_goodbye();
  std::size_t continue_leaving();

  // What the small-message paths touch comes first.
  Hub& hub_;
  PeerSlot& seat_;
  std::uint64_t id_;
  std::unique_ptr<Channel> channel_;
  State state_ = State::idle;
  bool direct_ = false;   // open, and nothing waits: a new operation may go straight to the channel
  bool heard_ = false;    // since the last pulse
  bool blocked_ = false;  // the channel had no room
  Errc error_ = no_error;
  std::size_t direct_limit_;
  std::array<std::uint64_t, 2> credit_{credit_floor, credit_floor};  // what this end may spend, by account
  std::array<Account, 2> accounts_;
  Counters counters_;

  PeerRef alias_;  // the session that this one turned out to duplicate
  std::string cause_;
  Errc unobserved_ = no_error;
  unsigned silent_pulses_ = 0;
  bool awaited_ = false;  // a directed receive was posted at the last pulse

  Buffer backlog_;  // control frames that found no room, each after its 32-bit size
  std::size_t backlog_sent_ = 0;
  List<Operation> queue_;
  List<Operation> streams_;
  std::size_t stream_turn_ = 0;      // bytes that the first of them has sent in a row
  List<Operation> unanswered_;       // announced or awaiting
  List<Operation> waiters_;          // writable()
  std::size_t refused_account_ = 0;  // the credit that the last refused try_ call needed
  std::uint64_t refused_cost_ = 0;
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_ids_;
  std::uint32_t access_load_ = 0;
  bool warned_of_ids_ = false;

  std::vector<Arrival*> incoming_;  // by the peer's id
  std::size_t open_ids_ = 0;
  std::size_t arrivals_ = 0;
  List<Arrival> active_;  // in order, behind one that is still flowing
  Cursor nowhere_;

  std::vector<Extent> staged_;
  std::uint32_t served_load_ = 0;
  boost::unordered_flat_map<std::uint64_t, RemoteRegion> views_;
  const RemoteRegion* last_view_ = nullptr;
  std::uint64_t last_view_key_ = 0;
  std::optional<std::uint64_t> asked_to_map_;  // a key
  RemoteAccess* remote_ = nullptr;             // the channel's
  boost::unordered_flat_map<std::uint32_t, std::shared_ptr<Registration>>
      landings_;  // receives that the peer may write, by id

  boost::container::deque<Barrier> barriers_;
  std::uint64_t first_barrier_ = 0;  // its number
  std::size_t unsettled_ = 0;        // operations after the last barrier
  std::uint64_t streams_written_ = 0;
  std::uint64_t pinged_ = 0;
  std::uint64_t confirmed_ = 0;

  List<Operation> closers_;
  bool said_goodbye_ = false;
  bool heard_goodbye_ = false;
  Timer leave_by_;
};

// A session's place, which outlasts it: a handle may name it long after the peer has been forgotten.
struct PeerSlot {
  Hub& hub;
  std::optional<Session> session{};
};

}  // namespace weft

#include "protocol/fast_paths.hpp"

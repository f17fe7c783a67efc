// What all of a worker's peers share: its operations, its receive queues, its regions, and the list of user code
// that is ready to run. Nothing here runs user code or makes a connection; the engine does both.
//
// Every call needs the worker's guard. A posting call returns an operation that its caller holds, and which may have
// finished already, well or not; where it says so, it returns null for one that succeeded at once.
#pragma once

#include <array>
#include <bitset>
#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>
#include <memory>
#include <memory_resource>
#include <optional>
#include <set>
#include <vector>

#include "base/log.hpp"
#include "base/pool.hpp"
#include "base/reactor.hpp"
#include "base/settings.hpp"
#include "protocol/credit.hpp"
#include "protocol/matching.hpp"
#include "protocol/operation.hpp"
#include "protocol/region.hpp"

namespace weft {

// Which messages a receive, probe or watch wants.
struct Selector {
  Space space = Space::tagged;  // tagged or untagged
  std::uint64_t tag = 0;
  std::uint64_t ignore = 0;
  Session* from = nullptr;  // null: any peer
};

// A listener and its context.
struct Subscription {
  const CallbackType* listener = nullptr;
  void* context = nullptr;

  void drop() const {
    if (listener != nullptr && listener->drop != nullptr) listener->drop(context);
  }
};

class Hub {
 public:
  struct Live;  // the role of a session in `sessions_`

  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;

  const Settings settings;
  const Log log;
  Reactor reactor;

  // ---- Operations (hub.cpp)

  // Has `listener` called once the operation has finished. Returns the one that it replaces, to be dropped.
  Subscription listen(Operation& operation, Subscription subscription);
  // An operation that has succeeded, to hang a listener on.
  Operation& finished_event(PeerRef peer);
  // Finishes it now, unless it has finished. Its buffers are not touched again.
  void cancel(Operation& operation, Errc reason = Errc::cancelled);
  // Cancels each unfinished receive, and each outbound operation, that `chosen` picks.
  void cancel_if(const std::function<bool(const Operation&)>& chosen);
  void cancel_after(Operation& operation, Duration limit);
  // The holder lets go. release() cancels, and returns an uncalled listener, to be dropped; after abandon() it runs on.
  Subscription release(Operation& operation);
  void abandon(Operation& operation);
  // The fast path of release(). If it returns false, nothing has happened.
  bool release_now(Operation& operation);
  // Session::flush() for every peer.
  Operation& flush_all();

  // ---- Receiving (receives.cpp)

  Operation& receive(const Selector& selector, Pieces buffers);
  // Its fast path, which calls nothing. If it returns null, nothing has happened. `from` may be empty.
  Operation* receive_now(Space space, std::uint64_t tag, std::uint64_t ignore, PeerRef from, Span buffer);
  // Each message goes to the next free bytes of `buffer`, and to `subscription` as a `portion` of its own, with
  // `user`. When fewer than `min_free` bytes remain, or it is cancelled, the whole finishes, after its last portion.
  Operation& receive_many(const Selector& selector, Span buffer, std::size_t min_free, Subscription subscription,
                          const std::array<std::uint64_t, 3>& user);
  Operation& watch(const Selector& selector);  // finishes when probe() would find a message
  Arrival* probe(const Selector& selector);    // valid while the guard is held
  Arrival* claim(const Selector& selector);    // the caller holds it, until it hands it to one of the next two
  Operation& receive(Arrival& claimed, Pieces buffers);
  void discard(Arrival& claimed);

  // Active messages go to one subscription, as events whose `arrival` is whole, or remote if its payload is above
  // max_active_payload. The listener may claim() that. Those for a handler id that is not open are held.
  void subscribe_active(Subscription subscription) { active_subscription_ = subscription; }
  void open_handler(std::uint16_t id);
  void claim(Arrival& active);

  // ---- Peers (peers.cpp)

  // The session that a reference names now. One that has been forgotten resolves to a session that has ended.
  Session& resolve(PeerRef peer);
  // Events with `peer`, and with `error` if it has left. Those that are there already are reported first.
  void subscribe_peers(Subscription subscription);
  Counters counters() const;

  // ---- Regions (regions.cpp). The caller owns one until it hands it to close().

  // Null if `key` is in use. Without one, the key is random, and an adapter may pin the memory.
  LocalRegion* expose(Window window, std::optional<std::uint64_t> key = {});
  LocalRegion& allocate(std::size_t size, Rights rights);
  void close(LocalRegion& region);

 protected:
  explicit Hub(const Options& options);
  virtual ~Hub();

  // The session's first operation has been posted. It must be given a channel, or be ended, but not in this call.
  virtual void dial(Session& session) = 0;
  // The session has ended, or has been merged into another.
  virtual void parted(Session& session) = 0;

  Session& add_session();
  // Lets `duplicate`, which has no channel, stand for `session` from now on.
  void merge(Session& duplicate, Session& session);
  // Gives each session that has output its turn. Returns how much was done.
  std::size_t pump() { return scheduled_.empty() && !untidy_ ? 0 : pump_scheduled(); }

  // A session with that worker that has ended, and some of whose messages are still held.
  Session* former(std::uint64_t worker) const;

  // Runs the ready listeners, up to the first that needs the guard released.
  void run_guarded_listeners();
  // Takes the next ready operation; the caller runs the listener that it is given, and then calls ran().
  Subscription start_running(Operation& operation);
  void ran(Operation& operation);

  // The worker is being destroyed: cancels what was not reported as sent, and closes every session.
  void begin_shutdown();
  // Ends what is left, and returns the listeners that will never run.
  std::vector<Subscription> end_shutdown();
  // Whether anybody still holds an operation, a message or a region.
  bool in_use() const { return operations_.live() != 0 || arrivals_.live() != 0 || !regions_.empty(); }

  List<Operation> ready_;  // finished, with a listener
  std::size_t ready_added_ = 0;
  std::uint64_t events_ = 0;  // things that a waiting caller may care about
  bool stepping_ = false;     // inside a progress step, which ends with pump()
  bool shutting_down_ = false;
  // Since anything was sent or received. Atomic only because threads count outside the guard; a lost update is
  // harmless.
  std::atomic<unsigned> empty_polls_ = 0;
  std::uint64_t drops_ = 0;       // that belong to no peer
  List<Session, Live> sessions_;  // dialling or open

 private:
  friend class Session;

  struct Queues {
    PostedQueue posted;
    UnexpectedQueue unexpected;
    PostedQueue watches;
  };

  Operation& make(Operation::Kind kind) { return *operations_.make(*this, kind); }
  void finish(Operation& operation, Errc error);
  void succeed(Operation& receive);
  void finish_slowly(Operation& operation);
  void make_ready(Operation& operation);
  Subscription release_slowly(Operation& operation);
  void dispose(Operation& operation);
  void finish_part(Operation& whole, Errc error);
  void emit(Subscription subscription, PeerRef peer, Errc error, Arrival* arrival);

  Queues& queues(Space space) { return queues_[static_cast<std::size_t>(space)]; }
  Operation& prepare(Operation::Kind kind, const Selector& selector);
  void post(Operation& receive, Session* from);
  void post_slowly(Operation& receive, Session* from);
  Operation* match(Space space, std::uint64_t tag, std::uint64_t source, std::size_t size);
  Operation& carve(Operation& whole, std::size_t size);
  void cancel_receive(Operation& receive, Errc reason);
  void exhaust(Operation& whole);
  void add_unexpected(Arrival& message);
  void add_active(Arrival& message);
  void for_each_receive(const std::function<void(Operation&)>& visit);

  LocalRegion* region_at(const std::byte* byte) const;

  std::size_t pump_scheduled();
  void opened(Session& session);
  void ended(Session& session, bool was_open);
  void check_pulses();
  Session& resolve_slowly(PeerRef peer);

  Pool<Operation> operations_;
  Pool<Arrival> arrivals_;
  std::array<Queues, 2> queues_;
  List<Session> scheduled_;
  bool untidy_ = false;  // there are channels to destroy
  std::pmr::unsynchronized_pool_resource payloads_;
  const std::size_t eager_limit_;
  const Duration peer_timeout_;
  CreditPool credit_pool_;
  std::int64_t copy_room_;      // what is left of `copy_limit`
  Errc unobserved_ = no_error;  // of peers that have gone

  Subscription active_subscription_;
  std::bitset<1 << 16> open_handlers_;
  List<Arrival> unhandled_;
  Subscription peer_subscription_;
  List<Operation> landing_;
  List<Operation> wholes_;  // waiting for their parts

  boost::unordered_flat_map<std::uint64_t, std::unique_ptr<LocalRegion>> regions_;
  std::set<std::pair<std::uintptr_t, LocalRegion*>> pinnable_;  // by base

  std::vector<std::unique_ptr<PeerSlot>> seats_;  // the first stands for every forgotten peer
  std::deque<PeerSlot*> past_;                    // ended, oldest first
  std::uint64_t next_peer_id_ = 0;
  Counters forgotten_counters_;
  std::vector<std::unique_ptr<Channel>> spent_channels_;
  Timer pulse_;
};

inline void Hub::finish(Operation& operation, Errc error) {
  operation.error = error;
  operation.stage = Operation::Stage::finished;
  ++events_;
  if (operation.extras || operation.listener != nullptr || !operation.held) return finish_slowly(operation);
  // Release: Request::done() reads this without the guard, and then the outcome and the buffer.
  operation.done.store(true, std::memory_order_release);
}

// finish() for a plain receive with no extras, inside a step. The caller counts the event.
inline void Hub::succeed(Operation& receive) {
  receive.stage = Operation::Stage::finished;
  if (receive.listener != nullptr) {
    ready_.push_back(receive);
    ++ready_added_;
  } else if (!receive.held) [[unlikely]] {
    return dispose(receive);
  }
  receive.done.store(true, std::memory_order_release);
}

[[gnu::always_inline]] inline void Hub::run_guarded_listeners() {
  while (!ready_.empty()) {
    Operation& operation = ready_.front();
    const auto call = operation.listener->call_guarded;
    if (call == nullptr || operation.held || !call(operation, operation.context)) return;
    ready_.pop_front();
    operations_.recycle(&operation);
  }
  ready_added_ = 0;
}

inline bool Hub::release_now(Operation& operation) {
  if (operation.stage != Operation::Stage::finished || operation.listener != nullptr || operation.running) return false;
  operations_.recycle(&operation);  // it is in no list, and has no extras
  return true;
}

inline Subscription Hub::release(Operation& operation) {
  return release_now(operation) ? Subscription() : release_slowly(operation);
}

}  // namespace weft

// Two endpoints talking over a session: what a PeerRef names. It owns its credit, its queue of operations, its barriers
// and its error, so one conversation's stall or end leaves the others of its session alone. Every call needs the
// worker's guard.
//
// It keeps the books and finishes operations; the other parts of the session write and read the frames. Each session
// has a default conversation, with number 0, which opens and ends with it.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/timeout.hpp"
#include "protocol/match/mailbox.hpp"
#include "protocol/resources.hpp"
#include "protocol/session/barriers.hpp"
#include "protocol/session/credit.hpp"
#include "protocol/session/outbox.hpp"

namespace weft {

class Session;

// The list of its session's live numbered conversations, and then that of its worker's ended ones.
struct Roster;

class Conversation : public Hook<Outbox>, public Hook<Mailbox>, public Hook<Roster> {
 public:
  enum class State : std::uint8_t {
    unconnected,  // its session has no channel yet
    requested,    // by this end, which waits for the answer
    offered,      // requested by the peer; the front end has yet to answer
    accepted,     // by this end, which waits for the requester to confirm
    open,
    ended,
  };

  // How far an orderly close has come. Closer drives it.
  struct Closing {
    // It starts afresh whenever the close makes headway. The counts are those of the last tick.
    struct Deadline {
      Timeout timeout;
      bool sampled = false;
      std::uint64_t unfinished = 0;
      std::uint64_t inbound = 0;
      std::uint64_t streamed = 0;
      std::optional<std::uint64_t> awaits_pong_after{};
      std::uint64_t acknowledged = 0;
      std::uint64_t last_written = 0;  // where the last of its own bytes lies in the channel
    };

    List<Operation> requests;  // of close
    bool said_goodbye = false;
    bool heard_goodbye = false;
    std::unique_ptr<Deadline> deadline;
  };

  // It keeps `session` for its users, and never calls it.
  Conversation(Resources& resources, Session* session, Outbox& outbox, std::shared_ptr<Mailbox> mailbox,
               ConversationNumber number);
  Conversation(const Conversation&) = delete;
  Conversation& operator=(const Conversation&) = delete;
  ~Conversation() {
    leave_mailbox();
    if (departure_ != nullptr) resources_.operations.destroy(*departure_);
    resources_.slots.give_back(slots_);
  }

  // ---- Identity

  PeerRef ref() const { return ref_; }
  ConversationNumber number() const { return number_; }
  Session& session() const { return *session_; }
  Mailbox& mailbox() const { return *mailbox_; }
  const std::shared_ptr<Mailbox>& shared_mailbox() const { return mailbox_; }
  Matcher& matcher() const { return *matcher_; }
  // Delivers to another endpoint from now on. Nothing may have arrived yet.
  void bind(std::shared_ptr<Mailbox> mailbox);
  // Moves an unconnected conversation, whose session has turned out to duplicate `session`.
  void move_to(Session* session, Outbox& outbox, ConversationNumber number);
  // The handles of `duplicate` lead here from now on.
  void take_handles(Conversation& duplicate);
  bool has_handle(std::uint64_t id) const;
  // For the front end.
  void* user_data() const { return user_data_; }
  void set_user_data(void* data) { user_data_ = data; }
  // Gives the placeholder for forgotten peers the caller's stale handle, so that outcomes name that handle.
  void stand_for(PeerRef forgotten) { ref_ = forgotten; }

  // ---- Life

  State state() const { return state_; }
  void set_state(State state);
  bool ended() const { return state_ == State::ended; }
  Errc error() const { return error_; }  // what new operations end with
  std::string_view cause() const;
  void refuse_new_operations(Errc error, std::string_view cause) noexcept;
  // Marks it as ended. Its operations are the caller's to cancel.
  void end(Errc error, std::string_view cause) noexcept;
  // It has failed. The first log_failure() from now on warns of that, under `name`, which must outlive it.
  void owe_warning(const std::string& name) { unlogged_name_ = &name; }
  void log_failure() noexcept;
  Closing& closing() { return closing_; }

  // ---- News for its endpoint's peer handler, if there is one

  // It takes up to two operations. If it throws, nothing has happened.
  void report_arrival();
  void report_end() noexcept;
  bool arrival_reported() const { return arrival_reported_; }
  // The handler has yet to hear that it has ended, and may then ask why.
  bool end_unheard() const { return end_unheard_; }
  void end_heard() { end_unheard_ = false; }

  // ---- Credit

  std::uint64_t& credit(Space space) { return credit_[account_of(space)]; }  // what this end may spend
  Account& account(Space space) { return accounts_[account_of(space)]; }     // what the peer may
  // Sends the peer the credit that it is due, if that is worth a frame.
  void replenish(Space space);
  void replenish_if_low(Space space) {
    if (account(space).low()) [[unlikely]] {
      replenish(space);
    }
  }
  // Gives back what a message held.
  void refund(Arrival& message);
  void on_credit(const FrameHeader& header);
  std::uint64_t unexpected_bytes() const { return accounts_[0].in_use() + accounts_[1].in_use(); }

  // ---- Inbound

  List<Arrival>& active_messages() { return active_; }  // in order, behind one that is still flowing
  // It must not be destroyed while it has any.
  std::size_t arrivals() const { return arrivals_; }
  void add_arrival() { ++arrivals_; }
  void remove_arrival() {
    --arrivals_;
    last_taken_ = resources_.hold_clock.now();
  }
  HoldClock::Stamp last_taken() const { return last_taken_; }

  // ---- Outbound operations

  // The caller holds the result. It lies in `storage` if that is given.
  Operation& make(Operation::Kind kind, void* storage = nullptr);
  // It is open and nothing is queued, so a new operation may start. This is cached, and may be false although one
  // could.
  bool direct() const { return direct_; }
  // Computes that afresh.
  bool refresh_direct() { return direct_ = state_ == State::open && error_ == no_error && queue_.empty(); }

  void enqueue(Operation& operation);
  // Puts it before the first one in the queue that `later` picks.
  void enqueue_before(Operation& operation, const std::function<bool(const Operation&)>& later);
  List<Operation>& queue() { return queue_; }
  Operation* first_queued() { return queue_.empty() ? nullptr : &queue_.front(); }
  void start_stream(Operation& operation);
  // Its streams, and those that answer the peer's gets.
  Outbox::Lane& lane() { return lane_; }
  // It has left, in that stage, and waits for the peer or for an adapter.
  void await(Operation& operation, Operation::Stage stage);
  List<Operation>& unanswered() { return unanswered_; }
  // Takes it out of its list and finishes it. A failure that nobody will see is kept for the next flush.
  void conclude(Operation& operation, Errc error);
  void keep_if_unobserved(const Operation& operation, Errc error);
  Errc take_unobserved() { return std::exchange(unobserved_, no_error); }
  Errc unobserved() const { return unobserved_; }
  void count_failure(const Operation& operation, Errc error);
  // What its copied payloads hold of `copy_limit`.
  std::uint64_t copied() const { return copied_; }
  // As in Operations.
  bool copy_payload(Operation& operation) noexcept { return resources_.operations.copy_payload(operation, copied_); }
  // Adds its share to `sum`. It counts its operations.
  void add_to(Statistics& sum);

  Barriers& barriers() { return barriers_; }
  void add_barrier(Operation& operation);
  // Whether anything that has started since the last fence could be overtaken at the peer by a frame that is written
  // now: a stream, or a get or an announced message, whose streams have yet to begin.
  bool may_be_overtaken() const { return stream_to_come_ || !lane_.streams.empty(); }
  void note_fence() { stream_to_come_ = false; }
  // Requests that finish when a send that was refused could succeed, and the credit that this needed.
  void add_writer(Operation& operation);
  Operation* first_writer() { return writers_.empty() ? nullptr : &writers_.front(); }
  void note_refusal(Space space, std::uint64_t cost) { refused_ = {space, cost}; }
  bool has_credit_for_refused_send() { return refused_.cost <= credit(refused_.space); }

  // Visits all that are unfinished, roughly oldest first, so that their callbacks run in the order of posting. `visit`
  // may finish the one that it is given.
  template <class F>
  void for_each_operation(F visit);
  // Whether it needs its session's turns.
  bool has_work() const;
  // Whether anything here waits for the peer.
  bool waits();
  // Gives it a turn.
  void schedule();
  // Moves all operations of a conversation that was never connected here, in their order. False if a barrier among them
  // has failed for lack of memory.
  bool take_operations(Conversation& duplicate) noexcept;

 private:
  struct Refusal {
    Space space = Space::tagged;
    std::uint64_t cost = 0;
  };

  void join_waiting();
  void leave_mailbox();

  // What the small-message paths touch comes first.
  PeerRef ref_;
  bool direct_ = false;
  State state_ = State::unconnected;
  bool arrival_reported_ = false;
  bool end_unheard_ = false;
  ConversationNumber number_;
  Session* session_;
  Matcher* matcher_ = nullptr;  // the mailbox's
  std::array<std::uint64_t, 2> credit_{credit_floor, credit_floor};
  std::array<Account, 2> accounts_;

  Resources& resources_;
  Outbox* outbox_;
  std::shared_ptr<Mailbox> mailbox_;
  PeerSlot* slots_;  // its own, and those of its duplicates
  Errc error_ = no_error;
  Errc unobserved_ = no_error;
  std::string cause_;
  const std::string* unlogged_name_ = nullptr;
  Operation* departure_ = nullptr;  // the event for its end, made with that for its arrival so that it cannot be lost
  void* user_data_ = nullptr;
  std::uint64_t copied_ = 0;
  std::uint64_t failures_ = 0;

  List<Arrival> active_;
  std::size_t arrivals_ = 0;
  HoldClock::Stamp last_taken_ = 0;

  List<Operation> queue_;
  Outbox::Lane lane_;
  List<Operation> unanswered_;
  List<Operation> writers_;
  Refusal refused_;
  Barriers barriers_;
  bool stream_to_come_ = false;
  Closing closing_;
};

template <class F>
void Conversation::for_each_operation(F visit) {
  const auto visit_list = [&](List<Operation>& list) {
    for (auto next = list.begin(); next != list.end();) {
      if (Operation& operation = *next++; operation.kind != Operation::Kind::reply) visit(operation);
    }
  };
  for (List<Operation>* const list : {&unanswered_, &lane_.streams, &queue_, &writers_}) visit_list(*list);
  barriers_.for_each_pending([&](Operation& barrier) {
    if (barrier.kind == Operation::Kind::flush) visit(barrier);  // a fence is in the queue too
  });
  visit_list(closing_.requests);
}

// Whether the next flush must report this end of an operation that nobody holds.
inline bool is_unobserved_failure(const Operation& operation, Errc error) {
  const bool moves_data = operation.is_message() || operation.is_access() || operation.kind == Operation::Kind::batch;
  return moves_data && operation.callback == nullptr && error != no_error && error != Errc::cancelled;
}

// The conversation of an outbound operation that has not finished.
inline Conversation& conversation_of(const Operation& operation) { return *operation.peer.slot->conversation; }

}  // namespace weft

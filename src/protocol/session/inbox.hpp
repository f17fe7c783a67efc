// A session's inbound messages. It reads their frames, moves their payloads to receives, and owns the records of those
// that must wait. It answers through the outbox, and charges each conversation's credit. Every call needs the worker's
// guard.
//
// An id gets exactly one `done` if its sender asked for an acknowledgement, if it is aborted while open, or if it was
// announced and none of its payload is wanted; otherwise none. A stream that has begun is never answered before its
// end. Calls that read frames throw ProtocolError and std::bad_alloc, after which the session must end.
#pragma once

#include <memory>
#include <vector>

#include "protocol/rma/receive_keys.hpp"
#include "protocol/session/conversation.hpp"

namespace weft {

// Takes a 64-bit field off the front of `body`.
inline bool take_word(ConstSpan& body, std::uint64_t& word) {
  if (body.size() < sizeof word) return false;
  word = load<std::uint64_t>(body.data());
  body = body.subspan(sizeof word);
  return true;
}

class Inbox {
 public:
  Inbox(Resources& resources, Outbox& outbox, Counters& counters)
      : resources_(resources), counters_(counters), outbox_(outbox) {}

  // ---- Frames. Where the result is false, no receive is left, and the link should let the user post one before the
  // next message has to be copied aside.

  // The commonest case of on_message(): a tagged message that wants no answer, and fits the one buffer of the oldest
  // posted receive. If false, nothing has happened. The caller has seen that it is of that kind, and afterwards
  // replenishes the credit.
  template <bool has_data>
  bool match_in_order(Conversation& conversation, ConstSpan frame);
  // An active message that the front end takes in place. If false, nothing has happened.
  bool take_in_place(Conversation& conversation, const FrameHeader& header, ConstSpan body);
  bool on_message(Conversation& conversation, const FrameHeader& header, ConstSpan body);
  // on_message() for a tagged one with no flags, compiled by itself.
  bool on_plain_message(Conversation& conversation, std::uint64_t tag, ConstSpan payload);
  void on_rts(Conversation& conversation, const FrameHeader& header, ConstSpan body);
  // For a message or an RTS of a conversation that has ended here, which its sender has yet to hear.
  void refuse(Conversation& conversation, const FrameHeader& header, ConstSpan body);
  // The message with that open id, or null.
  Arrival* find(std::uint32_t id) const { return id < by_id_.size() ? by_id_[id] : nullptr; }
  // So many bytes of its stream have been written to its cursor, or dropped.
  bool on_bulk(Arrival& message, std::size_t size);
  // The peer's adapter has written that message. on_bulk() follows.
  void on_written(std::uint32_t id);
  void on_abort(Arrival& message);

  // ---- For those who hold a message

  // Gives it to a receive. The caller's hold ends.
  void take(Arrival& message, Operation& receive);
  void unref(Arrival& message);
  // The same, counted as a drop.
  void discard(Arrival& message);
  // Whether it is small, and was only announced because its sender lacked credit.
  static bool wants_fetching(const Arrival& message);
  // Asks for the payload of such a message, if the limits and the memory allow.
  void fetch(Arrival& message);
  // Discards all that wait in the conversation's endpoint for a receive or a handler, and returns how many.
  std::size_t discard_held(Conversation& conversation);
  // Makes a message again of what a receive has got. See front::Request::put_back().
  void put_back(Conversation& conversation, const Operation& receive, Cursor payload, const device::Place& where,
                std::uint64_t place);
  // The message of a landing receive is lost: the rest of its stream goes nowhere.
  void cancel_landing(Operation& receive, Errc reason);

  // ---- For the session

  bool has_open_ids() const { return open_ids_ != 0; }
  // Ends all that has not arrived whole, and frees the tables.
  void abort_all(Errc error) noexcept;
  // For a conversation that has ended: passes on the active messages that are whole.
  void deliver_the_rest(Conversation& conversation) noexcept;

 private:
  void count_taken(Account& account, std::uint64_t cost, std::uint64_t bytes);
  Arrival& record(Conversation& conversation, const FrameHeader& header, std::uint64_t data, std::size_t size);
  void keep_message(Conversation& conversation, const FrameHeader& header, std::uint64_t data, ConstSpan body);
  void keep_announced(Arrival& message, ConstSpan header, std::uint64_t cost);
  bool hold(Arrival& message, ConstSpan header, std::size_t payload_size, std::uint64_t cost);
  [[noreturn]] void out_of_memory(Arrival& message);
  void enqueue(Arrival& message);
  void deliver_active(Conversation& conversation);
  void check_id(std::uint32_t id);
  void open_id(Arrival& message);
  void close_id(Arrival& message);
  void send_cts(const Arrival& message, const Cursor& buffer);
  void stream_arrived(Arrival& message);
  void abort_inbound(Arrival& message, Errc error);
  void conclude(Operation& receive, Errc outcome);
  void finish_receive(Arrival& message, Errc error);
  void destroy_if_unused(Arrival& message);

  Resources& resources_;
  Counters& counters_;
  Outbox& outbox_;
  std::vector<Arrival*> by_id_;
  std::size_t open_ids_ = 0;
  std::unique_ptr<ReceiveKeys> keys_;  // made when an adapter first needs it
};

[[gnu::always_inline]] inline void Inbox::count_taken(Account& account, std::uint64_t cost, std::uint64_t bytes) {
  account.spend(cost);
  resources_.operations.count_events();
  ++counters_.messages_received;
  counters_.bytes_received += bytes;
}

template <bool has_data>
[[gnu::always_inline]] inline bool Inbox::match_in_order(Conversation& conversation, ConstSpan frame) {
  constexpr std::size_t prefix = sizeof(FrameHeader) + (has_data ? sizeof(std::uint64_t) : 0);
  PostedQueue& posted = conversation.matcher().posted(Space::tagged);
  Account& account = conversation.account(Space::tagged);
  Operation* const receive = posted.oldest();
  const auto tag = load<std::uint64_t>(frame.data() + offsetof(FrameHeader, value));
  const std::size_t size = frame.size() - prefix;  // wraps if the frame is short, and then does not fit
  if (receive == nullptr || size > max_inline || size > receive->cursor.left() ||
      message_overhead + size > account.available() || !pattern_of(*receive).accepts(tag, conversation.ref().id) ||
      receive->kind != Operation::Kind::receive || receive->source_indexed || receive->extras) [[unlikely]] {
    return false;
  }
  count_taken(account, message_overhead + size, size);
  posted.remove_oldest();
  receive->size = size;
  receive->tag = tag;
  receive->peer = conversation.ref();
  if (has_data) {
    receive->has_data = true;
    receive->data = load<std::uint64_t>(frame.data() + sizeof(FrameHeader));
  }
  copy_bytes(receive->cursor.run().data(), frame.data() + prefix, size);
  resources_.operations.succeed(*receive, resources_.in_place != nullptr);
  return true;
}

// It leaves a malformed frame to on_message().
[[gnu::always_inline]] inline bool Inbox::take_in_place(Conversation& conversation, const FrameHeader& header,
                                                        ConstSpan body) {
  const InPlaceHandler* const handler = resources_.in_place;
  if (handler == nullptr || (header.flags & ~message_flag::has_data) != static_cast<int>(Space::active)) return false;
  std::uint64_t data = 0;
  const bool has_data = (header.flags & message_flag::has_data) != 0;
  if (has_data && !take_word(body, data)) return false;
  Account& account = conversation.account(Space::active);
  const std::uint64_t cost = message_overhead + body.size();
  const Mailbox& mailbox = conversation.mailbox();
  if (header.aux > body.size() || header.value > UINT16_MAX || cost > account.available() ||
      resources_.operations.any_due() || !conversation.active_messages().empty() || mailbox.holds_any() ||
      mailbox.closed()) {
    return false;
  }
  const InPlaceMessage message{conversation.ref(), static_cast<std::uint16_t>(header.value), has_data ? &data : nullptr,
                               body.first(header.aux), body.subspan(header.aux)};
  if (!handler->take(handler->context, message)) return false;
  count_taken(account, cost, body.size() - header.aux);
  conversation.replenish_if_low(Space::active);
  return true;
}

}  // namespace weft

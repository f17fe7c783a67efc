// A session's inbound messages. It reads their frames, moves their payloads to receives, and owns the records of those
// that must wait. It answers through the outbox, and charges each conversation's credit. Every call needs the worker's
// guard.
//
// An id gets exactly one `done` if its sender asked for an acknowledgement, if it is aborted while open, or if it was
// announced and none of its payload is wanted; otherwise none. A stream that has begun is never answered before its
// end. Calls that read frames throw ProtocolError and std::bad_alloc, after which the session must end.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <vector>

#include "protocol/session/conversation.hpp"

namespace weft {

class Inbox {
 public:
  Inbox(Resources& resources, Outbox& outbox, Counters& counters)
      : resources_(resources), counters_(counters), outbox_(outbox) {}

  // ---- Frames. Where the result is false, no receive is left, and the link should let the user post one before the
  // next message has to be copied aside.

  // The commonest case of on_message(), for a run of frames of the default conversation: a tagged message that wants no
  // answer, and fits the one buffer of the oldest posted receive. Returns how many it took.
  std::size_t match_in_order(Conversation& conversation, std::span<const ConstSpan> frames);
  bool on_message(Conversation& conversation, const FrameHeader& header, ConstSpan body);
  void on_rts(Conversation& conversation, const FrameHeader& header, ConstSpan body);
  // For a message or an RTS of a conversation that has ended here, which its sender has yet to hear.
  void refuse(Conversation& conversation, const FrameHeader& header, ConstSpan body);
  // The message with that open id, or null.
  Arrival* find(std::uint32_t id) const { return id < by_id_.size() ? by_id_[id] : nullptr; }
  // So many bytes of its stream have been written to its cursor, or dropped.
  bool on_bulk(Arrival& message, std::size_t size);
  void on_abort(Arrival& message);

  // ---- For those who hold a message

  // Gives it to a receive. The caller's hold ends.
  void take(Arrival& message, Operation& receive);
  void unref(Arrival& message);
  // The same, counted as a drop.
  void discard(Arrival& message);
  // Discards all that wait in the conversation's endpoint for a receive or a handler, and returns how many.
  std::size_t discard_held(Conversation& conversation);
  // The message of a landing receive is lost: the rest of its stream goes nowhere.
  void cancel_landing(Operation& receive, Errc reason);

  // ---- For the session

  bool has_open_ids() const { return open_ids_ != 0; }
  // Ends all that has not arrived whole, and frees the tables.
  void abort_all(Errc error) noexcept;
  // For a conversation that has ended: passes on the active messages that are whole.
  void deliver_the_rest(Conversation& conversation) noexcept;

 private:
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
  void finish_receive(Arrival& message, Errc error);
  void destroy_if_unused(Arrival& message);

  Resources& resources_;
  Counters& counters_;
  Outbox& outbox_;
  std::vector<Arrival*> by_id_;
  std::size_t open_ids_ = 0;
  // The buffers of receives that the peer's adapter may write, by id.
  boost::unordered_flat_map<std::uint32_t, std::shared_ptr<Registration>> registered_;
};

[[gnu::always_inline]] inline std::size_t Inbox::match_in_order(Conversation& conversation,
                                                                std::span<const ConstSpan> frames) {
  Operations& operations = resources_.operations;
  PostedQueue& posted = conversation.matcher().posted(Space::tagged);
  Account& account = conversation.account(Space::tagged);
  const PeerRef self = conversation.ref();
  std::uint64_t credit = account.available();
  std::size_t count = 0;
  for (const ConstSpan frame : frames) {
    Operation* const receive = posted.oldest();
    if (receive == nullptr || frame.size() < sizeof(FrameHeader)) break;
    const auto kind = load<std::uint32_t>(frame.data());  // type, flags and aux
    const auto tag = load<std::uint64_t>(frame.data() + offsetof(FrameHeader, value));
    const bool has_data = kind == (static_cast<int>(FrameType::message) | (message_flag::has_data << 8));
    if (kind != static_cast<int>(FrameType::message) && !has_data) break;
    const std::size_t prefix = sizeof(FrameHeader) + (has_data ? sizeof(std::uint64_t) : 0);
    const std::size_t size = frame.size() - prefix;  // wraps if the frame is short, and then does not fit
    if (!pattern_of(*receive).accepts(tag, self.id) || receive->kind != Operation::Kind::receive ||
        receive->source_indexed || receive->extras || size > std::min(receive->cursor.left(), max_inline) ||
        message_overhead + size > credit) {
      break;
    }
    credit -= message_overhead + size;
    posted.remove_oldest();
    receive->size = size;
    receive->tag = tag;
    receive->peer = self;
    if (has_data) {
      receive->has_data = true;
      receive->data = load<std::uint64_t>(frame.data() + sizeof(FrameHeader));
    }
    copy_bytes(receive->cursor.run().data(), frame.data() + prefix, size);
    operations.succeed(*receive);
    ++count;
  }
  const std::uint64_t spent = account.available() - credit;
  account.spend(spent);
  operations.count_events(count);
  counters_.messages_received += count;
  counters_.bytes_received += spent - (count * message_overhead);
  if (count != 0 && account.low()) [[unlikely]] {
    conversation.replenish(Space::tagged);
  }
  return count;
}

}  // namespace weft

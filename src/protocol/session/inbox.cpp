// Implements Inbox.
#include "protocol/session/inbox.hpp"

#include "base/scope_exit.hpp"
#include "protocol/device/payload.hpp"
#include "protocol/rma/rail_keys.hpp"

namespace weft {
namespace {

using Payload = Arrival::Payload;

Space space_of(std::uint8_t flags) { return static_cast<Space>(flags & message_flag::space); }

// Checks what `message` and `rts` frames have in common, and takes the immediate data off `body`.
[[gnu::always_inline]] inline bool read_envelope(const FrameHeader& header, ConstSpan& body, std::uint64_t& data) {
  if ((header.flags & message_flag::has_data) != 0 && !take_word(body, data)) return false;
  switch (space_of(header.flags)) {
    case Space::tagged:
    case Space::untagged: return header.aux == 0;
    case Space::active: return header.aux <= body.size() && header.value <= UINT16_MAX;
  }
  return false;
}

struct Announcement {
  std::uint64_t data = 0;
  std::uint64_t size = 0;
  bool pushed;  // against credit
  bool paid;    // the same, but its stream waits for a CTS
};

// Leaves only an active message's header in `body`.
Announcement read_rts(const FrameHeader& header, ConstSpan& body) {
  Announcement rts{.pushed = (header.flags & message_flag::pushed) != 0,
                   .paid = (header.flags & message_flag::paid) == message_flag::paid};
  if (!read_envelope(header, body, rts.data) || !take_word(body, rts.size) || body.size() != header.aux ||
      rts.size > max_message || (rts.pushed && rts.size == 0) ||
      (space_of(header.flags) == Space::active && (rts.paid || rts.pushed != (rts.size <= max_active_payload)))) {
    protocol_error("a malformed announcement");
  }
  return rts;
}

}  // namespace

// Finishes a receive that is in no list. Unless its message is lost, it first waits for its device.
void Inbox::conclude(Operation& receive, Errc outcome) {
  if (receive.upload() != nullptr && (outcome == no_error || outcome == Errc::truncated)) [[unlikely]] {
    outcome = land(outbox_, receive, outcome);
  }
  resources_.operations.finish(receive, outcome);
}

bool Inbox::on_message(Conversation& conversation, const FrameHeader& header, ConstSpan body) {
  std::uint64_t data = 0;
  if (!read_envelope(header, body, data)) protocol_error("a malformed message");
  const Space space = space_of(header.flags);
  Account& account = conversation.account(space);
  if (!account.spend(message_overhead + body.size())) protocol_error("a message beyond its credit");
  ++counters_.messages_received;
  counters_.bytes_received += body.size() - header.aux;

  Matcher& matcher = conversation.matcher();
  Operation* const receive =
      space == Space::active ? nullptr : matcher.match(space, header.value, conversation.ref().id, body.size());
  if (receive == nullptr) {
    keep_message(conversation, header, data, body);
    // A receiver that has fallen behind would stay there if each poll copied aside as many as it had just taken.
    return space == Space::active || !matcher.unexpected(space).is_being_drained();
  }
  receive->has_data = (header.flags & message_flag::has_data) != 0;
  receive->size = body.size();
  receive->tag = header.value;
  receive->data = data;
  receive->peer = conversation.ref();
  const std::size_t fits = std::min(body.size(), receive->cursor.left());
  if (fits == body.size() && receive->kind == Operation::Kind::receive && !receive->extras) {
    receive->cursor.copy_in(body.data(), fits);
    resources_.operations.count_events();
    resources_.operations.succeed(*receive, resources_.in_place != nullptr);
  } else {
    copy_into(*receive, body.first(fits));
    conclude(*receive, fits == body.size() ? no_error : Errc::truncated);
  }
  if ((header.flags & message_flag::ack) != 0) {
    outbox_.answer(header.id, no_error, (header.flags & message_flag::ack_matched) != 0);
  }
  conversation.replenish_if_low(space);
  return !matcher.posted(space).empty();
}

[[gnu::flatten]] bool Inbox::on_plain_message(Conversation& conversation, std::uint64_t tag, ConstSpan payload) {
  return on_message(conversation, {.type = FrameType::message, .value = tag}, payload);
}

void Inbox::keep_message(Conversation& conversation, const FrameHeader& header, std::uint64_t data, ConstSpan body) {
  const bool stays_open = (header.flags & message_flag::ack_matched) != 0;
  if (stays_open) check_id(header.id);
  Arrival& message = record(conversation, header, data, body.size() - header.aux);
  if (!hold(message, body.first(header.aux), message.size, message_overhead + body.size())) out_of_memory(message);
  copy_bytes(message.bytes(), body.data() + header.aux, message.size);
  if (stays_open) {
    open_id(message);
  } else if ((header.flags & message_flag::ack_delivered) != 0) {
    outbox_.answer(header.id, no_error, false);
  }
  enqueue(message);
}

void Inbox::on_rts(Conversation& conversation, const FrameHeader& header, ConstSpan body) {
  const auto [data, size, pushed, paid] = read_rts(header, body);
  const Space space = space_of(header.flags);
  Account& account = conversation.account(space);
  const std::uint64_t cost =
      pushed || space == Space::active ? message_overhead + body.size() + (pushed ? size : 0) : 0;
  if (!account.spend(cost)) protocol_error("a message beyond its credit");
  check_id(header.id);
  Arrival& message = record(conversation, header, data, size);
  open_id(message);
  ++counters_.messages_received;
  counters_.bytes_received += size;
  message.payload = pushed ? Payload::flowing : Payload::remote;
  message.missing = size;

  Operation* const receive =
      space == Space::active ? nullptr : conversation.matcher().match(space, header.value, message.peer.id, size);
  if (receive == nullptr) {
    keep_announced(message, body, cost);
    if (paid) outbox_.control({.type = FrameType::cts, .id = header.id, .value = size});
    return;
  }
  if (paid) message.payload = Payload::remote;
  take(message, *receive);
  // A sender that lacked credit for one whole message never runs low, since it spends none.
  if (account.low() || (header.flags & message_flag::pull) != 0) conversation.replenish(space);
}

void Inbox::keep_announced(Arrival& message, ConstSpan header, std::uint64_t cost) {
  if (!hold(message, header, message.payload == Payload::flowing ? message.size : 0, cost)) out_of_memory(message);
  message.cursor = Cursor(message.bytes(), message.payload == Payload::flowing ? message.size : 0);
  // Whether a small send waits for its receive should depend on the memory here, not on credit that is under way.
  if (wants_fetching(message)) fetch(message);
  enqueue(message);
}

bool Inbox::wants_fetching(const Arrival& message) {
  return (message.flags & message_flag::pull) != 0 && message.payload == Payload::remote &&
         message.space != Space::active && !message.conversation.mailbox().closed();
}

void Inbox::fetch(Arrival& message) {
  Account& account = message.conversation.account(message.space);
  const std::uint64_t loan = message_overhead + message.size;
  if (!account.borrow(resources_.credit, loan)) return;
  try {
    resources_.arrivals.give_storage(message, message.size);
  } catch (const std::bad_alloc&) {
    return account.repay(resources_.credit, loan);
  }
  message.borrowed = loan;
  message.payload = Payload::flowing;
  message.cursor = Cursor(message.bytes(), message.size);
  if (message.size != 0) return outbox_.control({.type = FrameType::cts, .id = message.id, .value = message.size});
  // No stream will end it, so its sender waits for an answer in any case.
  if ((message.flags & message_flag::ack) == 0) message.flags |= message_flag::ack_delivered;
  stream_arrived(message);
}

// The sender gets this conversation's `end` before any answer from here, so it never takes one for a success.
void Inbox::refuse(Conversation& conversation, const FrameHeader& header, ConstSpan body) {
  ++counters_.drops;
  if (header.type == FrameType::message) {
    if ((header.flags & message_flag::ack) != 0) outbox_.answer(header.id, conversation.error());
    return;
  }
  const Announcement rts = read_rts(header, body);
  if (!rts.pushed || rts.paid) return outbox_.answer(header.id, conversation.error());
  check_id(header.id);
  Arrival& message = record(conversation, header, rts.data, rts.size);
  open_id(message);
  message.payload = Payload::flowing;
  message.missing = rts.size;
  unref(message);
}

// The caller is its one holder.
Arrival& Inbox::record(Conversation& conversation, const FrameHeader& header, std::uint64_t data, std::size_t size) {
  Arrival& message = resources_.arrivals.make(*this, conversation);
  conversation.add_arrival();
  message.peer = conversation.ref();
  message.tag = header.value;
  message.data = data;
  message.size = size;
  message.space = space_of(header.flags);
  message.flags = header.flags;
  message.id = header.id;
  message.holders = 1;
  return message;
}

// False if there is no memory for it.
bool Inbox::hold(Arrival& message, ConstSpan header, std::size_t payload_size, std::uint64_t cost) {
  try {
    resources_.arrivals.give_storage(message, round_up(header.size(), 16) + payload_size);
  } catch (const std::bad_alloc&) {
    return false;
  }
  message.header_size = header.size();
  copy_bytes(message.storage, header.data(), header.size());
  message.cost = cost;
  message.conversation.account(message.space).hold(cost);
  message.conversation.replenish_if_low(message.space);
  return true;
}

// Drops a message that has just been recorded, without an answer, which its sender would take for a success.
[[gnu::noinline]] void Inbox::out_of_memory(Arrival& message) {
  if (message.open) close_id(message);
  unref(message);
  throw std::bad_alloc();
}

void Inbox::enqueue(Arrival& message) {
  Conversation& conversation = message.conversation;
  if (message.space == Space::active) {
    conversation.active_messages().push_back(message);
    return deliver_active(conversation);
  }
  ++counters_.unexpected_messages;
  message.held_since = resources_.hold_clock.stamp();
  conversation.mailbox().closed() ? discard(message) : conversation.matcher().keep(message);
}

void Inbox::deliver_active(Conversation& conversation) {
  List<Arrival>& active = conversation.active_messages();
  while (!active.empty() && active.front().payload != Payload::flowing) {
    Arrival& message = active.front();
    if (conversation.mailbox().closed()) {
      active.pop_front();
      discard(message);
    } else if (!conversation.mailbox().deliver(message)) {
      message.held_since = resources_.hold_clock.stamp();
      ++counters_.unexpected_messages;
    }
  }
}

void Inbox::deliver_the_rest(Conversation& conversation) noexcept try {
  deliver_active(conversation);
} catch (const std::bad_alloc&) {
  List<Arrival>& active = conversation.active_messages();
  while (!active.empty() && active.front().payload != Payload::flowing) {
    active.front().held_since = resources_.hold_clock.stamp();
    conversation.mailbox().hold(active.front());
  }
}

// After this, open_id() cannot fail.
void Inbox::check_id(std::uint32_t id) {
  if (id >= max_ids || find(id) != nullptr) protocol_error("an id that is in use or too high");
  if (id >= by_id_.size()) by_id_.resize(id + 1);
}

void Inbox::open_id(Arrival& message) {
  by_id_[message.id] = &message;
  message.open = true;
  ++open_ids_;
}

void Inbox::close_id(Arrival& message) {
  by_id_[message.id] = nullptr;
  message.open = false;
  --open_ids_;
}

void Inbox::take(Arrival& message, Operation& receive) {
  describe(receive, message);
  if (UnexpectedQueue::was_put_back(message)) [[unlikely]] {
    receive.repeated = true;
    receive.match.place = message.age;
  }
  Cursor& buffer = receive.cursor;
  buffer.limit(message.size);
  receive.error = buffer.left() == message.size ? no_error : Errc::truncated;
  const bool fetches = message.payload == Payload::remote && buffer.left() != 0;
  if (fetches) {
    message.payload = Payload::flowing;
    message.missing = buffer.left();
  } else if (message.storage_size != 0 && (message.payload == Payload::here || message.payload == Payload::flowing)) {
    copy_into(receive, {message.bytes(), std::min(message.size - message.missing, buffer.left())});
  }
  if (message.payload == Payload::flowing) {
    message.cursor = receive.upload() != nullptr ? Cursor() : buffer;
    message.receive = &receive;
    receive.match.arrival = &message;
    receive.stage = Operation::Stage::landing;
    receive.match.matcher->landing().push_back(receive);
  } else {
    conclude(receive, message.payload == Payload::lost ? message.error : receive.error);
  }
  unref(message);
  // Its open id keeps the message.
  if (fetches) send_cts(message, buffer);
}

void Inbox::on_written(std::uint32_t id) {
  const Arrival* const message = find(id);
  if (keys_ && message != nullptr && message->receive != nullptr) keys_->on_written(*message);
}

// Asks for the payload of an announced message. An adapter may write it straight to `buffer`, and a `written` frame
// then stands for the whole stream.
void Inbox::send_cts(const Arrival& message, const Cursor& buffer) {
  const FrameHeader header{.type = FrameType::cts, .id = message.id, .value = message.missing};
  try {
    if (!outbox_.paths().adapters().empty()) {
      if (!keys_) keys_ = std::make_unique<ReceiveKeys>(resources_, outbox_);
      const RailKeys keys = keys_->add(message, buffer);
      if (!keys.empty()) return outbox_.control(header, bytes_of_keys(outbox_.paths(), keys));
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the payload comes as a stream instead
  }
  outbox_.control(header);
}

[[gnu::flatten]] void Inbox::unref(Arrival& message) {
  if (--message.holders != 0) return;
  if (message.receive == nullptr) message.cursor = {};
  resources_.arrivals.free_storage(message);
  message.conversation.refund(message);
  if (message.open && message.payload != Payload::flowing) {
    outbox_.answer(message.id, message.refusal);
    close_id(message);
  }
  destroy_if_unused(message);
}

[[gnu::noinline]] void Inbox::discard(Arrival& message) {
  ++counters_.drops;
  unref(message);
}

std::size_t Inbox::discard_held(Conversation& conversation) {
  std::size_t count = 0;
  const auto discard_from = [&](List<Arrival>& list, auto remove) {
    for (auto next = list.begin(); next != list.end() && conversation.arrivals() != 0;) {
      Arrival& message = *next++;
      if (&message.conversation != &conversation) continue;
      remove(message);
      discard(message);
      ++count;
    }
  };
  for (const Space space : {Space::tagged, Space::untagged}) {
    UnexpectedQueue& unexpected = conversation.matcher().unexpected(space);
    discard_from(unexpected.messages(), [&](Arrival& message) { unexpected.remove(message); });
  }
  discard_from(conversation.mailbox().unhandled(), [](Arrival& message) { message.unlink(); });
  return count;
}

// It holds no credit, since its sender has been given that back.
void Inbox::put_back(Conversation& conversation, const Operation& receive, Cursor payload, const device::Place& where,
                     std::uint64_t place) {
  const FrameHeader header{.flags = static_cast<std::uint8_t>(static_cast<std::uint8_t>(receive.space) |
                                                              (receive.has_data ? message_flag::has_data : 0)),
                           .value = receive.tag};
  Arrival& message = record(conversation, header, receive.data, receive.size);
  ScopeExit undo([&] { unref(message); });
  resources_.arrivals.give_storage(message, message.size);
  payload.limit(message.size);
  if (where.on_host()) {
    payload.copy_out(message.bytes(), message.size);
  } else if (const device::Fault fault = read_device(resources_, where, payload, message.bytes())) {
    fault.raise("put_back");
  }
  message.age =
      receive.repeated ? receive.match.place : std::clamp<std::uint64_t>(place, 1, UnexpectedQueue::first_age);
  message.held_since = resources_.hold_clock.stamp();
  Operation* const next = conversation.matcher().match(message.space, message.tag, message.peer.id, message.size);
  undo.release();
  next != nullptr ? take(message, *next) : conversation.matcher().keep_again(message);
}

void Inbox::cancel_landing(Operation& receive, Errc reason) {
  Arrival& message = *receive.match.arrival;
  message.cursor = {};
  ++counters_.drops;
  finish_receive(message, reason);
}

void Inbox::finish_receive(Arrival& message, Errc error) {
  if (keys_) keys_->revoke(message);  // first, since another thread may reuse the buffer at once
  Operation& receive = *std::exchange(message.receive, nullptr);
  receive.unlink();
  conclude(receive, error);
}

void Inbox::destroy_if_unused(Arrival& message) {
  if (message.holders != 0 || message.open) return;
  message.conversation.remove_arrival();
  resources_.arrivals.destroy(message);
}

bool Inbox::on_bulk(Arrival& message, std::size_t size) {
  if (message.payload != Payload::flowing || size > message.missing) {
    protocol_error("data that was neither announced nor asked for");
  }
  message.missing -= size;
  if (message.missing != 0) return true;
  const bool received = message.receive != nullptr && message.space != Space::active;
  PostedQueue* const posted = received ? &message.conversation.matcher().posted(message.space) : nullptr;
  stream_arrived(message);
  return posted == nullptr || !posted->empty();
}

void Inbox::stream_arrived(Arrival& message) {
  Conversation& conversation = message.conversation;
  message.payload = Payload::here;
  if (message.receive != nullptr) finish_receive(message, message.receive->error);
  if ((message.flags & message_flag::ack_matched) == 0 || message.holders == 0) {
    if ((message.flags & message_flag::ack) != 0) outbox_.answer(message.id, no_error);
    close_id(message);
  }
  destroy_if_unused(message);
  deliver_active(conversation);
}

void Inbox::on_abort(Arrival& message) {
  if (message.unexpected) message.payload = Payload::lost;  // withdrawn even if it is whole, since nobody has taken it
  outbox_.answer(message.id, Errc::cancelled);
  Conversation& conversation = message.conversation;
  abort_inbound(message, conversation.ended() ? conversation.error() : Errc::cancelled);
  deliver_active(conversation);
}

// Closes an open id early. A message that is not whole is withdrawn from its queue, or fails its receive.
void Inbox::abort_inbound(Arrival& message, Errc error) {
  Conversation& conversation = message.conversation;
  close_id(message);
  if (message.payload == Payload::here) return destroy_if_unused(message);
  message.payload = Payload::lost;
  message.error = error;
  if (message.receive != nullptr) finish_receive(message, error);
  if (message.is_linked()) {
    if (message.unexpected) conversation.matcher().unexpected(message.space).remove(message);
    message.unlink();
    unref(message);
  } else {
    destroy_if_unused(message);
  }
}

void Inbox::abort_all(Errc error) noexcept {
  keys_.reset();  // the paths have closed, so no key needs revoking
  // Those that are only announced go first. Ending one that flows lets the active messages behind it through.
  for (const bool flowing : {false, true}) {
    for (Arrival* const message : by_id_) {
      if (message == nullptr || (message->payload == Payload::flowing) != flowing) continue;
      Conversation& conversation = message->conversation;
      abort_inbound(*message, error);
      deliver_the_rest(conversation);
    }
  }
  by_id_ = std::vector<Arrival*>();
}

}  // namespace weft

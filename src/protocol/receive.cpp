// Receiving messages, and the life of an Arrival.
//
// An id gets exactly one `done` if its sender asked for an acknowledgement, if it is aborted while open, or if it was
// announced and none of its payload is wanted; otherwise none. A stream that has begun is never answered before its
// end.
#include "protocol/session.hpp"

namespace weft {
namespace {

Space space_of(std::uint8_t flags) { return static_cast<Space>(flags & message_flag::space); }

// Takes a 64-bit field off the front of `body`.
bool take_word(ConstSpan& body, std::uint64_t& word) {
  if (body.size() < sizeof word) return false;
  word = load<std::uint64_t>(body.data());
  body = body.subspan(sizeof word);
  return true;
}

// Checks what `message` and `announce` frames have in common, and takes the immediate data off `body`.
[[gnu::always_inline]] inline bool read_envelope(const FrameHeader& header, ConstSpan& body, std::uint64_t& data) {
  if ((header.flags & message_flag::has_data) != 0 && !take_word(body, data)) return false;
  if (space_of(header.flags) < Space::active) return header.aux == 0;
  return space_of(header.flags) == Space::active && header.aux <= body.size() && header.value <= UINT16_MAX;
}

}  // namespace

bool Session::on_frame(ConstSpan frame) { return Session::on_frames({&frame, 1}).more; }

Sink::Taken Session::on_frames(std::span<const ConstSpan> frames) {
  heard_ = true;
  std::size_t count = 0;
  while (true) {
    const std::size_t matched = match_in_order(frames.subspan(count));
    count += matched;
    if (matched != 0 && hub_.queues(Space::tagged).posted.empty()) return {count, false};  // as in on_message()
    if (count == frames.size()) return {count, true};
    if (!handle(frames[count++])) return {count, false};
  }
}

// The commonest case of on_message(), for a run of frames: a tagged message that wants no answer, and fits the one
// buffer of the oldest posted receive. Returns how many it took.
[[gnu::always_inline]] inline std::size_t Session::match_in_order(std::span<const ConstSpan> frames) {
  if (state_ != State::open) return 0;
  Hub& hub = hub_;
  PostedQueue& posted = hub.queues(Space::tagged).posted;
  const PeerRef self = ref();
  std::uint64_t credit = accounts_[0].available();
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
    if (!pattern_of(*receive).accepts(tag, self.id) || receive->kind != Kind::receive || receive->extras ||
        size > std::min(receive->cursor.left(), max_inline) || message_overhead + size > credit) {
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
    hub.succeed(*receive);
    ++count;
  }
  const std::uint64_t spent = accounts_[0].available() - credit;
  accounts_[0].spend(spent);
  hub.events_ += count;
  counters_.messages_received += count;
  counters_.bytes_received += spent - (count * message_overhead);
  if (count != 0 && accounts_[0].low()) [[unlikely]] {
    replenish(0);
  }
  return count;
}

bool Session::handle(ConstSpan frame) {
  if (frame.size() < sizeof(FrameHeader) || state_ != State::open) {
    return broke("a frame shorter than its header");
  }
  // A copy: on shared memory the peer could change the frame between a check and a use.
  const auto header = load<FrameHeader>(frame.data());
  const ConstSpan body = frame.subspan(sizeof header);
  try {
    return header.type == FrameType::message ? on_message(header, body) : on_other_frame(header, body);
  } catch (const std::bad_alloc&) {
    return starve();
  }
}

// What was under way cannot be put back, so the connection cannot go on. Returns false, as broke() does.
bool Session::starve() {
  end(Errc::out_of_resources, "this process has no memory left for what it sent (is WEFT_UNEXPECTED_LIMIT too high?)");
  return false;
}

[[gnu::always_inline]] inline void Session::describe(Operation& receive, std::uint8_t flags, std::uint64_t tag,
                                                     std::uint64_t data, std::size_t size) const {
  receive.has_data = (flags & message_flag::has_data) != 0;
  receive.size = size;
  receive.tag = tag;
  receive.data = data;
  receive.peer = ref();
}

[[gnu::always_inline]] inline bool Session::on_message(const FrameHeader& header, ConstSpan body) {
  std::uint64_t data = 0;
  if (!read_envelope(header, body, data)) [[unlikely]] {
    return broke("a malformed message");
  }
  const Space space = space_of(header.flags);
  Account& account = accounts_[account_of(space)];
  if (!account.spend(message_overhead + body.size())) [[unlikely]] {
    return broke("a message beyond its credit");
  }
  ++counters_.messages_received;
  counters_.bytes_received += body.size() - header.aux;

  Operation* const receive = space == Space::active ? nullptr : hub_.match(space, header.value, id_, body.size());
  if (receive == nullptr) {
    keep_message(header, data, body);
    return true;
  }
  describe(*receive, header.flags, header.value, data, body.size());
  const std::size_t fits = std::min(body.size(), receive->cursor.left());
  receive->cursor.copy_in(body.data(), fits);
  hub_.finish(*receive, fits == body.size() ? no_error : Errc::truncated);
  if ((header.flags & message_flag::ack) != 0) {
    answer(header.id, no_error, (header.flags & message_flag::ack_matched) != 0);
  }
  if (account.low()) [[unlikely]] {
    replenish(0);
  }
  // With no receive left, the caller gets a chance to post one before the next message has to be copied aside.
  return !hub_.queues(space).posted.empty();
}

void Session::keep_message(const FrameHeader& header, std::uint64_t data, ConstSpan body) {
  Arrival& message = record(header, data, body.size() - header.aux);
  if (!hold(message, body.first(header.aux), message.size, message_overhead + body.size())) {
    starve();
    return let_go(message);
  }
  copy_bytes(message.payload(), body.data() + header.aux, message.size);
  if ((header.flags & message_flag::ack_matched) != 0) {
    if (!open_id(message)) return let_go(message);
  } else if ((header.flags & message_flag::ack_delivered) != 0) {
    answer(header.id, no_error, false);
  }
  enqueue(message);
}

bool Session::on_announce(const FrameHeader& header, ConstSpan body) {
  std::uint64_t data = 0;
  std::uint64_t size = 0;
  const Space space = space_of(header.flags);
  const bool pushed = (header.flags & message_flag::pushed) != 0;
  if (!read_envelope(header, body, data) || !take_word(body, size) || body.size() != header.aux || size > max_message ||
      (pushed && size == 0) || (space == Space::active && pushed != (size <= max_active_payload))) {
    return broke("a malformed announcement");
  }
  const std::uint64_t cost =
      pushed || space == Space::active ? message_overhead + body.size() + (pushed ? size : 0) : 0;
  if (!accounts_[account_of(space)].spend(cost)) return broke("a message beyond its credit");
  Arrival& message = record(header, data, size);
  if (!open_id(message)) {
    let_go(message);
    return false;
  }
  ++counters_.messages_received;
  counters_.bytes_received += size;
  message.body = pushed ? Body::flowing : Body::remote;
  message.missing = size;

  if (Operation* const receive = space == Space::active ? nullptr : hub_.match(space, header.value, id_, size)) {
    take(message, *receive);
    // A sender that lacked credit for one whole message never runs low, since it spends none.
    if (accounts_[0].low() || (header.flags & message_flag::pull) != 0) replenish(0);
  } else {
    keep_announced(message, body, cost);
  }
  return true;
}

void Session::keep_announced(Arrival& message, ConstSpan header, std::uint64_t cost) {
  // Whether a small send waits for its receive should depend on the memory here, not on credit that is under way.
  bool pull = (message.flags & message_flag::pull) != 0 && message.body == Body::remote &&
              message.space != Space::active && !hub_.shutting_down_ &&
              accounts_[0].borrow(hub_.credit_pool_, message_overhead + message.size);
  if (pull && hold(message, header, message.size, cost)) {
    message.borrowed = message_overhead + message.size;
    message.body = Body::flowing;
  } else {
    if (std::exchange(pull, false)) accounts_[0].repay(hub_.credit_pool_, message_overhead + message.size);
    if (!hold(message, header, message.body == Body::flowing ? message.size : 0, cost)) {
      starve();
      return let_go(message);
    }
  }
  message.cursor = Cursor(message.payload(), message.body == Body::flowing ? message.size : 0);
  if (pull && message.size != 0) control({.type = FrameType::clear, .id = message.id, .value = message.size});
  if (pull && message.size == 0) {
    // No stream will end it, so its sender waits for an answer in any case.
    if ((message.flags & message_flag::ack) == 0) message.flags |= message_flag::ack_delivered;
    stream_arrived(message);
  }
  enqueue(message);
}

void Session::replenish(std::size_t account) {
  if (const std::uint64_t grant = accounts_[account].replenish(hub_.credit_pool_); grant != 0) {
    control({.type = FrameType::credit, .aux = static_cast<std::uint16_t>(account), .value = grant});
  }
}

// The caller is its one holder.
Arrival& Session::record(const FrameHeader& header, std::uint64_t data, std::size_t size) {
  Arrival& arrival = *hub_.arrivals_.make(*this);
  ++arrivals_;
  arrival.peer = ref();
  arrival.tag = header.value;
  arrival.data = data;
  arrival.size = size;
  arrival.space = space_of(header.flags);
  arrival.flags = header.flags;
  arrival.id = header.id;
  arrival.holders = 1;
  return arrival;
}

// False if there is no memory for it.
bool Session::hold(Arrival& message, ConstSpan header, std::size_t payload_size, std::uint64_t cost) {
  try {
    give_storage(message, round_up(header.size(), 16) + payload_size);
  } catch (const std::bad_alloc&) {
    return false;
  }
  message.header_size = header.size();
  copy_bytes(message.storage, header.data(), header.size());
  message.cost = cost;
  const std::size_t account = account_of(message.space);
  accounts_[account].hold(cost);
  if (accounts_[account].low()) replenish(account);
  return true;
}

void Session::enqueue(Arrival& message) {
  if (message.space == Space::active) {
    active_.push_back(message);
    deliver_active();
  } else {
    ++counters_.unexpected_messages;
    hub_.add_unexpected(message);
  }
}

void Session::deliver_active() {
  while (!active_.empty() && active_.front().body != Body::flowing) {
    Arrival& message = active_.front();
    active_.pop_front();
    hub_.add_active(message);
  }
}

void Session::give_storage(Arrival& arrival, std::size_t size) {
  arrival.storage =
      size <= arrival.small.size() ? arrival.small.data() : static_cast<std::byte*>(hub_.payloads_.allocate(size));
  arrival.storage_size = size;
}

void Session::free_storage(Arrival& arrival) {
  if (arrival.storage_size > arrival.small.size()) hub_.payloads_.deallocate(arrival.storage, arrival.storage_size);
  arrival.storage_size = 0;
  const std::size_t account = account_of(arrival.space);
  accounts_[account].free(std::exchange(arrival.cost, 0));
  accounts_[account].repay(hub_.credit_pool_, std::exchange(arrival.borrowed, 0));
  if (state_ == State::ended) {
    accounts_[account].shrink(hub_.credit_pool_);
  } else if (accounts_[account].low()) {
    replenish(account);
  }
}

bool Session::open_id(Arrival& arrival) {
  if (arrival.id >= max_ids || incoming(arrival.id) != nullptr) return broke("an id that is in use or too high");
  if (arrival.id >= incoming_.size()) incoming_.resize(arrival.id + 1);
  incoming_[arrival.id] = &arrival;
  arrival.open = true;
  ++open_ids_;
  return true;
}

void Session::close_id(Arrival& arrival) {
  incoming_[arrival.id] = nullptr;
  arrival.open = false;
  if (!landings_.empty()) landings_.erase(arrival.id);
  --open_ids_;
  served_load_ -= arrival.weight;
  if (arrival.region != nullptr) --std::exchange(arrival.region, nullptr)->streams;
}

// Gives a message to a receive. The caller's hold on the message ends.
void Session::take(Arrival& message, Operation& receive) {
  describe(receive, message.flags, message.tag, message.data, message.size);
  Cursor& buffer = receive.cursor;
  buffer.limit(message.size);
  receive.error = buffer.left() == message.size ? no_error : Errc::truncated;
  const bool fetches = message.body == Body::remote && buffer.left() != 0;
  if (fetches) {
    message.body = Body::flowing;
    message.missing = buffer.left();
  } else if (message.storage_size != 0 && (message.body == Body::here || message.body == Body::flowing)) {
    buffer.copy_in(message.payload(), std::min(message.size - message.missing, buffer.left()));
  }
  if (message.body == Body::flowing) {
    message.cursor = buffer;
    message.receive = &receive;
    receive.arrival = &message;
    receive.stage = Stage::landing;
    hub_.landing_.push_back(receive);
  } else {
    hub_.finish(receive, message.body == Body::lost ? message.error : receive.error);
  }
  let_go(message);
  // Last, since it may allocate: if that fails, the session's end finds the receive. Its open id keeps the message.
  if (fetches) send_clear(message, buffer);
}

void Session::let_go(Arrival& message) {
  if (--message.holders != 0) return;
  if (message.receive == nullptr) message.cursor = {};
  free_storage(message);
  if (message.open && message.body != Body::flowing) {
    answer(message.id, no_error);
    close_id(message);
  }
  destroy_if_unused(message);
}

void Session::destroy_if_unused(Arrival& arrival) {
  if (arrival.holders != 0 || arrival.open) return;
  if (arrival.storage_size != 0) free_storage(arrival);
  hub_.arrivals_.destroy(&arrival);
  --arrivals_;
}

void Session::stream_arrived(Arrival& arrival) {
  arrival.body = Body::here;
  if (Operation* const receive = std::exchange(arrival.receive, nullptr)) {
    receive->unlink();
    hub_.finish(*receive, receive->error);
  }
  if (arrival.put) {
    served(arrival.region, arrival.error, true);
    answer(arrival.id, arrival.error);
    close_id(arrival);
  } else if ((arrival.flags & message_flag::ack_matched) == 0 || arrival.holders == 0) {
    if ((arrival.flags & message_flag::ack) != 0) answer(arrival.id, no_error);
    close_id(arrival);
  }
  destroy_if_unused(arrival);
  deliver_active();
}

// Closes an open id early. A message that is not whole is withdrawn from its queue, or fails its receive.
void Session::lose(Arrival& arrival, Errc error) {
  close_id(arrival);
  if (arrival.body == Body::here) return destroy_if_unused(arrival);
  arrival.body = Body::lost;
  arrival.error = error;
  if (Operation* const receive = std::exchange(arrival.receive, nullptr)) {
    receive->unlink();
    hub_.finish(*receive, error);
  }
  if (!arrival.is_linked()) return destroy_if_unused(arrival);
  if (arrival.unexpected) hub_.queues(arrival.space).unexpected.remove(arrival);
  arrival.unlink();
  let_go(arrival);
}

// An id that is not open has been answered, and the answer has crossed the abort.
void Session::on_abort(std::uint32_t id) {
  if (Arrival* const arrival = incoming(id)) {
    if (arrival->unexpected) arrival->body = Body::lost;  // withdrawn even if it is whole, since nobody has taken it
    answer(id, Errc::cancelled);
    lose(*arrival, Errc::cancelled);
    return deliver_active();
  }
  const auto reply =
      std::ranges::find_if(streams_, [id](const Operation& each) { return each.kind == Kind::reply && each.id == id; });
  if (reply != streams_.end()) end_reply(*reply, Errc::cancelled);
}

}  // namespace weft

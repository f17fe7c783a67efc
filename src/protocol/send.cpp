// Sending messages: whole in one frame, pushed as a stream against credit, or announced and sent when asked for.
#include "protocol/session.hpp"

namespace weft {

Operation& Session::make_message(Kind kind, const Envelope& envelope, Pieces payload) {
  const SendOptions& options = envelope.options;
  Operation& operation = make(kind);
  operation.set_buffers(payload);
  operation.size = operation.cursor.left();
  operation.space = envelope.space;
  operation.tag = envelope.tag;
  operation.data = options.data.value_or(0);
  operation.header = {envelope.header.data(), envelope.header.size()};
  operation.flags = static_cast<std::uint8_t>(envelope.space);
  if (options.data) operation.flags |= message_flag::has_data;
  if (options.until == Until::delivered) operation.flags |= message_flag::ack_delivered;
  if (options.until == Until::matched) operation.flags |= message_flag::ack_matched;
  return operation;
}

Operation* Session::send(const Envelope& envelope, Pieces payload) {
  const SendOptions& options = envelope.options;
  if (options.until == Until::buffer_free && envelope.space != Space::active && payload.size() == 1 &&
      send_now(envelope.space, envelope.tag, options.data ? &*options.data : nullptr,
               {static_cast<const std::byte*>(payload[0].iov_base), payload[0].iov_len})) {
    return nullptr;
  }
  Operation& operation = make_message(Kind::send, envelope, payload);
  if (error_ != no_error) return refuse(operation, error_);
  if (envelope.header.size() > max_inline || operation.size > max_message) return refuse(operation, Errc::too_large);
  if (options.copy && std::cmp_greater(operation.size, hub_.copy_room_)) {
    return refuse(operation, Errc::out_of_resources);
  }
  operation.reported = options.copy && options.until == Until::buffer_free;
  submit(operation);
  if (operation.stage == Stage::queued && !envelope.header.empty()) {
    operation.more().bytes.assign(envelope.header.begin(), envelope.header.end());
    operation.header.data = operation.extras->bytes.data();
  }
  return hand_back(operation, options.copy);
}

bool Session::issue_message(Operation& operation) {
  const std::size_t size = operation.size;
  const std::size_t header_size = operation.header.size;
  const bool active = operation.space == Space::active;
  std::uint64_t& credit = credit_[account_of(operation.space)];
  const bool small = active ? size <= max_active_payload : size <= hub_.eager_limit_ || operation.reported;
  // Without credit a tagged message is announced instead, but an active one waits: no receive would ever ask for it.
  const bool eager = small && (active || message_overhead + size <= credit);
  const std::uint64_t cost = eager || active ? message_overhead + header_size + (eager ? size : 0) : 0;
  const bool whole = eager && header_size + size <= max_inline;
  const bool needs_id = !whole || (operation.flags & message_flag::ack) != 0;
  if (cost > credit || (needs_id && !has_free_id())) return false;

  const std::size_t data_size = (operation.flags & message_flag::has_data) != 0 ? sizeof operation.data : 0;
  const std::size_t frame_size = sizeof(FrameHeader) + data_size + header_size + (whole ? size : sizeof size);
  std::byte* at = reserve(frame_size);
  if (at == nullptr) return false;
  const auto append = [&at](ConstSpan bytes) {
    copy_bytes(at, bytes.data(), bytes.size());
    at += bytes.size();
  };
  FrameHeader header{.type = whole ? FrameType::message : FrameType::announce,
                     .flags = operation.flags,
                     .aux = static_cast<std::uint16_t>(header_size),
                     .id = needs_id ? take_id(operation, 0) : 0,
                     .value = operation.tag};
  if (small && !whole) header.flags |= eager ? message_flag::pushed : message_flag::pull;
  append(bytes_of(header));
  append(bytes_of(operation.data).first(data_size));
  if (!whole) append(bytes_of(size));
  append({operation.header.data, header_size});
  if (whole) operation.cursor.copy_out(at, size);
  credit -= cost;
  count_message(size, eager);

  if (eager && !whole) {
    channel_->commit(frame_size, Push::flushed);  // it leaves with the first fragment
    start_stream(operation);
    return true;
  }
  commit(frame_size);
  if (!needs_id) {
    conclude(operation, no_error);
    return true;
  }
  await_answer(operation);
  if (!whole) operation.stage = Stage::announced;
  return true;
}

bool Session::on_clear(const FrameHeader& header, ConstSpan body) {
  const Slot* const asked = slot(header.id);
  if (asked == nullptr) return broke("it asks for a message that was never announced");
  Operation* const operation = asked->operation;
  if (operation == nullptr) return true;  // cancelled; the abort is on its way
  if (operation->stage != Stage::announced || header.value == 0 || header.value > operation->size) {
    return broke("it asks for a message twice, or for more than all of it");
  }
  operation->cursor.limit(header.value);
  if (transfer_message(*operation, body)) return true;
  start_stream(*operation);
  schedule();
  return true;
}

Errc Session::try_send(const Envelope& envelope, ConstSpan payload) {
  if (error_ != no_error) return error_;
  if (payload.size() > max_active_payload || envelope.header.size() > max_inline) return Errc::too_large;
  const std::uint64_t cost = message_overhead + envelope.header.size() + payload.size();
  if (!direct_ || cost > credit_[account_of(envelope.space)]) return would_block(envelope.space, cost);
  const iovec piece{const_cast<std::byte*>(payload.data()), payload.size()};
  Operation& operation = make_message(Kind::send, envelope, {&piece, 1});
  operation.reported = true;
  if (!issue_now(operation)) {
    hub_.operations_.destroy(&operation);
    return would_block(envelope.space, cost);
  }
  refused_cost_ = 0;
  // A message of several frames may have been started only; the rest follows from a copy.
  Operation* const failed = hand_back(operation, true);
  if (failed == nullptr) return no_error;
  const Errc error = failed->error;
  hub_.release(*failed);
  return error;
}

Errc Session::try_pack(std::uint16_t handler, Packer pack, void* context) {
  if (error_ != no_error) return error_;
  std::uint64_t& credit = credit_[account_of(Space::active)];
  constexpr std::uint64_t most = message_overhead + max_inline;
  std::byte* const frame = direct_ && most <= credit ? reserve(sizeof(FrameHeader) + max_inline) : nullptr;
  if (frame == nullptr) return would_block(Space::active, most);
  const std::size_t size = pack(context, {frame + sizeof(FrameHeader), max_inline});
  if (size > max_inline) return Errc::too_large;
  store(frame,
        FrameHeader{.type = FrameType::message, .flags = static_cast<std::uint8_t>(Space::active), .value = handler});
  commit(sizeof(FrameHeader) + size);
  credit -= message_overhead + size;
  count_message(size, true);
  refused_cost_ = 0;
  return no_error;
}

Errc Session::would_block(Space space, std::uint64_t cost) {
  refused_account_ = account_of(space);
  refused_cost_ = cost;
  ++counters_.stalls;
  wake_dialler();
  return Errc::would_block;
}

// Whether the try_ call that was last refused would now succeed.
bool Session::is_writable() {
  return direct_ && refused_cost_ <= credit_[refused_account_] && has_free_id() && reserve(max_frame) != nullptr;
}

Operation* Session::writable() {
  if (waiters_.empty() && is_writable()) return nullptr;
  Operation& waiter = make(Kind::writable);
  if (error_ != no_error) return refuse(waiter, error_);
  waiter.stage = Stage::waiting;
  waiters_.push_back(waiter);
  wake_dialler();
  return &waiter;
}

}  // namespace weft

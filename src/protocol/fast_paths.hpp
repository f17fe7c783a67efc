// The inline members of Session and Hub: what a small message or a mapped access runs. session.hpp brings this in.
#pragma once

#include "protocol/session.hpp"

namespace weft {

[[gnu::always_inline]] inline bool Session::send_now(Space space, std::uint64_t tag, const std::uint64_t* data,
                                                     ConstSpan payload) {
  const std::uint64_t cost = message_overhead + payload.size();
  if (!direct_ || payload.size() > direct_limit_ || cost > credit_[0]) return false;
  const std::size_t prefix = sizeof(FrameHeader) + (data != nullptr ? sizeof *data : 0);
  std::byte* const frame = channel_->reserve(prefix + payload.size());
  if (frame == nullptr) return false;
  const auto flags =
      static_cast<std::uint8_t>(static_cast<int>(space) | (data != nullptr ? message_flag::has_data : 0));
  store(frame, FrameHeader{.type = FrameType::message, .flags = flags, .value = tag});
  if (data != nullptr) store(frame + sizeof(FrameHeader), *data);
  copy_bytes(frame + prefix, payload.data(), payload.size());
  channel_->commit(prefix + payload.size(), Push::first);
  credit_[0] -= cost;
  count_message(payload.size(), true);
  return true;
}

inline const Window* Session::mapped(std::uint64_t key) {
  if (last_view_ != nullptr && last_view_key_ == key && !revoked(last_view_->mapping).load(std::memory_order_relaxed)) {
    return &last_view_->window;
  }
  return find_view(key);
}

inline bool Session::put_mapped(std::uint64_t key, std::uint64_t offset, ConstSpan source) {
  const Window* const window = direct_ ? mapped(key) : nullptr;
  const Extent extent{offset, source.size()};
  if (window == nullptr || window->check({&extent, 1}, may_write) != no_error) return false;
  copy_bytes(window->at(offset), source.data(), source.size());
  ++counters_.puts;
  ++counters_.direct_accesses;
  counters_.bytes_put += source.size();
  return true;
}

inline bool Session::get_mapped(std::uint64_t key, std::uint64_t offset, Span destination) {
  const Window* const window = direct_ ? mapped(key) : nullptr;
  const Extent extent{offset, destination.size()};
  if (window == nullptr || window->check({&extent, 1}, may_read) != no_error) return false;
  copy_bytes(destination.data(), window->at(offset), destination.size());
  ++counters_.gets;
  ++counters_.direct_accesses;
  counters_.bytes_got += destination.size();
  return true;
}

inline bool Session::atomic_mapped(std::uint64_t key, std::uint64_t offset, const AtomicCall& call) {
  const Window* const window = direct_ ? mapped(key) : nullptr;
  if (window == nullptr || !call.valid() || window->apply(call, offset) != no_error) return false;
  ++counters_.atomics;
  ++counters_.direct_accesses;
  return true;
}

[[gnu::always_inline]] inline Session& Hub::resolve(PeerRef peer) {
  Session& session = *peer.seat->session;
  if (session.id_ == peer.id && session.alias_.seat == nullptr) [[likely]] {
    return session;
  }
  return resolve_slowly(peer);
}

inline Operation& Hub::prepare(Operation::Kind kind, const Selector& selector) {
  Operation& receive = make(kind);
  receive.space = selector.space;
  receive.tag = selector.tag;
  receive.match.ignore = selector.ignore;
  if (selector.from != nullptr) receive.peer = selector.from->ref();
  return receive;
}

inline void Hub::post(Operation& receive, Session* from) {
  Queues& mine = queues(receive.space);
  if (!mine.unexpected.empty() || (from != nullptr && from->state_ != Session::State::open)) {
    return post_slowly(receive, from);
  }
  receive.stage = Operation::Stage::posted;
  mine.posted.add(receive);
}

inline Operation& Hub::receive(const Selector& selector, Pieces buffers) {
  Operation& receive = prepare(Operation::Kind::receive, selector);
  receive.set_buffers(buffers);
  post(receive, selector.from);
  return receive;
}

[[gnu::always_inline]] inline Operation* Hub::receive_now(Space space, std::uint64_t tag, std::uint64_t ignore,
                                                          PeerRef from, Span buffer) {
  Queues& mine = queues(space);
  if (!mine.unexpected.empty() || !operations_.has_spare()) return nullptr;
  if (from.seat != nullptr) {
    const Session& session = *from.seat->session;
    if (&from.seat->hub != this || session.id_ != from.id || session.state_ != Session::State::open) return nullptr;
  }
  Operation* const receive = operations_.make_spare(*this, Operation::Kind::receive);
  receive->stage = Operation::Stage::posted;
  receive->space = space;
  receive->tag = tag;
  receive->peer = from;
  receive->match.ignore = ignore;
  receive->cursor = Cursor(buffer.data(), buffer.size());
  mine.posted.add(*receive);
  return receive;
}

// Takes the receive for an arriving message out of its queue.
inline Operation* Hub::match(Space space, std::uint64_t tag, std::uint64_t source, std::size_t size) {
  Operation* const receive = queues(space).posted.match(tag, source);
  if (receive != nullptr && receive->kind == Operation::Kind::receive_many) [[unlikely]] {
    return &carve(*receive, size);
  }
  return receive;
}

}  // namespace weft

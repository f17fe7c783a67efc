// The members of front.hpp's handles that a small message or a mapped access runs. They are inline, so that a front
// end's constant arguments remove their branches. Except for take_or_post(), they allocate nothing and call
// nothing but the channel.
#pragma once

#include "core/front/objects.hpp"

namespace weft::core {

// Runs `fast` on a peer's conversation, if the guard is light and the peer is remembered.
template <class F>
[[gnu::always_inline]] inline bool quickly_with(PeerRef peer, F fast) {
  return peer.slot->worker->quickly(
      [&]() __attribute__((always_inline)) { return peer.slot->id == peer.id && fast(*peer.slot->conversation); });
}

// Request::report_to() for a receive that has just been posted.
[[gnu::always_inline]] inline void leave_to(Operation& receive, CompletionCallback callback) {
  receive.callback = callback.type;
  receive.context = callback.context;
  receive.held = false;
}

}  // namespace weft::core

namespace weft::front {

static_assert(Request::record_size == sizeof(Operation));

[[gnu::always_inline]] inline bool Peer::send_short(Space space, std::uint64_t tag, ConstSpan payload) const noexcept {
  if (payload.size() > Sender::max_short) return false;
  core::Worker& worker = *ref_.slot->worker;
  return core::quickly_with(ref_, [&](Conversation& conversation) __attribute__((always_inline)) {
    worker.backoff().reset();
    return conversation.session().send_short(conversation, space, tag, payload);
  });
}

[[gnu::always_inline]] inline bool Peer::send_now(Space space, std::uint64_t tag, const std::uint64_t* data,
                                                  ConstSpan payload, ConstSpan header, bool blocking) const noexcept {
  core::Worker& worker = *ref_.slot->worker;
  return core::quickly_with(ref_, [&](Conversation& conversation) __attribute__((always_inline)) {
    worker.backoff().reset();
    return conversation.number() == 0 && conversation.session().sender().send_now(conversation, 0, space, tag, data,
                                                                                  payload, header, push_for(blocking));
  });
}

[[gnu::always_inline]] inline bool Peer::put_now(std::uint64_t key, std::uint64_t offset,
                                                 ConstSpan source) const noexcept {
  return core::quickly_with(ref_, [&](Conversation& conversation) __attribute__((always_inline)) {
    return conversation.session().initiator().put_mapped(conversation, key, offset, source);
  });
}

[[gnu::always_inline]] inline bool Peer::get_now(std::uint64_t key, std::uint64_t offset,
                                                 Span destination) const noexcept {
  return core::quickly_with(ref_, [&](Conversation& conversation) __attribute__((always_inline)) {
    return conversation.session().initiator().get_mapped(conversation, key, offset, destination);
  });
}

[[gnu::always_inline]] inline bool Peer::atomic_now(std::uint64_t key, std::uint64_t offset,
                                                    const AtomicCall& call) const noexcept {
  return core::quickly_with(ref_, [&](Conversation& conversation) __attribute__((always_inline)) {
    return conversation.session().initiator().atomic_mapped(conversation, key, offset, call);
  });
}

[[gnu::always_inline]] inline Request Endpoint::receive_now(Space space, std::uint64_t tag, const std::uint64_t& ignore,
                                                            const PeerRef& from, Span buffer,
                                                            bool to_sink) const noexcept {
  core::Endpoint& endpoint = core::object(*this);
  core::Worker& worker = endpoint.worker();
  return Request(worker.quickly([&]() __attribute__((always_inline)) -> Operation* {
    PeerRef source = from;
    if (source.slot != nullptr) {
      if (source.slot->worker != &worker || source.slot->id != source.id) return nullptr;
      const Conversation& conversation = *source.slot->conversation;
      if (conversation.state() != Conversation::State::open) return nullptr;
      source = conversation.ref();
    }
    Operation* const receive =
        endpoint.receive_quickly(&worker, worker.operations(), space, tag, ignore, source, buffer);
    if (receive != nullptr && to_sink) core::leave_to(*receive, endpoint.sink());
    return receive;
  }));
}

[[gnu::always_inline]] inline Request Endpoint::receive_now(Space space, std::uint64_t tag, std::uint64_t ignore,
                                                            Span buffer, CompletionCallback callback) const noexcept {
  core::Endpoint& endpoint = core::object(*this);
  core::Worker& worker = endpoint.worker();
  return Request(worker.quickly([&]() __attribute__((always_inline)) {
    Operation* const receive = endpoint.receive_quickly(&worker, worker.operations(), space, tag, ignore, {}, buffer);
    if (receive != nullptr) core::leave_to(*receive, callback);
    return receive;
  }));
}

[[gnu::always_inline]] inline Endpoint::Taken Endpoint::take_or_post(Space space, std::uint64_t tag,
                                                                     std::uint64_t ignore, Span buffer,
                                                                     CompletionCallback callback) const noexcept {
  core::Endpoint& endpoint = core::object(*this);
  core::Worker& worker = endpoint.worker();
  return worker.quickly([&]() __attribute__((always_inline)) -> Taken {
    Arrival* const message = endpoint.unexpected(space).find({tag, ignore});
    if (message == nullptr) {
      Operation* const receive = endpoint.post_quickly(&worker, worker.operations(), space, tag, ignore, {}, buffer);
      if (receive != nullptr) core::leave_to(*receive, callback);
      return {.posted = Request(receive), .holds_more = !endpoint.unexpected(space).empty()};
    }
    if (message->payload != Arrival::Payload::here || message->size > buffer.size()) return {};
    endpoint.unexpected(space).remove(*message);
    const Taken taken{{}, true, !endpoint.unexpected(space).empty(), message->tag, message->size};
    copy_bytes(buffer.data(), message->bytes(), message->size);
    message->inbox.unref(*message);
    return taken;
  });
}

[[gnu::always_inline]] inline void Request::release() const noexcept {
  Operation& operation = core::object(*this);
  core::Worker& worker = *operation.worker;
  if (!worker.quickly([&] { return worker.operations().release_quickly(operation); })) Request(*this).release_slowly();
}

inline std::optional<Request::Portion> Request::portion() const {
  const Operation& operation = core::object(*this);
  if (operation.kind != Operation::Kind::portion) return {};
  return Portion{Request(operation.whole), {operation.match.start, operation.match.capacity}};
}

inline Endpoint Worker::first_endpoint() const noexcept { return Endpoint(&core::object(*this).first_endpoint()); }

[[gnu::always_inline]] inline std::size_t Worker::progress() const { return core::object(*this).progress(); }

[[gnu::always_inline]] inline std::size_t Worker::progress(const InPlaceHandler& in_place) const {
  return core::object(*this).progress(&in_place);
}

}  // namespace weft::front

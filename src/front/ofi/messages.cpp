// FI_MSG and FI_TAGGED.
#include "front/ofi/endpoint.hpp"

namespace weft::provider {
namespace {

constexpr std::uint64_t kind_of(Space space) { return space == Space::tagged ? FI_TAGGED : FI_MSG; }

// The flags that change nothing about a message that can leave at once.
constexpr std::uint64_t plain_send_flags = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_REMOTE_CQ_DATA | FI_MORE;

Until until_for(std::uint64_t flags) {
  if ((flags & FI_MATCH_COMPLETE) != 0) return Until::matched;
  return (flags & remote_levels) != 0 ? Until::delivered : Until::buffer_free;
}

fi_cq_tagged_entry entry_for(const Arrival& message, void* context) {
  const bool has_data = (message.flags & message_flag::has_data) != 0;
  const std::uint64_t flags = FI_RECV | kind_of(message.space) | (has_data ? FI_REMOTE_CQ_DATA : 0);
  return {context, flags, message.size, nullptr, message.data, message.tag};
}

}  // namespace

// ---- Sending

[[gnu::always_inline]] inline bool ActiveEndpoint::send_now(Space space, ConstSpan payload, std::uint64_t tag,
                                                            Post post) {
  Session* const session = (post.flags & ~plain_send_flags) == 0 ? known_peer(post.peer) : nullptr;
  const std::uint64_t data = post.data;
  return session != nullptr &&
         session->send_now(space, tag, (post.flags & FI_REMOTE_CQ_DATA) != 0 ? &data : nullptr, payload);
}

[[gnu::always_inline]] inline bool ActiveEndpoint::send_quickly(Space space, ConstSpan payload, std::uint64_t tag,
                                                                Post post) {
  const auto fast = [&]() __attribute__((always_inline)) { return send_now(space, payload, tag, post); };
  if (!lockless_ || !engine().quickly(fast)) return false;
  track(nullptr, post, FI_SEND | kind_of(space));
  return true;
}

ssize_t ActiveEndpoint::send(Space space, Pieces payload, std::uint64_t tag, const Post& post) {
  check_enabled();
  if (payload.size() == 1) {
    const Engine::Scope scope(engine());
    if (send_now(space, {static_cast<const std::byte*>(payload[0].iov_base), payload[0].iov_len}, tag, post)) {
      track(nullptr, post, FI_SEND | kind_of(space));
      return 0;
    }
  }
  return send_slowly(space, payload, tag, post);
}

ssize_t ActiveEndpoint::send_slowly(Space space, Pieces payload, std::uint64_t tag, const Post& post) {
  check_flags("a send", post.flags, plain_send_flags | remote_levels | FI_FENCE);
  Envelope envelope{space, tag, {.until = until_for(post.flags), .copy = (post.flags & FI_INJECT) != 0}};
  if ((post.flags & FI_REMOTE_CQ_DATA) != 0) envelope.options.data = post.data;
  if (envelope.options.copy) check_injected(total_size(payload));
  const bool unheeded = envelope.options.copy && envelope.options.until == Until::buffer_free;
  // A program may inject for ever and never read its queue, and room and credit come only with progress.
  if (unheeded) progress();

  const Engine::Scope scope(engine());
  Session& session = destination(post);
  // Room comes whatever the peer's program does. Credit may not, so the lack of that means a copy and no wait.
  if (unheeded && session.congested()) return -FI_EAGAIN;
  // Until the peer has been reached, even an injected message is followed, so that a failure has its entry.
  if (unheeded && session.state() != Session::State::open) envelope.options.until = Until::delivered;
  Operation* const operation = session.send(envelope, payload);
  if (lacked_memory(operation)) return -FI_EAGAIN;
  if (unheeded && operation != nullptr) operation->reported = true;
  track(operation, post, FI_SEND | kind_of(space));
  return 0;
}

// ---- Receiving

const CallbackType ActiveEndpoint::receive_listener = {
    .call =
        [](Operation& receive, void* self) {
          static_cast<ActiveEndpoint*>(self)->received(receive, receive.user[capacity_field], nullptr);
        },
    // Explaining a failure takes the guard, and so does finding a source.
    .call_guarded =
        [](Operation& receive, void* context) {
          ActiveEndpoint& self = *static_cast<ActiveEndpoint*>(context);
          if (receive.error != no_error || (self.caps_ & FI_SOURCE) != 0) return false;
          self.report_receive(receive, nullptr, FI_ADDR_NOTAVAIL);
          return true;
        }};
const CallbackType ActiveEndpoint::multi_listener = {[](Operation& operation, void* context) {
  ActiveEndpoint& self = *static_cast<ActiveEndpoint*>(context);
  if (operation.kind != Operation::Kind::portion) return self.released(operation);
  self.received(operation, operation.match.capacity, operation.match.start);
}};

void ActiveEndpoint::received(const Operation& operation, std::size_t capacity, void* buffer) {
  if (operation.error == no_error) return report_receive(operation, buffer, source_of(operation.peer));
  const std::uint64_t data_flag = operation.has_data ? FI_REMOTE_CQ_DATA : 0;
  const std::size_t size = operation.error == Errc::truncated ? operation.size : 0;
  const std::size_t stored = std::min(size, capacity);
  failed(operation, {nullptr, data_flag, stored, buffer, operation.data, operation.tag, size - stored});
}

[[gnu::always_inline]] inline void ActiveEndpoint::report_receive(const Operation& operation, void* buffer,
                                                                  fi_addr_t source) {
  const std::uint64_t data_flag = operation.has_data ? FI_REMOTE_CQ_DATA : 0;
  const std::uint64_t flags = operation.user[flags_field];
  if ((flags & FI_COMPLETION) != 0 && reception.queue) {
    reception.queue->push({reinterpret_cast<void*>(operation.user[context_field]), (flags & ~FI_COMPLETION) | data_flag,
                           operation.size, buffer, operation.data, operation.tag},
                          source);
  }
  if (counters_[receives]) counters_[receives]->add(1);
}

// A multi-receive buffer goes back to its owner by an entry of its own, after those of its messages.
void ActiveEndpoint::released(const Operation& whole) {
  if (whole.error != no_error) return failed(whole, {.flags = FI_MULTI_RECV});
  if (reception.queue) reception.queue->push({reinterpret_cast<void*>(whole.user[context_field]), FI_MULTI_RECV});
}

void ActiveEndpoint::select_source(Selector& selector, fi_addr_t address) {
  if (directs(address)) {
    selector.from = &peer(address);
  } else if (connection_) {
    selector.from = known_peer(0);  // so that it fails if the connection has ended
  }
}

void ActiveEndpoint::await(Operation& receive, Pieces buffers, const Post& post) {
  receive.user = fields_for(post, FI_RECV | kind_of(receive.space), total_size(buffers));
  follow(receive, receive_listener, this);
}

[[gnu::always_inline]] inline bool ActiveEndpoint::receive_quickly(Selector selector, Span buffer, Post post) {
  if (!lockless_ || (post.flags & ~FI_COMPLETION) != 0) return false;
  PeerRef from;
  if (directs(post.peer)) {
    if (post.peer >= peers_.size() || peers_[post.peer].seat == nullptr) return false;
    from = peers_[post.peer];
  }
  return engine().quickly([&]() __attribute__((always_inline)) {
    Operation* const receive = engine().receive_now(selector.space, selector.tag, selector.ignore, from, buffer);
    if (receive == nullptr) return false;
    // As await() does it, for an operation that cannot have finished.
    receive->user = fields_for(post, FI_RECV | kind_of(selector.space), buffer.size());
    receive->listener = &receive_listener;
    receive->context = this;
    receive->held = false;
    return true;
  });
}

ssize_t ActiveEndpoint::receive(Selector selector, Pieces buffers, const Post& post) {
  check_enabled();
  // Some programs pass flags that speak of the sender's side.
  constexpr std::uint64_t idle_flags = FI_MORE | FI_REMOTE_CQ_DATA | FI_INJECT_COMPLETE | remote_levels;
  check_flags("a receive", post.flags, receive_flags | idle_flags | FI_PEEK | FI_CLAIM | FI_DISCARD);
  if ((post.flags & FI_PEEK) != 0) {
    peek(selector, post);
    return 0;
  }
  if ((post.flags & FI_CLAIM) != 0) {
    take_claimed(buffers, post);
    return 0;
  }
  if ((post.flags & FI_DISCARD) != 0) refuse(FI_EBADFLAGS, "FI_DISCARD needs FI_PEEK or FI_CLAIM");

  const Engine::Scope scope(engine());
  select_source(selector, post.peer);
  // In op_flags, FI_MULTI_RECV reaches tagged receives too, to which it does not apply.
  if ((post.flags & FI_MULTI_RECV) == 0 || selector.space == Space::tagged) {
    await(engine().receive(selector, buffers), buffers, post);
    return 0;
  }
  if (buffers.size() != 1) refuse(FI_EINVAL, "FI_MULTI_RECV takes one buffer");
  const Span buffer(static_cast<std::byte*>(buffers[0].iov_base), buffers[0].iov_len);
  const std::array<std::uint64_t, 3> user = fields_for(post, FI_RECV | FI_MSG);
  engine().abandon(engine().receive_many(selector, buffer, min_multi_receive_, {&multi_listener, this}, user));
  return 0;
}

void ActiveEndpoint::report_found(const fi_cq_tagged_entry& entry, PeerRef from, const Post& post) {
  if ((post.flags & FI_COMPLETION) != 0 && reception.queue) reception.queue->push(entry, source_of(from));
}

void ActiveEndpoint::peek(Selector selector, const Post& post) {
  if (!reception.queue) refuse(FI_ENOCQ, "FI_PEEK needs a completion queue");
  const bool takes = (post.flags & (FI_CLAIM | FI_DISCARD)) != 0;
  const bool keeps = takes && (post.flags & FI_DISCARD) == 0;
  if (keeps && claims_.contains(post.context)) refuse(FI_EINVAL, "that context has claimed a message already");
  progress();

  fi_cq_tagged_entry entry{};
  PeerRef from;
  {
    const Engine::Scope scope(engine());
    select_source(selector, post.peer);
    Arrival* const message = takes ? engine().claim(selector) : engine().probe(selector);
    if (message == nullptr) {
      const std::uint64_t flags = FI_RECV | kind_of(selector.space);
      return reception.queue->push_error({post.context, flags, 0, nullptr, 0, selector.tag, 0, FI_ENOMSG}, {});
    }
    entry = entry_for(*message, post.context);
    from = message->peer;
    if (keeps) {
      claims_.emplace(post.context, message);
    } else if (takes) {
      engine().discard(*message);
    }
  }
  report_found(entry, from, post);
}

void ActiveEndpoint::take_claimed(Pieces buffers, const Post& post) {
  const auto claim = claims_.find(post.context);
  if (claim == claims_.end()) refuse(FI_EINVAL, "FI_CLAIM: that context has claimed no message");
  Arrival& message = *claim->second;
  claims_.erase(claim);
  if ((post.flags & FI_DISCARD) != 0) report_found(entry_for(message, post.context), message.peer, post);
  const Engine::Scope scope(engine());
  if ((post.flags & FI_DISCARD) != 0) return engine().discard(message);
  await(engine().receive(message, buffers), buffers, post);
}

// ---- The tables. An untagged call is the tagged one in another space, with a tag of 0.

namespace {

[[gnu::noinline]] ssize_t send_buffer(fid_ep* handle, Space space, iovec piece, std::uint64_t tag, Post post) {
  return Entry<&ActiveEndpoint::send>::call(handle, space, {&piece, 1}, tag, post);
}

// Each kind of call has a copy of the fast path, from which its constant arguments remove the branches.
template <Space InSpace>
[[gnu::always_inline]] inline ssize_t send_one(fid_ep* handle, const void* buffer, std::size_t size, std::uint64_t tag,
                                               Post post) {
  return guarded([&]() __attribute__((always_inline)) -> ssize_t {
    if (endpoint_of(handle).send_quickly(InSpace, {static_cast<const std::byte*>(buffer), size}, tag, post)) return 0;
    return send_buffer(handle, InSpace, {const_cast<void*>(buffer), size}, tag, post);
  });
}

std::uint64_t send_flags(fid_ep* handle) { return endpoint_of(handle).transmit.flags(); }

template <Space InSpace>
struct Calls {
  static ssize_t recv(fid_ep* handle, void* buffer, std::size_t size, void* /*descriptor*/, fi_addr_t from,
                      std::uint64_t tag, std::uint64_t ignore, void* context) {
    const Selector selector{InSpace, tag, ignore};
    const Post post{from, context, endpoint_of(handle).reception.flags()};
    if (endpoint_of(handle).receive_quickly(selector, {static_cast<std::byte*>(buffer), size}, post)) return 0;
    const iovec piece{buffer, size};
    return recvv(handle, &piece, nullptr, 1, from, tag, ignore, context);
  }
  [[gnu::noinline]] static ssize_t recvv(fid_ep* handle, const iovec* pieces, void** /*descriptors*/, std::size_t count,
                                         fi_addr_t from, std::uint64_t tag, std::uint64_t ignore, void* context) {
    const fi_msg_tagged message{pieces, nullptr, count, from, tag, ignore, context};
    return recvmsg(handle, &message, endpoint_of(handle).reception.defaults);
  }
  static ssize_t recvmsg(fid_ep* handle, const fi_msg_tagged* message, std::uint64_t flags) {
    return Entry<&ActiveEndpoint::receive>::call(
        handle, {InSpace, message->tag, message->ignore}, {message->msg_iov, message->iov_count},
        {message->addr, message->context, endpoint_of(handle).reception.flags(flags)});
  }
  static ssize_t send(fid_ep* handle, const void* buffer, std::size_t size, void* /*descriptor*/, fi_addr_t to,
                      std::uint64_t tag, void* context) {
    return send_one<InSpace>(handle, buffer, size, tag, {to, context, send_flags(handle)});
  }
  static ssize_t sendv(fid_ep* handle, const iovec* pieces, void** /*descriptors*/, std::size_t count, fi_addr_t to,
                       std::uint64_t tag, void* context) {
    const fi_msg_tagged message{pieces, nullptr, count, to, tag, 0, context};
    return sendmsg(handle, &message, send_flags(handle));
  }
  static ssize_t sendmsg(fid_ep* handle, const fi_msg_tagged* message, std::uint64_t flags) {
    return Entry<&ActiveEndpoint::send>::call(
        handle, InSpace, {message->msg_iov, message->iov_count}, message->tag,
        {message->addr, message->context, endpoint_of(handle).transmit.flags(flags), message->data});
  }
  static ssize_t inject(fid_ep* handle, const void* buffer, std::size_t size, fi_addr_t to, std::uint64_t tag) {
    return send_one<InSpace>(handle, buffer, size, tag, {to, nullptr, endpoint_of(handle).inject_flags()});
  }
  static ssize_t senddata(fid_ep* handle, const void* buffer, std::size_t size, void* /*descriptor*/,
                          std::uint64_t data, fi_addr_t to, std::uint64_t tag, void* context) {
    return send_one<InSpace>(handle, buffer, size, tag, {to, context, send_flags(handle) | FI_REMOTE_CQ_DATA, data});
  }
  static ssize_t injectdata(fid_ep* handle, const void* buffer, std::size_t size, std::uint64_t data, fi_addr_t to,
                            std::uint64_t tag) {
    const std::uint64_t flags = endpoint_of(handle).inject_flags() | FI_REMOTE_CQ_DATA;
    return send_one<InSpace>(handle, buffer, size, tag, {to, nullptr, flags, data});
  }
};

using Tagged = Calls<Space::tagged>;
using Untagged = Calls<Space::untagged>;

template <auto Call>
ssize_t with_no_tag(fid_ep* handle, const fi_msg* message, std::uint64_t flags) {
  const fi_msg_tagged tagged{message->msg_iov, nullptr,      message->iov_count, message->addr, 0, 0,
                             message->context, message->data};
  return Call(handle, &tagged, flags);
}

}  // namespace

fi_ops_tagged tagged_table = {sizeof(fi_ops_tagged), Tagged::recv,      Tagged::recvv,   Tagged::recvmsg,
                              Tagged::send,          Tagged::sendv,     Tagged::sendmsg, Tagged::inject,
                              Tagged::senddata,      Tagged::injectdata};

fi_ops_msg message_table = {
    .size = sizeof(fi_ops_msg),
    .recv = [](fid_ep* handle, void* buffer, std::size_t size, void* descriptor, fi_addr_t from,
               void* context) { return Untagged::recv(handle, buffer, size, descriptor, from, 0, 0, context); },
    .recvv = [](fid_ep* handle, const iovec* pieces, void** descriptors, std::size_t count, fi_addr_t from,
                void* context) { return Untagged::recvv(handle, pieces, descriptors, count, from, 0, 0, context); },
    .recvmsg = with_no_tag<Untagged::recvmsg>,
    .send = [](fid_ep* handle, const void* buffer, std::size_t size, void* descriptor, fi_addr_t to,
               void* context) { return Untagged::send(handle, buffer, size, descriptor, to, 0, context); },
    .sendv = [](fid_ep* handle, const iovec* pieces, void** descriptors, std::size_t count, fi_addr_t to,
                void* context) { return Untagged::sendv(handle, pieces, descriptors, count, to, 0, context); },
    .sendmsg = with_no_tag<Untagged::sendmsg>,
    .inject = [](fid_ep* handle, const void* buffer, std::size_t size,
                 fi_addr_t to) { return Untagged::inject(handle, buffer, size, to, 0); },
    .senddata =
        [](fid_ep* handle, const void* buffer, std::size_t size, void* descriptor, std::uint64_t data, fi_addr_t to,
           void* context) { return Untagged::senddata(handle, buffer, size, descriptor, data, to, 0, context); },
    .injectdata = [](fid_ep* handle, const void* buffer, std::size_t size, std::uint64_t data,
                     fi_addr_t to) { return Untagged::injectdata(handle, buffer, size, data, to, 0); },
};

}  // namespace weft::provider

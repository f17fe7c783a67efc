// What the two ends of an FI_EP_MSG connection tell each other. docs/wire.md has the bytes. No state.
//
// A connection is a conversation, whose request carries the client's name and its connection data. A peer without
// conversations gets the older protocol instead, in which each end is a worker of its own:
//
//   client    -> passive endpoint   request   header: the client's name       payload: the connection data
//   passive   -> client             accept    header: the acceptor's address  payload: the connection data
//                                or reject                                    payload: the connection data
//   client    -> acceptor           hello
#pragma once

#include "core/front.hpp"
#include "front/ofi/info.hpp"
#include "front/ofi/object.hpp"

namespace weft::provider {

// The active messages that endpoints send each other. The values are part of the wire format.
enum class Handler : std::uint16_t { written = 0, request = 1, accept = 2, reject = 3, hello = 4 };

inline void on_message(front::Endpoint endpoint, Handler handler, CompletionCallback callback) {
  endpoint.on_message(static_cast<std::uint16_t>(handler), callback);
}

inline ConstSpan connection_data(const void* data, std::size_t size) {
  if (size > connection_data_size) {
    refuse(FI_EINVAL, "{} bytes of connection data; FI_OPT_CM_DATA_SIZE is {}", size, connection_data_size);
  }
  return {static_cast<const std::byte*>(data), size};
}

// What a peer has sent as connection data; nothing if that is too long to be any.
inline ConstSpan peers_data(ConstSpan bytes) { return bytes.size() <= connection_data_size ? bytes : ConstSpan(); }

// Lets a post run on unobserved.
inline void let_run(front::Posted posted) {
  if (posted.request) posted.request.detach();
}

// One message of the older protocol. It always gives a request.
inline front::Request send_step(front::Peer peer, Handler handler, Until until, ConstSpan header = {},
                                ConstSpan data = {}) {
  const iovec payload{const_cast<std::byte*>(data.data()), data.size()};
  const front::Posted posted = peer.send(
      {Space::active, static_cast<std::uint64_t>(handler), {.until = until, .copy = true}, header}, {&payload, 1});
  if (!posted.request && posted.error != no_error) front::throw_refusal(posted.error);
  return posted.request ? posted.request : peer.done();
}

}  // namespace weft::provider

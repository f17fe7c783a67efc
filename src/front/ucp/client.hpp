// The client's side of a connection by socket address. Its state lives in the connection's `on_answer`.
#pragma once

#include "front/ucp/endpoint.hpp"

namespace weft::ucp {

// Later progress calls establish `endpoint` or end it. It needs the worker's lock.
void dial(Endpoint& endpoint, const SocketAddress& server, std::optional<std::uint64_t> client_id);

}  // namespace weft::ucp

// The private data with which a client asks a listener for a conversation, and the answers. docs/wire.md has the
// formats. Reading throws Error for what is not one of these. No state.
#pragma once

#include <optional>

#include "core/front.hpp"

namespace weft::ucp {

struct Greeting {
  static Greeting read(ConstSpan data);
  Buffer bytes() const;

  SocketAddress dialled{};
  bool fresh = false;  // the client has dialled for this request, and has not reused a session
  std::optional<std::uint64_t> client_id{};
  std::uint64_t ticket = 0;  // of a referral, or 0
};

// The data of an acceptance: the client's address, as the server sees it.
Buffer acceptance(const SocketAddress& client);
SocketAddress read_acceptance(ConstSpan data);

// The data of a rejection. With a ticket, the client has been accepted, but by another worker than the listener's.
struct Rejection {
  static Rejection read(ConstSpan data);
  Buffer bytes() const;

  std::uint64_t ticket = 0;
  Contact worker{};
};

}  // namespace weft::ucp

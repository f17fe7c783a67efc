// Who owns a TCP socket of this network namespace, by the kernel's account. It needs no privilege.
#pragma once

#include "sockets/reason.hpp"
#include "sockets/tcp.hpp"

namespace weft::sockets {

struct Owner {
  Reason unknown_because = Reason::none;  // `unanswered` while the socket waits to be accepted
  uid_t user = 0;
};

// Of the socket whose own end is `ends.own`.
Owner owner_of(const tcp::Ends& ends);

}  // namespace weft::sockets

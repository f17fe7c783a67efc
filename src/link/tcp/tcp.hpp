// TCP over IPv4 or IPv6, on the socket of the handshake.
#pragma once

#include <memory>

#include "link/link.hpp"

namespace weft {

std::unique_ptr<Link> make_tcp_link(const LinkContext& context);

}  // namespace weft

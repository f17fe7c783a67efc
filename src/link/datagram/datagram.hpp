// The links that serve all peers through one socket, queue pair or domain.
#pragma once

#include <memory>

#include "link/link.hpp"

namespace weft {

std::unique_ptr<Link> make_ud_link(const LinkContext& context);
std::unique_ptr<Link> make_udp_link(const LinkContext& context);
std::unique_ptr<Link> make_ugni_link(const LinkContext& context);

}  // namespace weft

// Reliable connections of InfiniBand and RoCE. docs/rdma.md describes the link.
#pragma once

#include <memory>

#include "link/link.hpp"

namespace weft {

std::unique_ptr<Link> make_rc_link(const LinkContext& context);

}  // namespace weft

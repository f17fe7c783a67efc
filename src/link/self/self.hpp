// A worker's link to itself: a queue of frames in its own memory.
#pragma once

#include <memory>

#include "link/link.hpp"

namespace weft {

std::unique_ptr<Link> make_self_link(const LinkContext& context);

}  // namespace weft

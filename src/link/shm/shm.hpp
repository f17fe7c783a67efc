// Shared memory between the processes of one user on one host.
#pragma once

#include <memory>

#include "link/link.hpp"

namespace weft {

std::unique_ptr<Link> make_shm_link(const LinkContext& context);

}  // namespace weft

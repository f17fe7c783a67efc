// How close this process is to its limit on descriptors. Any thread.
#pragma once

#include <cstddef>

namespace weft {

// RLIMIT_NOFILE.
std::size_t descriptor_limit() noexcept;
// Whether it can certainly open `count` more, which must be small.
bool has_spare_descriptors(std::size_t count) noexcept;

}  // namespace weft

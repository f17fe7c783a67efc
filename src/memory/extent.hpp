// A range of remote memory. It travels in frames.
#pragma once

#include <cstdint>

namespace weft {

struct Extent {
  std::uint64_t offset, size;
};

}  // namespace weft

// Memory with its bounds and rights. Every access of a peer's is checked here, by frames or through a mapping.
#pragma once

#include <cstdint>
#include <span>

#include "base/error.hpp"
#include "memory/access_order.hpp"
#include "memory/atomics.hpp"
#include "memory/extent.hpp"

namespace weft {

// The values are part of the wire format.
using Rights = std::uint8_t;
inline constexpr Rights may_read = 1;
inline constexpr Rights may_write = 2;
// libfabric lets an atomic that fetches nothing change memory that may only be written. The C++ API does not.
inline constexpr Rights no_atomics = 4;

struct Window {
  std::uintptr_t base = 0;  // a number, since a window may span the whole address space from 0
  std::uint64_t size = 0;
  Rights rights = 0;

  std::byte* at(std::uint64_t offset) const { return reinterpret_cast<std::byte*>(base + offset); }

  Errc check(std::span<const Extent> extents, Rights needed) const {
    if ((needed & ~rights) != 0) return Errc::access_denied;
    for (const Extent& extent : extents) {
      if (extent.offset > size || extent.size > size - extent.offset) return Errc::out_of_range;
    }
    return no_error;
  }

  [[gnu::always_inline]] Errc apply(const AtomicCall& call, std::uint64_t offset) const {
    if ((rights & no_atomics) != 0) return Errc::access_denied;
    const bool loads = call.opcode == Opcode::load;
    const Extent extent{offset, call.size()};
    const Errc error = check({&extent, 1}, (loads ? may_read : may_write) | (call.before != nullptr ? may_read : 0));
    if (error != no_error) return error;
    if (((base + offset) & (call.word_size() - 1)) != 0) return Errc::out_of_range;
    order_atomic();
    weft::apply(call, at(offset));
    order_atomic();
    return no_error;
  }
};

}  // namespace weft

// Regions: memory that peers may reach, and a local peer's mapped view of it.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/mapping.hpp"
#include "memory/atomics.hpp"
#include "protocol/frames.hpp"

namespace weft {

class Hub;

// The values are part of the wire format.
using Rights = std::uint8_t;
inline constexpr Rights may_read = 1;
inline constexpr Rights may_write = 2;
// libfabric lets an atomic that fetches nothing change memory that may only be written. The public API does not.
inline constexpr Rights no_atomics = 4;

// Memory with its bounds and rights. Every access is checked here, by frames or through a mapping.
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

  Errc apply(const AtomicCall& call, std::uint64_t offset) const {
    if ((rights & no_atomics) != 0) return Errc::access_denied;
    const bool loads = call.opcode == Opcode::load;
    const Extent extent{offset, call.size()};
    const Errc error = check({&extent, 1}, (loads ? may_read : may_write) | (call.before != nullptr ? may_read : 0));
    if (error != no_error) return error;
    if (((base + offset) & (call.word_size() - 1)) != 0) return Errc::out_of_range;
    weft::apply(call, at(offset));
    return no_error;
  }
};

// An allocated region's file starts with this many bytes of its own, of which the first says that it has closed.
inline constexpr std::size_t region_preamble = 4096;
inline std::atomic<bool>& revoked(const Mapping& file) { return *reinterpret_cast<std::atomic<bool>*>(file.data()); }

// One of this worker's regions.
struct LocalRegion {
  Hub& hub;
  std::uint64_t key;
  Window window;
  Mapping memory{};                                             // if Weft allocated it
  Fd file{};                                                    // and if peers can map that
  std::vector<detail::PeerRef> mappers{};                       // the peers that have asked to
  bool constant = false;                                        // its owner may not write it either
  bool pinnable = false;                                        // its memory stays mapped while it is open
  std::map<const void*, std::shared_ptr<Registration>> pins{};  // by RemoteAccess::domain(); null where pinning failed
  std::size_t streams = 0;                                      // now flowing in or out
  // Accesses that were served by frames, for libfabric's counters. Any thread may read them.
  std::atomic<std::uint64_t> reads = 0;
  std::atomic<std::uint64_t> writes = 0;
  std::atomic<std::uint64_t> changing_reads = 0;  // fetching atomics other than loads
};

// A peer's region. With neither a mapping nor a grant, it is reached by frames.
struct RemoteRegion {
  Mapping mapping;
  Window window;
  std::optional<AdapterKey> grant;
};

}  // namespace weft

// A region of this process's memory that peers may reach. Its registry makes and closes it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/mapping.hpp"
#include "memory/window.hpp"

namespace weft {

class Registry;

// An allocated region's file starts with this many bytes of its own, of which the first says that it has closed.
inline constexpr std::size_t region_preamble = 4096;
inline std::atomic<bool>& revoked(const Mapping& file) { return *reinterpret_cast<std::atomic<bool>*>(file.data()); }

// Only the atomics change once the region is in its registry, so any thread may read all of it.
struct LocalRegion {
  Window window;
  bool constant = false;     // its owner may not write it either
  bool registrable = false;  // its memory stays mapped while it is open, so an adapter may pin it
  std::uint64_t key = 0;
  std::shared_ptr<Registry> registry{};
  Mapping memory{};  // if Weft allocated it
  Fd file{};         // and if peers can map that
  // While `counted`, the accesses by frames that change it. Whoever reads the count, with acquire, may read the bytes.
  std::atomic<bool> counted = false;
  std::atomic<std::uint64_t> changes = 0;
};

}  // namespace weft

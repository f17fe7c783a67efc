// A region of this process's memory that peers may reach. Its registry makes and closes it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/list.hpp"
#include "base/mapping.hpp"
#include "memory/window.hpp"

namespace weft {

class Registry;

// An allocated region's file starts with this many bytes of its own, of which the first says that it has closed.
inline constexpr std::size_t region_preamble = 4096;
inline std::atomic<bool>& revoked(const Mapping& file) { return *reinterpret_cast<std::atomic<bool>*>(file.data()); }

// One peer of one worker, by numbers that this process never uses twice.
struct Grantee {
  std::uint64_t worker, peer;
};

// Any thread may read all but `relatives`, since only the atomics change once the region is in its registry.
struct LocalRegion {
  // A grant is a range of another region with a key of its own. These need the registry's lock on grants.
  struct Relatives : Hook<> {  // in the list of the region that it was cut from, while both are open
    LocalRegion* self = nullptr;
    HookList<void> grants;
    bool withdrawn = false;
  };

  Window window;
  bool constant = false;     // its owner may not write it either
  bool registrable = false;  // its memory stays mapped while it is open, so an adapter may pin it
  std::uint64_t key = 0;
  std::shared_ptr<Registry> registry{};
  Mapping memory{};  // if Weft allocated it
  Fd file{};         // and if peers can map that
  Mapping placed{};  // its bytes, without the preamble, at the address that its owner chose
  // While `counted`, the accesses by frames that change it. Whoever reads the count, with acquire, may read the bytes.
  std::atomic<bool> counted = false;
  std::atomic<std::uint64_t> changes = 0;
  bool is_grant = false;
  std::optional<Grantee> only_for{};
  std::atomic<bool> has_had_grants = false;
  Relatives relatives{};
};

}  // namespace weft

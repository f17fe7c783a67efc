// The local regions that one worker has served, each with its adapter registrations and the peers that have mapped it.
// It spares the worker the registry's lock. Every call needs the worker's guard.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <vector>

#include "memory/registry.hpp"
#include "protocol/rma/region_keys.hpp"
#include "protocol/vocabulary.hpp"

namespace weft {

struct CachedRegion {
  LocalRegion& region;
  std::size_t streams = 0;         // now flowing in or out
  std::vector<PeerRef> mappers{};  // the peers that have asked to map it
  RegionKeys keys{};
  std::shared_ptr<Lease> lease{};
};

class RegionCache {
 public:
  // Registries tell `user` of each region here that closes, and it must then call remove().
  void set_user(std::weak_ptr<RegionUser> user) { user_ = std::move(user); }

  // Null if there is no such region.
  CachedRegion* find(Registry& registry, std::uint64_t key) {
    if (const auto found = regions_.find({&registry, key}); found != regions_.end()) return found->second.get();
    LocalRegion* const region = registry.find(key, user_);
    if (region == nullptr) return nullptr;
    return regions_.emplace(Key(&registry, key), std::make_unique<CachedRegion>(*region)).first->second.get();
  }

  // For the region in which `buffer` starts. Null if there is none, or for lack of memory.
  std::shared_ptr<Lease> lease_at(Registry& registry, Span buffer) noexcept try {
    const std::optional<std::uint64_t> key = registry.key_at(buffer.data());
    CachedRegion* const cached = key ? find(registry, *key) : nullptr;
    if (cached == nullptr) return nullptr;
    const Window& window = cached->region.window;
    if (!cached->lease) cached->lease = std::make_shared<Lease>(Lease{{window.at(0), window.size}});
    return cached->lease;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }

  // Null if it is not here. Destroying it may take long, and needs no guard.
  std::unique_ptr<CachedRegion> remove(const LocalRegion& region) {
    const auto found = regions_.find({region.registry.get(), region.key});
    if (found == regions_.end() || &found->second->region != &region) return nullptr;
    std::unique_ptr<CachedRegion> removed = std::move(found->second);
    regions_.erase(found);
    return removed;
  }

 private:
  using Key = std::pair<const Registry*, std::uint64_t>;

  struct Hash {  // the map mixes the result
    std::size_t operator()(const Key& key) const { return reinterpret_cast<std::uintptr_t>(key.first) + key.second; }
  };

  boost::unordered_flat_map<Key, std::unique_ptr<CachedRegion>, Hash> regions_;
  std::weak_ptr<RegionUser> user_;
};

}  // namespace weft

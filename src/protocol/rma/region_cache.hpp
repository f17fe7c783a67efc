// The local regions that one worker has served, each with its adapter registrations and the peers that have mapped it.
// It spares the worker the registry's lock. Every call needs the worker's guard.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <map>
#include <memory>
#include <vector>

#include "link/remote.hpp"
#include "memory/registry.hpp"
#include "protocol/vocabulary.hpp"

namespace weft {

struct CachedRegion {
  // A region is registered with an adapter when that first needs it, and stays so until it closes. Null if it cannot
  // be.
  const std::shared_ptr<Registration>& registration(RemoteAccess& adapter) {
    const auto [entry, fresh] = registrations.try_emplace(adapter.domain());
    const Window& window = region.window;
    if (fresh && region.registrable) {
      entry->second = adapter.register_memory({window.at(0), window.size}, (window.rights & may_read) != 0,
                                              (window.rights & may_write) != 0, true);
    }
    return entry->second;
  }

  LocalRegion& region;
  std::size_t streams = 0;                                               // now flowing in or out
  std::vector<PeerRef> mappers{};                                        // the peers that have asked to map it
  std::map<const void*, std::shared_ptr<Registration>> registrations{};  // by RemoteAccess::domain()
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

  // Null if it is not here.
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

// The registrations of one session's receives whose keys the peer has, by message id. Every call needs the worker's
// guard.
//
// A registration may be kept for the buffer's next use, and its key then stays good. That is safe only once the peer
// has reported the message as written. If a message ends in any other way, a write may still be on its way, so the
// registration is revoked.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "protocol/bond/adapters.hpp"

namespace weft {

class ReceiveKeys {
 public:
  // A long buffer has no key while it is being pinned. Its first message is copied, which is about as fast.
  RailKeys add(std::uint32_t id, std::span<const RailAdapter> adapters, Span buffer, Lease* lease) {
    RailKeys keys;
    for (const auto [rail, adapter] : adapters) {
      std::shared_ptr<Registration> registration = adapter->register_receive(buffer, lease);
      const std::optional<AdapterKey> key = registration ? registration->key(buffer.data()) : std::nullopt;
      if (!key) continue;
      keys.push_back({*key, rail});
      receives_[id].push_back(std::move(registration));
    }
    return keys;
  }

  // These two do nothing for an id that is not here.
  void on_written(std::uint32_t id) { receives_.erase(id); }
  void revoke(std::uint32_t id) {
    const auto found = receives_.find(id);
    if (found == receives_.end()) return;
    for (const std::shared_ptr<Registration>& registration : found->second) registration->revoke();
    receives_.erase(found);
  }

 private:
  using Registrations = boost::container::small_vector<std::shared_ptr<Registration>, 1>;  // one for each rail

  boost::unordered_flat_map<std::uint32_t, Registrations> receives_;
};

}  // namespace weft

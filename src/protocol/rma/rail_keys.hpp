// How adapter keys travel in `cts` and `mapped` frames: one alone over a plain channel, and a list over a bond.
#pragma once

#include "protocol/session/paths.hpp"

namespace weft {

// There is at least one key.
inline ConstSpan bytes_of_keys(const Paths& paths, const RailKeys& keys) {
  return paths.bond() != nullptr ? std::as_bytes(std::span(keys.data(), keys.size())) : bytes_of(keys.front().key);
}

// Takes them off the front of `body`.
inline RailKeys take_keys(const Paths& paths, ConstSpan& body) {
  RailKeys keys;
  const Bond* const bond = paths.bond();
  if (bond == nullptr && body.size() >= sizeof(AdapterKey)) {
    keys.push_back({load<AdapterKey>(body.data())});
    body = body.subspan(sizeof(AdapterKey));
  }
  for (; bond != nullptr && body.size() >= sizeof(RailKey); body = body.subspan(sizeof(RailKey))) {
    RailKey& each = keys.emplace_back(load<RailKey>(body.data()));
    // Whether an adapter's atomic ran before its rail was lost cannot be known. So they go only where that is fatal.
    if (bond->terms().failover || each.rail != 0) each.key.atomics = 0;
  }
  return keys;
}

}  // namespace weft

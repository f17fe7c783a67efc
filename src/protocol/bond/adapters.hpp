// The adapters of a session's channels, and the keys by which each reaches the peer's memory: plain values.
#pragma once

#include <boost/container/small_vector.hpp>

#include "link/remote.hpp"
#include "protocol/bond/record.hpp"

namespace weft {

struct RailAdapter {
  RailId rail;
  RemoteAccess* access;
};

// A key is good for one rail only, since the next on the same path may end at another of the peer's ports.
struct RailKey {
  AdapterKey key;
  std::uint64_t rail = 0;
};
static_assert(sizeof(RailKey) == 24);
using RailKeys = boost::container::small_vector<RailKey, 1>;

// What a Transfer needs that differs from rail to rail.
struct Leg {
  RailId rail;
  AdapterKey remote;
};
using Legs = boost::container::small_vector<Leg, 1>;

}  // namespace weft

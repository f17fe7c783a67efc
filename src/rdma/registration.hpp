// What the protocols know of registered memory. It needs no verbs.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/bytes.hpp"

namespace weft {

// The most that is pinned or unpinned under a worker's guard. It takes a few milliseconds.
inline constexpr std::size_t short_pin = std::size_t{32} << 20;

// The address and rkey with which a peer's adapter reaches registered memory. It is sent in frames.
struct AdapterKey {
  std::uint64_t address;
  std::uint32_t key;
  std::uint32_t atomics;  // not 0 if the adapter's atomics may be used on it
};
static_assert(sizeof(AdapterKey) == 16);

// Memory registered with an adapter. It may be shared, and may outlive its link. Any thread may call it.
class Registration {
 public:
  Registration() = default;
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  virtual ~Registration() = default;

  // More than `short_pin` is pinned in the background, and has no key until that is over.
  virtual bool pending() const = 0;
  // The key whose address is that of `first`. There is none either if pinning has failed, or after revoke().
  virtual std::optional<AdapterKey> key(const std::byte* first) const = 0;
  // On return no adapter accesses the memory through it. The transfers that used it are lost.
  virtual void revoke() = 0;
};

// A promise that the pages of `memory` stay where they are while this lives. So buffers in it can stay registered.
struct Lease {
  Span memory;
  std::shared_ptr<void> at_end{};  // set by whoever relies on the promise
};

}  // namespace weft

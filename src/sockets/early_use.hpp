// One direction of a connection before it has rings: the calls and sleepers that are using it, and the bytes so far.
// The rings begin with a hold on their behalf, which whoever leaves last releases.
#pragma once

#include <atomic>
#include <cstdint>

namespace weft::sockets {

class EarlyUse {
 public:
  // Fails once there are rings.
  bool enter() {
    std::uint32_t users = users_.load(std::memory_order_acquire);
    while ((users & ended) == 0 && !users_.compare_exchange_weak(users, users + 1)) continue;
    return (users & ended) == 0;
  }
  // These two return true if the caller has to release that hold.
  bool leave(std::uint64_t bytes) {
    if (bytes != 0) bytes_ += bytes;
    return users_-- == (ended | 1);
  }
  bool end() { return users_.fetch_or(ended) == 0; }

  std::uint64_t bytes() const { return bytes_; }

 private:
  static constexpr std::uint32_t ended = 1U << 31;

  std::atomic<std::uint32_t> users_ = 0;
  std::atomic<std::uint64_t> bytes_ = 0;
};

}  // namespace weft::sockets

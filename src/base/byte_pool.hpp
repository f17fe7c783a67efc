// Storage for runs of bytes that come and go at message rate. It has no lock.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <boost/pool/pool.hpp>
#include <cstddef>
#include <new>
#include <optional>

namespace weft {

// Sizes up to `largest` are rounded up to a power of two and kept for reuse. std::pmr's pools are no choice: those of
// libstdc++ 12 crash when one of their own allocations fails.
class BytePool {
 public:
  static constexpr std::size_t largest = 128 * 1024;

  // Aligned to 16. Throws std::bad_alloc.
  std::byte* allocate(std::size_t size) {
    if (size > largest) return new std::byte[size];
    std::optional<boost::pool<>>& pool = pool_for(size);
    if (!pool) pool.emplace(std::bit_ceil(std::max(size, smallest)), 1, std::max<std::size_t>(most_in_block / size, 1));
    void* const bytes = pool->malloc();
    if (bytes == nullptr) throw std::bad_alloc();
    return static_cast<std::byte*>(bytes);
  }
  void deallocate(std::byte* bytes, std::size_t size) noexcept {
    if (size > largest) return delete[] bytes;
    pool_for(size)->free(bytes);  // NOLINT(bugprone-unchecked-optional-access): allocate() has made it
  }

 private:
  static constexpr std::size_t smallest = 16;
  static constexpr std::size_t most_in_block = 512 * 1024;

  std::optional<boost::pool<>>& pool_for(std::size_t size) {
    return pools_[std::bit_width(std::max(size, smallest) - 1)];
  }

  std::array<std::optional<boost::pool<>>, std::bit_width(largest)> pools_;
};

}  // namespace weft

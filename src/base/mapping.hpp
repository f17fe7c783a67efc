// Owners of mmap() ranges: private memory, and sealed memfds that other processes can map.
#pragma once

#include <cstddef>

#include "base/bytes.hpp"
#include "base/fd.hpp"

namespace weft {

// A full memory barrier, also towards other processes. It uses the builtin because g++ rejects std::atomic_thread_fence
// under ThreadSanitizer.
inline void full_fence() { __sync_synchronize(); }

// For fresh memory that is about to be filled. If it is large, far fewer page faults then slow that down.
void prefer_huge_pages(Span memory) noexcept;

class Mapping {
 public:
  Mapping() = default;
  // Zeroed private memory. `flags` are added to mmap()'s. With `at` it replaces whatever lies there.
  explicit Mapping(std::size_t size, int flags = 0, void* at = nullptr);
  // Maps the descriptor of a SharedMemory. Throws Error if the file is too short, or is not sealed against shrinking,
  // which would raise SIGBUS here.
  Mapping(int fd, std::size_t size, bool writable);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  // Maps the pages of a shared mapping once more, from `offset` on. With `at` it replaces whatever lies there.
  Mapping alias(std::size_t offset = 0, void* at = nullptr) const;

  std::byte* data() const { return bytes_.data(); }
  std::size_t size() const { return bytes_.size(); }

 private:
  Span bytes_;
};

// Zeroed memory, writable here, whose descriptor lets another process map it.
struct SharedMemory {
  SharedMemory(const char* name, std::size_t size, bool peers_may_write);

  Fd fd;
  Mapping mapping;
};

}  // namespace weft

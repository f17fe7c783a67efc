// Memory that processes share through sealed, nameless files.
#pragma once

#include <cstddef>

#include "base/bytes.hpp"
#include "base/fd.hpp"

namespace weft {

// Orders all of this thread's earlier loads and stores before its later ones, as other processes see them.
// The builtin, because g++ refuses std::atomic_thread_fence under ThreadSanitizer.
inline void full_fence() { __sync_synchronize(); }

class Mapping {
 public:
  Mapping() = default;
  // Zeroed memory that belongs to this process alone. `flags` are further ones for mmap().
  explicit Mapping(std::size_t size, int flags = 0);
  // Maps a file from SharedMemory. One that is short, or could shrink and so raise SIGBUS here, throws Error.
  Mapping(int fd, std::size_t size, bool writable);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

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

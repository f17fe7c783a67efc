// A position in a list of user buffers.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <cstddef>
#include <span>

#include "base/bytes.hpp"

namespace weft {

// Owns nothing: the list and its buffers must outlive it. It casts const away, so that one type serves sends and
// receives.
class Cursor {
 public:
  Cursor() = default;
  Cursor(const void* data, std::size_t size)
      : at_(static_cast<std::byte*>(const_cast<void*>(data))), run_(size), left_(size) {}
  explicit Cursor(std::span<const iovec> pieces);

  std::size_t left() const { return left_; }
  // Truncates what is left to at most `size` bytes.
  void limit(std::size_t size) { left_ = std::min(left_, size); }
  // The next contiguous bytes. Empty only at the end.
  Span run() const { return {at_, std::min(run_, left_)}; }

  // These three advance by `size`, which must be at most left().
  void advance(std::size_t size);
  void copy_out(std::byte* to, std::size_t size) {
    if (size < run_ || (size == run_ && size == left_)) [[likely]] {
      copy_bytes(to, at_, size);
      step(size);
    } else {
      gather(to, size);
    }
  }
  void copy_in(const std::byte* from, std::size_t size) {
    if (size < run_ || (size == run_ && size == left_)) [[likely]] {
      copy_bytes(at_, from, size);
      step(size);
    } else {
      scatter(from, size);
    }
  }

  struct Window {
    std::size_t count = 0;  // entries filled
    std::size_t size = 0;   // bytes that they cover
  };
  // Fills `pieces` with up to `size` of the next bytes, without advancing.
  Window window(std::span<iovec> pieces, std::size_t size) const;

 private:
  void step(std::size_t size) {
    at_ += size;
    run_ -= size;
    left_ -= size;
  }
  void gather(std::byte* to, std::size_t size);
  void scatter(const std::byte* from, std::size_t size);

  std::byte* at_ = nullptr;
  std::size_t run_ = 0;  // contiguous bytes at at_; not 0 while any are left
  std::size_t left_ = 0;
  const iovec* next_ = nullptr;
};

}  // namespace weft

// A position in the buffers of one call. It owns nothing, and a copy moves by itself.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace weft::sockets {

class Cursor {
 public:
  Cursor(const iovec* pieces, std::size_t count) : piece_(pieces) {
    is_refused_ = count > IOV_MAX || (pieces == nullptr && count != 0);
    std::size_t total = 0;
    for (const iovec& piece : std::span(pieces, is_refused_ ? 0 : count)) {
      is_refused_ = is_refused_ || piece.iov_len > SSIZE_MAX;
      has_null_ = has_null_ || (piece.iov_base == nullptr && piece.iov_len != 0);
      total += std::min(piece.iov_len, longest_call);
    }
    left_ = is_refused_ ? 0 : std::min(total, longest_call);
  }

  // The kernel fails the call before it moves a byte.
  bool is_refused() const { return is_refused_; }
  // It can only be skipped.
  bool has_null() const { return has_null_; }
  std::size_t left() const { return left_; }
  std::size_t done() const { return done_; }

  // Each of these moves past `size` bytes, which must be left.
  void skip(std::size_t size) {
    walk(size, [](std::byte* /*piece*/, std::size_t /*at*/, std::size_t /*count*/) {});
  }
  void fill(const std::byte* from, std::size_t size) {
    walk(size, [&](std::byte* piece, std::size_t at, std::size_t count) { std::memcpy(piece, from + at, count); });
  }
  void drain(std::byte* to, std::size_t size) {
    walk(size, [&](std::byte* piece, std::size_t at, std::size_t count) { std::memcpy(to + at, piece, count); });
  }

  // Describes as much of what is left as fits in `room`.
  std::span<iovec> describe(std::span<iovec> room) const {
    std::size_t used = 0;
    Cursor(*this).walk(left_, [&](std::byte* piece, std::size_t /*at*/, std::size_t count) {
      if (used < room.size()) room[used++] = {piece, count};
    });
    return room.first(used);
  }

  static constexpr std::size_t longest_call = INT_MAX & ~4095;  // the kernel's MAX_RW_COUNT

 private:
  template <class Visit>
  void walk(std::size_t size, Visit visit) {
    for (std::size_t at = 0; at < size;) {
      const std::size_t count = std::min(size - at, piece_->iov_len - offset_);
      if (count != 0)
        visit(reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(piece_->iov_base) + offset_), at, count);
      at += count;
      offset_ += count;
      if (offset_ < piece_->iov_len) continue;
      ++piece_;
      offset_ = 0;
    }
    left_ -= size;
    done_ += size;
  }

  const iovec* piece_;
  std::size_t offset_ = 0;
  std::size_t left_ = 0;
  std::size_t done_ = 0;
  bool is_refused_ = false;
  bool has_null_ = false;
};

}  // namespace weft::sockets

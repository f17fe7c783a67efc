// A position in the buffers of one call. It owns nothing, and a copy moves by itself.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstring>
#include <span>

namespace weft::sockets {

class Cursor {
 public:
  // With buffers that the kernel would refuse at a glance, nothing is left(), so that the call goes to the kernel.
  Cursor(const iovec* pieces, std::size_t count) : piece_(pieces) {
    if (pieces == nullptr || count > IOV_MAX) return;
    std::size_t total = 0;
    for (const iovec& piece : std::span(pieces, count)) {
      if ((piece.iov_base == nullptr && piece.iov_len != 0) || piece.iov_len > SSIZE_MAX - total) return;
      total += piece.iov_len;
    }
    left_ = std::min(total, longest_call);
  }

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
      if (count != 0) visit(static_cast<std::byte*>(piece_->iov_base) + offset_, at, count);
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
};

}  // namespace weft::sockets

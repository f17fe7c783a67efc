// The part of a stream that a channel must keep, in memory that it holds only while there is such a part.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/bytes.hpp"

namespace weft::datagram {

// Lends memory to the rings of one link.
class Store {
 public:
  static constexpr std::size_t floor = 64 << 10;    // any ring may have this much, which holds the largest packet
  static constexpr std::size_t budget = 128 << 20;  // for all rings, beyond which none grows past the floor

  struct Block {
    std::unique_ptr<std::byte[]> bytes;
    std::size_t size = 0;  // a power of two; room for a frame follows it
  };

  // At least `size` bytes, or an empty block if that would break the budget or there is no memory.
  Block take(std::size_t size);
  void give(Block block);

 private:
  std::vector<Block> spares_;  // by rising size
  std::size_t lent_ = 0;
};

// Addressed by offsets in the stream.
class Ring {
 public:
  explicit Ring(Store& store) : store_(store) {}
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() { release(); }

  // Makes room for the bytes from `begin` to `end`, if the store allows. What is there from `begin` on stays.
  bool cover(std::uint64_t begin, std::uint64_t end) { return end - begin <= block_.size || grow(begin, end); }
  void release();

  // Where a record of up to a frame's size can be written in one piece. wrap() then puts it in its place.
  std::byte* at(std::uint64_t offset) const { return block_.bytes.get() + index(offset); }
  void wrap(std::uint64_t offset, std::size_t size) {
    if (const std::size_t end = index(offset) + size; end > block_.size) [[unlikely]] {
      std::memcpy(block_.bytes.get(), block_.bytes.get() + block_.size, end - block_.size);
    }
  }

  // The second piece is empty unless the bytes run over the ring's end.
  std::array<Span, 2> pieces(std::uint64_t offset, std::size_t size) const;
  void write(std::uint64_t offset, ConstSpan bytes);

 private:
  std::size_t index(std::uint64_t offset) const { return (offset - origin_) & (block_.size - 1); }
  bool grow(std::uint64_t begin, std::uint64_t end);

  Store& store_;
  Store::Block block_;
  std::uint64_t origin_ = 0;  // an offset that lies at the block's start
};

}  // namespace weft::datagram

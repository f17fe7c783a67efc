// Buffers for unacknowledged or undelivered stream bytes. A Ring borrows a block from its link's BlockPool only while
// it holds data, so idle connections use none.
#pragma once

#include <array>
#include <boost/container/static_vector.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/bytes.hpp"

namespace weft::datagram {

// Lends memory to the rings of one link, within a budget, and caches a few returned blocks.
class BlockPool {
 public:
  static constexpr std::size_t guaranteed = 64 << 10;  // any ring may have this much; it holds the largest packet
  static constexpr std::size_t budget = 128 << 20;     // for all rings; beyond it, none grows past `guaranteed`

  struct Block {
    std::unique_ptr<std::byte[]> bytes;
    std::size_t size = 0;  // a power of two; the allocation has extra room for Ring::at()
  };

  // At least `size` bytes, or an empty block if that would break the budget or there is no memory.
  Block acquire(std::size_t size);
  void release(Block block);

 private:
  static constexpr std::size_t max_spares = 4;

  boost::container::static_vector<Block, max_spares + 1> spares_;  // by rising size
  std::size_t lent_ = 0;
};

// A growable ring buffer, addressed by stream offset.
class Ring {
 public:
  explicit Ring(BlockPool& pool) : pool_(pool) {}
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() { release(); }

  // Makes room for the bytes from `begin` to `end`, if the pool allows. Existing bytes from `begin` on are kept.
  bool cover(std::uint64_t begin, std::uint64_t end) { return end - begin <= block_.size || grow(begin, end); }
  void release();

  // A record of up to a frame's size can be written here contiguously, even past the ring's end. wrap() then moves the
  // overhang to the start.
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

  BlockPool& pool_;
  BlockPool::Block block_;
  std::uint64_t origin_ = 0;  // an offset that lies at the block's start
};

}  // namespace weft::datagram

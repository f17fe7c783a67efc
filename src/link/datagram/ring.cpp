// Implements BlockPool and Ring.
#include "link/datagram/ring.hpp"

#include <algorithm>
#include <bit>

#include "link/datagram/packet.hpp"
#include "link/link.hpp"

namespace weft::datagram {
namespace {

constexpr std::size_t smallest_block = 256;

}  // namespace

BlockPool::Block BlockPool::acquire(std::size_t size) {
  size = std::bit_ceil(std::max(size, smallest_block));
  const auto affordable = [&](std::size_t bytes) { return bytes <= guaranteed || lent_ + bytes <= budget; };
  if (!affordable(size)) return {};
  Block block;
  // Reuse the largest spare block, so that a stream that resumes need not grow its ring again.
  if (!spares_.empty() && spares_.back().size >= size && affordable(spares_.back().size)) {
    block = std::move(spares_.back());
    spares_.pop_back();
  } else {
    block.bytes.reset(new (std::nothrow) std::byte[size + std::min(size, sizeof(Record) + max_frame)]);
    if (block.bytes) block.size = size;
  }
  lent_ += block.size;
  return block;
}

void BlockPool::release(Block block) {
  lent_ -= block.size;
  const auto place = std::ranges::upper_bound(spares_, block.size, {}, &Block::size);
  spares_.insert(place, std::move(block));
  if (spares_.size() > max_spares) spares_.erase(spares_.begin());
}

void Ring::release() {
  if (block_.size != 0) pool_.release(std::exchange(block_, {}));
}

std::array<Span, 2> Ring::pieces(std::uint64_t offset, std::size_t size) const {
  const std::size_t first = std::min(size, block_.size - index(offset));
  return {Span(at(offset), first), Span(block_.bytes.get(), size - first)};
}

void Ring::write(std::uint64_t offset, ConstSpan bytes) {
  const auto [first, second] = pieces(offset, bytes.size());
  std::ranges::copy(bytes.first(first.size()), first.data());
  std::ranges::copy(bytes.last(second.size()), second.data());
}

bool Ring::grow(std::uint64_t begin, std::uint64_t end) {
  BlockPool::Block larger = pool_.acquire(end - begin);
  if (larger.size == 0) return false;
  if (block_.size != 0) {
    std::byte* to = larger.bytes.get();
    for (const Span piece : pieces(begin, block_.size)) to = std::ranges::copy(piece, to).out;
    release();
  }
  block_ = std::move(larger);
  origin_ = begin;
  return true;
}

}  // namespace weft::datagram

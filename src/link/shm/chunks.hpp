// A worker's chunks for bulk data. This owns their memory and knows which ring each is lent to; of a ring it only reads
// how far the reader has come.
//
// The sender fills one chunk while the receiver empties another, so both cores copy at once. They belong to the worker,
// not to a pair, so that their memory does not grow with the number of peers.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>

#include "base/mapping.hpp"
#include "link/link.hpp"
#include "link/record_ring.hpp"

namespace weft::shm {

using rings::RingWriter;

inline constexpr std::size_t chunk_size = 32 * 1024;
inline constexpr std::size_t chunk_count = 32;
// More would let one stopped peer starve the others.
inline constexpr std::size_t chunks_per_peer = 8;
static_assert(std::has_single_bit(chunk_count) && std::has_single_bit(chunks_per_peer));

// How many chunks take turns. The others are lent only when those are all out. On an EPYC, a chunk that is still in its
// last reader's cache is slower to fill, so all do. On an Ice Lake that costs little, and all would push a large
// message out of the L2.
inline std::uint32_t chunks_in_turn() {
#ifdef __x86_64__
  if (__builtin_cpu_is("intel")) return chunks_per_peer;
#endif
  return chunk_count;
}

struct ChunkRecord {
  StreamId stream;
  std::uint32_t chunk;
  std::uint32_t size;
};

// Every local peer maps all of them, read-only.
class Chunks {
 public:
  explicit Chunks(std::uint32_t in_turn = chunks_in_turn()) : in_turn_(in_turn) {}

  int fd() const { return memory_.fd.get(); }
  std::byte* data(std::uint32_t chunk) const { return memory_.mapping.data() + (chunk * chunk_size); }

  struct Choice {
    std::optional<std::uint32_t> chunk;  // a free one, unless the ring has its share or there is none
    std::size_t lent = 0;                // to this ring
  };

  // A chunk is free again once its ring's reader has passed the record that named it.
  Choice choose(const RingWriter& ring) {
    Choice choice;
    for (std::uint32_t step = 0; step < chunk_count; ++step) {
      const std::uint32_t chunk = step < in_turn_ ? (last_lent_ + 1 + step) & (in_turn_ - 1) : step;
      Loan& loan = loans_[chunk];
      if (loan.ring != nullptr && (loan.ring == &ring || !choice.chunk) && loan.ring->consumed(loan.until)) loan = {};
      if (loan.ring == &ring) ++choice.lent;
      if (loan.ring == nullptr && !choice.chunk) choice.chunk = chunk;
    }
    if (choice.lent >= chunks_per_peer) choice.chunk.reset();
    return choice;
  }

  // Call it just after committing the record.
  void lend(std::uint32_t chunk, const RingWriter& ring) {
    loans_[chunk] = {&ring, ring.position()};
    last_lent_ = chunk;
  }

  bool any_lent(const RingWriter& ring) const {
    return std::ranges::any_of(loans_,
                               [&](const Loan& loan) { return loan.ring == &ring && !ring.consumed(loan.until); });
  }

  // Moves the ring's loans to another, or ends them if that is null.
  void transfer_loans(const RingWriter& ring, const RingWriter* to) {
    for (Loan& loan : loans_) {
      if (loan.ring == &ring) loan.ring = to;
    }
  }

 private:
  struct Loan {
    const RingWriter* ring = nullptr;
    std::uint64_t until = 0;
  };

  SharedMemory memory_{"weft-chunks", chunk_count* chunk_size, false};
  std::array<Loan, chunk_count> loans_;
  std::uint32_t in_turn_;  // a power of two, up to chunk_count
  std::uint32_t last_lent_ = 0;
};

}  // namespace weft::shm

// Pools of registered buffers ("segments"), each the size of one send. A pool owns its memory and registrations.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/clock.hpp"
#include "base/list.hpp"
#include "base/mapping.hpp"
#include "link/link.hpp"
#include "link/rc/tuning.hpp"
#include "rdma/port.hpp"

namespace weft::rc {

// The largest frame with its prefix, in whole cache lines.
inline constexpr std::uint32_t segment_size = max_frame + 64;

struct Segment : Hook<> {
  ibv_sge piece(std::size_t size) const {
    return {reinterpret_cast<std::uintptr_t>(data), static_cast<std::uint32_t>(size), lkey};
  }

  std::byte* data;
  std::uint32_t lkey;
  std::uint32_t used;  // bytes written, or received
  std::uint32_t read;  // of those received, the bytes delivered
};

// Starts empty and grows in chunks, since every byte counts against the locked-memory limit. It owns all of its
// segments, including those in use.
class SegmentPool {
 public:
  SegmentPool(const rdma::Port& port, const rdma::QueueTuning& queues, const PoolTuning& tuning, const Log& log)
      : port_(port), queues_(queues), tuning_(tuning), log_(log) {}

  // Makes the first chunk, if there is none. Throws Error.
  void preallocate();
  // For a buffer that its taker cannot do without. Throws Error.
  Segment& demand();
  // Null if the pool is empty, and cannot grow and still leave locked memory for queues.
  Segment* take() {
    if (free_.empty() && !try_to_grow()) return nullptr;
    Segment& segment = free_.front();
    segment.unlink();
    segment.used = segment.read = 0;
    return &segment;
  }
  void give(Segment& segment) { free_.push_front(segment); }
  std::size_t size() const { return size_; }
  bool lacks_locked_memory() const { return next_attempt_ != Time(); }

 private:
  struct Chunk {
    Mapping memory;
    rdma::Owned<ibv_mr> region;
    std::vector<Segment> segments;
  };

  std::size_t chunk_for(std::size_t count) const;
  void grow(std::size_t count);
  bool try_to_grow();

  const rdma::Port& port_;
  const rdma::QueueTuning& queues_;
  const PoolTuning& tuning_;
  const Log& log_;
  List<Segment> free_;
  std::vector<Chunk> chunks_;
  std::size_t size_ = 0;
  std::size_t next_chunk_ = tuning_.first_chunk;
  Time next_attempt_;  // to grow, if the last has failed
};

}  // namespace weft::rc

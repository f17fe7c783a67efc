// Implements SegmentPool.
#include "link/rc/segments.hpp"

#include <algorithm>

#include "link/best_effort.hpp"

namespace weft::rc {
namespace {

// What a pool leaves for the queues of further peers, and for the program's buffers.
constexpr std::size_t locked_headroom = std::size_t{4} << 20;

}  // namespace

std::size_t SegmentPool::chunk_for(std::size_t count) const {
  return std::min({count, tuning_.chunk_bytes / segment_size, tuning_.limit - size_});
}

void SegmentPool::grow(std::size_t count) {
  count = chunk_for(count);
  Mapping memory = queues_.allocate(count * segment_size, log_);
  auto region = port_.register_memory({memory.data(), count * segment_size}, IBV_ACCESS_LOCAL_WRITE);
  Chunk& chunk = chunks_.emplace_back(Chunk{std::move(memory), std::move(region), std::vector<Segment>(count)});
  std::byte* next = chunk.memory.data();
  for (Segment& segment : chunk.segments) {
    segment.data = std::exchange(next, next + segment_size);
    segment.lkey = chunk.region->lkey;
    free_.push_back(segment);
  }
  size_ += count;
  next_chunk_ = count * tuning_.factor;
}

void SegmentPool::preallocate() {
  if (chunks_.empty()) grow(tuning_.first_chunk);
}

Segment& SegmentPool::demand() {
  if (free_.empty() && size_ == tuning_.limit)
    fail(Errc::out_of_resources, "WEFT_IB_RX_MAX_BUFS allows no more buffers");
  if (free_.empty()) grow(tuning_.first_chunk);
  return *take();
}

bool SegmentPool::try_to_grow() {
  if (size_ == tuning_.limit || Clock::now() < next_attempt_) return false;
  try {
    if (!port_.can_pin((chunk_for(next_chunk_) * segment_size) + locked_headroom)) {
      fail(Errc::out_of_resources, "the locked-memory limit (ulimit -l) is {}", rdma::locked_memory_limit());
    }
    grow(next_chunk_);
    next_attempt_ = {};
    return true;
  } catch (const std::exception& error) {
    if (!lacks_locked_memory()) best_effort([&] { log_.info("rc goes on with {} buffers: {}", size_, cause(error)); });
    next_chunk_ = tuning_.first_chunk;
    next_attempt_ = after(1s);
    return false;
  }
}

}  // namespace weft::rc

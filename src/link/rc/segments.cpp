// Implements SegmentPool.
#include "link/rc/segments.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "link/best_effort.hpp"

namespace weft::rc {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;

}  // namespace

Mapping SegmentPool::allocate(std::size_t size) const {
  for (const std::string& allocator : tuning_.allocators) {
    try {
      Mapping memory = allocator == "huge" ? Mapping(round_up(size, huge_page), MAP_HUGETLB) : Mapping(size);
      if (allocator != "thp" || madvise(memory.data(), memory.size(), MADV_HUGEPAGE) == 0) return memory;
    } catch (const Error& error) {
      log_.debug("rc gets no buffers from \"{}\": {}", allocator, cause(error));
    }
  }
  fail(Errc::out_of_resources, "no allocator of WEFT_IB_ALLOC could give {} bytes", size);
}

void SegmentPool::grow(std::size_t count) {
  count = std::min({count, tuning_.chunk_bytes / segment_size, tuning_.limit - size_});
  Mapping memory = allocate(count * segment_size);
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

bool SegmentPool::try_to_grow() {
  if (size_ == tuning_.limit || Clock::now() < next_attempt_) return false;
  try {
    grow(next_chunk_);
    return true;
  } catch (const std::exception& error) {
    best_effort([&] { log_.info("rc goes on with {} buffers: {}", size_, cause(error)); });
    next_chunk_ = tuning_.first_chunk;
    next_attempt_ = after(1s);
    return false;
  }
}

}  // namespace weft::rc

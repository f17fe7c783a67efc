// A frame, or a run of a stream's bytes, with its position in one direction of a bond. It owns a copy of the bytes.
#pragma once

#include <utility>

#include "base/byte_pool.hpp"
#include "link/link.hpp"

namespace weft {

// Counts what one end has written to a bond: a bulk byte as 1, and a frame as its span.
using Position = std::uint64_t;
// It includes about what keeping a frame costs, so that a limit on positions is one on memory.
constexpr Position span_of_frame(std::size_t size) { return size + 64; }

// Names one of a session's channels at both ends. The first has 0, and no id is used twice.
using RailId = std::uint32_t;

class Record {
 public:
  static constexpr std::size_t largest = BytePool::largest;

  Record() = default;
  // Empty, with room for `capacity` bytes. It is a frame unless it has a stream. Throws std::bad_alloc.
  Record(BytePool& pool, Position position, std::size_t capacity, std::optional<StreamId> stream = {})
      : bytes_(pool.allocate(capacity), {&pool, capacity}), position_(position), stream_(stream) {}
  Record(BytePool& pool, Position position, ConstSpan bytes, std::optional<StreamId> stream = {})
      : Record(pool, position, bytes.size(), stream) {
    append(bytes);
  }

  explicit operator bool() const { return bytes_ != nullptr; }
  Position position() const { return position_; }
  Position end() const { return position_ + (stream_ ? size_ : span_of_frame(size_)); }
  std::optional<StreamId> stream() const { return stream_; }
  ConstSpan bytes() const { return {bytes_.get(), size_}; }

  // What it has yet to fill. grow() takes the first `size` bytes of that in.
  Span room() const { return {bytes_.get() + size_, bytes_.get_deleter().capacity - size_}; }
  void grow(std::size_t size) { size_ += size; }
  void append(ConstSpan bytes) {
    copy_bytes(room().data(), bytes.data(), bytes.size());
    grow(bytes.size());
  }

 private:
  struct GiveBack {
    void operator()(std::byte* bytes) const { pool->deallocate(bytes, capacity); }
    BytePool* pool;
    std::size_t capacity;
  };

  std::unique_ptr<std::byte[], GiveBack> bytes_{nullptr, {}};
  std::size_t size_ = 0;
  Position position_ = 0;
  std::optional<StreamId> stream_;
};

}  // namespace weft

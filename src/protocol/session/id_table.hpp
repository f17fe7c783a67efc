// The ids by which a peer's answers refer to this end's operations, and the window of unanswered accesses. It touches
// nothing of an operation but its `id`. Every call needs the worker's guard.
#pragma once

#include <cstdint>
#include <vector>

#include "protocol/operation.hpp"

namespace weft {

class IdTable {
 public:
  bool has_free() const { return in_use_ < max_ids; }
  std::size_t free_count() const { return max_ids - in_use_; }
  bool has_room_for_access(std::uint32_t weight) const { return load_ + weight <= access_window && has_free(); }

  // `weight` is its share of the access window; 0 for a message.
  std::uint32_t take(Operation& operation, std::uint32_t weight) {
    if (in_use_ == entries_.size()) {
      entries_.emplace_back();
      operation.id = in_use_;
    } else {
      operation.id = std::exchange(first_free_, entries_[first_free_].next_free);
    }
    entries_[operation.id] = {&operation, 0, static_cast<std::uint16_t>(weight), true};
    ++in_use_;
    load_ += weight;
    return operation.id;
  }
  // For a stream that is written whole before any other id is taken, and that wants no answer.
  std::uint32_t unused() const { return in_use_ == entries_.size() ? in_use_ : first_free_; }
  // A cancelled operation leaves its id in use until the peer has answered, so that no other can be taken for it.
  void orphan(std::uint32_t id) { entries_[id].operation = nullptr; }
  void free(std::uint32_t id) noexcept {
    load_ -= std::exchange(entries_[id], {.next_free = std::exchange(first_free_, id)}).weight;
    --in_use_;
  }

  // These two take any number that a peer may send.
  bool in_use(std::uint32_t id) const { return id < entries_.size() && entries_[id].used; }
  Operation* operation(std::uint32_t id) const { return id < entries_.size() ? entries_[id].operation : nullptr; }

 private:
  struct Entry {
    Operation* operation = nullptr;
    std::uint32_t next_free = 0;
    std::uint16_t weight = 0;
    bool used = false;
  };

  std::vector<Entry> entries_;
  std::uint32_t in_use_ = 0;
  std::uint32_t first_free_ = 0;  // the latest to be freed, if any entry is free
  std::uint32_t load_ = 0;
};

}  // namespace weft

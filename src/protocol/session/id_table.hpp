// The ids by which a peer's answers refer to this end's operations, and the window of unanswered accesses. It touches
// nothing of an operation but its `id`. Every call needs the worker's guard.
#pragma once

#include <cstdint>
#include <vector>

#include "protocol/operation.hpp"

namespace weft {

class IdTable {
 public:
  bool has_free() const { return !free_.empty() || entries_.size() < max_ids; }
  std::size_t free_count() const { return free_.size() + max_ids - entries_.size(); }
  bool has_room_for_access(std::uint32_t weight) const { return load_ + weight <= access_window && has_free(); }

  // `weight` is its share of the access window; 0 for a message.
  std::uint32_t take(Operation& operation, std::uint32_t weight) {
    if (free_.empty()) {
      entries_.emplace_back();
      operation.id = static_cast<std::uint32_t>(entries_.size() - 1);
    } else {
      operation.id = free_.back();
      free_.pop_back();
    }
    entries_[operation.id] = {&operation, weight, true};
    load_ += weight;
    return operation.id;
  }
  // A cancelled operation leaves its id in use until the peer has answered, so that no other can be taken for it.
  void orphan(std::uint32_t id) { entries_[id].operation = nullptr; }
  void free(std::uint32_t id) {
    load_ -= std::exchange(entries_[id], {}).weight;
    free_.push_back(id);
  }

  // These two take any number that a peer may send.
  bool in_use(std::uint32_t id) const { return id < entries_.size() && entries_[id].used; }
  Operation* operation(std::uint32_t id) const { return id < entries_.size() ? entries_[id].operation : nullptr; }

 private:
  struct Entry {
    Operation* operation = nullptr;
    std::uint32_t weight = 0;
    bool used = false;
  };

  std::vector<Entry> entries_;
  std::vector<std::uint32_t> free_;
  std::uint32_t load_ = 0;
};

}  // namespace weft

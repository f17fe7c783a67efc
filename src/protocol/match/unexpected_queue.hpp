// The messages that wait for a receive, oldest first. It touches only their links. Every call needs the worker's guard.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "protocol/match/index.hpp"

namespace weft {

class UnexpectedQueue {
 public:
  // Ages from 1 up to this are those of messages that have been put back. They may be equal, and no index holds them.
  static constexpr std::uint64_t first_age = std::uint64_t{1} << 62;
  static bool was_put_back(const Arrival& message) { return message.age != 0 && message.age <= first_age; }

  bool empty() const { return messages_.empty(); }
  void add(Arrival& message) {
    message.age = ++last_age_;
    message.unexpected = true;
    messages_.push_back(message);
  }
  // For one that has its age already.
  void put_back(Arrival& message);
  void remove(Arrival& message) {
    if (message.age <= indexed_until_) [[unlikely]] {
      unindex(message);
    }
    drained_ = true;
    message.unexpected = false;
    message.unlink();
  }
  // Whether any has been removed since this was last asked.
  bool is_being_drained() { return std::exchange(drained_, false); }
  // Oldest first. Only remove() may take one out.
  List<Arrival>& messages() { return messages_; }

  // The oldest message that `pattern` accepts. It stays in the queue.
  Arrival* find(const Pattern& pattern) {
    if (messages_.empty()) return nullptr;
    Arrival& oldest = messages_.front();
    return pattern.accepts(oldest.tag, oldest.peer.id) ? &oldest : search(pattern);
  }

 private:
  // Covers the messages from the oldest up to `last`.
  struct ShapeIndex {
    Shape shape;
    Arrival* last = nullptr;  // null while it is unused
    std::uint64_t used = 0;
    Index<Arrival> index;
  };

  Arrival* search(const Pattern& pattern);
  void unindex(Arrival& message);
  std::size_t index_for(Shape shape);

  List<Arrival> messages_;
  Arrival* latest_put_back_ = nullptr;  // while it is in the queue
  std::uint64_t last_age_ = first_age;
  std::uint64_t indexed_until_ = first_age;  // no index holds a younger message
  std::uint64_t searches_ = 0;
  bool drained_ = false;
  std::array<ShapeIndex, Arrival::index_count> indices_;
};

}  // namespace weft

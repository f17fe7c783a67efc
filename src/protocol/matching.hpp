// The queues of posted receives and of unexpected messages.
//
// Both look at their oldest few entries first, which is all that most programs need. A search that goes deeper puts
// each entry that it passes into a hash index, so no entry is passed twice and cost does not grow with depth.
#pragma once

#include <array>
#include <boost/unordered/unordered_flat_set.hpp>
#include <cstdint>
#include <functional>
#include <vector>

#include "protocol/operation.hpp"

namespace weft {

// What a receive asks for. A source of 0 is any peer.
struct Pattern {
  std::uint64_t tag = 0;
  std::uint64_t ignore = 0;
  std::uint64_t source = 0;

  bool accepts(std::uint64_t its_tag, std::uint64_t its_source) const {
    return ((tag ^ its_tag) & ~ignore) == 0 && (source == 0 || source == its_source);
  }
  bool operator==(const Pattern&) const = default;
};

inline Pattern pattern_of(const Operation& receive) { return {receive.tag, receive.match.ignore, receive.peer.id}; }

// Which parts of a message a pattern looks at. Patterns of one shape that accept the same message have one key.
struct Shape {
  std::uint64_t ignore = 0;
  bool directed = false;

  static Shape of(const Pattern& pattern) { return {pattern.ignore, pattern.source != 0}; }
  Pattern key(std::uint64_t tag, std::uint64_t source) const { return {tag & ~ignore, ignore, directed ? source : 0}; }
  bool operator==(const Shape&) const = default;
};

inline Pattern key_of(const Pattern& pattern) { return Shape::of(pattern).key(pattern.tag, pattern.source); }

// The oldest record of one key; the others follow it in its ring. Any of them stands for the key, so an index holds no
// keys, and one of 100,000 still fits the second-level cache.
template <class T>
struct Head {
  mutable T* record;
};

// Both the hash and the equality of an index.
struct Keys {
  using is_transparent = void;

  Pattern of(const Pattern& key) const { return key; }
  Pattern of(Head<Arrival> head) const { return shape.key(head.record->tag, head.record->peer.id); }
  Pattern of(Head<Operation> head) const { return key_of(pattern_of(*head.record)); }

  std::size_t operator()(const auto& entry) const {
    const Pattern key = of(entry);  // the set mixes the result further
    return key.tag + (key.ignore * 0x9e3779b97f4a7c15) + (key.source * 0xc2b2ae3d27d4eb4f);
  }
  bool operator()(const auto& left, const auto& right) const { return of(left) == of(right); }

  Shape shape;  // of an index of messages; receives have their own
};

template <class T>
using Index = boost::unordered_flat_set<Head<T>, Keys, Keys>;

class PostedQueue {
 public:
  bool empty() const { return unindexed_.empty() && shapes_.empty(); }
  void add(Operation& receive) { unindexed_.push_back(receive); }
  void remove(Operation& receive) {
    if (receive.indexed) [[unlikely]] {
      unindex(receive);
    }
    receive.unlink();
  }

  // The oldest receive, or null; also null while there is an index to ask.
  Operation* oldest() { return shapes_.empty() && !unindexed_.empty() ? &unindexed_.front() : nullptr; }
  void remove_oldest() { unindexed_.pop_front(); }

  // The oldest receive that accepts such a message, or null. It leaves the queue, unless it takes many.
  Operation* match(std::uint64_t tag, std::uint64_t source) {
    if (shapes_.empty()) [[likely]] {
      if (unindexed_.empty()) return nullptr;
      if (pattern_of(unindexed_.front()).accepts(tag, source)) return &matched(unindexed_.front());
    }
    return search(tag, source);
  }

  // Oldest first. `visit` may remove the receive that it is given.
  void for_each(const std::function<void(Operation&)>& visit);

 private:
  struct ShapeInUse {
    Shape shape;
    std::size_t receives;
  };

  static Operation& matched(Operation& receive) {
    if (receive.kind != Operation::Kind::receive_many) receive.unlink();
    return receive;
  }
  Operation* search(std::uint64_t tag, std::uint64_t source);
  Operation* search_unindexed(std::uint64_t tag, std::uint64_t source);
  void index(Operation& receive);
  void unindex(Operation& receive);
  void unindex(Operation& receive, Index<Operation>::iterator entry, ShapeInUse& shape);

  List<Operation> unindexed_;  // each is younger than all that are indexed
  std::vector<ShapeInUse> shapes_;
  List<Operation> indexed_;
  Index<Operation> index_;
  std::uint64_t next_order_ = 0;
};

class UnexpectedQueue {
 public:
  bool empty() const { return messages_.empty(); }
  void add(Arrival& message) {
    message.order = ++last_order_;
    message.unexpected = true;
    messages_.push_back(message);
  }
  void remove(Arrival& message);

  // The oldest message that `pattern` accepts. It stays in the queue.
  Arrival* find(const Pattern& pattern) { return messages_.empty() ? nullptr : search(pattern); }

 private:
  // Covers the messages from the oldest up to `last`.
  struct ShapeIndex {
    Shape shape;
    Arrival* last = nullptr;  // null while it is unused
    std::uint64_t used = 0;
    Index<Arrival> index;
  };

  Arrival* search(const Pattern& pattern);
  std::size_t index_for(Shape shape);

  List<Arrival> messages_;
  std::uint64_t last_order_ = 0;
  std::uint64_t searches_ = 0;
  std::array<ShapeIndex, Arrival::index_count> indices_;
};

}  // namespace weft

// What a receive asks for, and the hash index that both matching queues use when a search goes deep.
//
// Each queue looks at its oldest few entries first, which is all that most programs need. A search that goes deeper
// puts each entry that it passes into an index, so no entry is passed twice and cost does not grow with depth.
#pragma once

#include <boost/unordered/unordered_flat_set.hpp>
#include <cstdint>

#include "protocol/arrival.hpp"

namespace weft {

// Comparing this many entries costs about as much as indexing one.
inline constexpr std::size_t short_scan = 8;

// A source of 0 is any peer.
struct Pattern {
  std::uint64_t tag = 0;
  std::uint64_t ignore = 0;
  std::uint64_t source = 0;

  bool accepts(std::uint64_t its_tag, std::uint64_t its_source) const {
    if (((tag ^ its_tag) & ~ignore) != 0) return false;
    if (source == 0) [[likely]] {  // a hint, or g++ computes both tests
      return true;
    }
    return source == its_source;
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

template <class T, class Links>
[[gnu::always_inline]] inline void add_to_index(Index<T>& index, T& record, Links chain) {
  append_to_ring(*index.insert(Head<T>{&record}).first->record, record, chain);
}

// `entry` is that of the record's key.
template <class T, class Links>
[[gnu::always_inline]] inline void remove_from_index(Index<T>& index, typename Index<T>::iterator entry, T& record,
                                                     Links chain) {
  if (!remove_from_ring(entry->record, record, chain)) index.erase(entry);
}

}  // namespace weft

// The receives that wait for a message, oldest first. It touches only their links, and their source when that changes.
// Every call needs the worker's guard.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <vector>

#include "protocol/match/index.hpp"

namespace weft {

class PostedQueue {
 public:
  bool empty() const { return unindexed_.empty() && shapes_.empty(); }
  void add(Operation& receive) { unindexed_.push_back(receive); }
  // It does nothing for a receive that is in no queue.
  void remove(Operation& receive) {
    if (receive.indexed) [[unlikely]] {
      unindex(receive);
    }
    unlink(receive);
  }

  // The oldest receive, or null; also null while there is an index to ask.
  Operation* oldest() { return shapes_.empty() && !unindexed_.empty() ? &unindexed_.front() : nullptr; }
  // For one that is not `source_indexed`.
  void remove_oldest() { unindexed_.pop_front(); }

  // The oldest receive that accepts such a message, or null. It leaves the queue, unless it takes many.
  Operation* match(std::uint64_t tag, std::uint64_t source) {
    if (shapes_.empty()) [[likely]] {
      if (unindexed_.empty()) return nullptr;
      if (pattern_of(unindexed_.front()).accepts(tag, source)) return &matched(unindexed_.front());
      return &unindexed_.front() == &unindexed_.back() ? nullptr : search_unindexed(tag, source);
    }
    return search(tag, source);
  }

  // The oldest of all, or null.
  Operation* first();
  // The oldest that names this source, or null. Receives are indexed by source only when this is asked, and each one
  // once, so posting pays nothing for it and the cost does not grow with the receives for other peers.
  Operation* first_from(std::uint64_t source) noexcept;
  // Makes the receives for one source wait for another, in the places that they have. Appends them to `moved`.
  void redirect(std::uint64_t source, PeerRef to, std::vector<Operation*>& moved);
  std::size_t size() const { return indexed_.size() + unindexed_.size(); }  // it counts them

 private:
  struct ShapeInUse {
    Shape shape;
    std::size_t receives;
  };

  void unlink(Operation& receive) {
    if (receive.source_indexed) [[unlikely]] {
      unfile(receive);
    }
    receive.unlink();
  }
  Operation& matched(Operation& receive) {
    if (receive.kind != Operation::Kind::receive_many) unlink(receive);
    return receive;
  }
  Operation* search(std::uint64_t tag, std::uint64_t source);
  Operation* search_unindexed(std::uint64_t tag, std::uint64_t source);
  bool index(Operation& receive);  // false for lack of memory
  void unindex(Operation& receive);
  void unindex(Operation& receive, Index<Operation>::iterator entry, ShapeInUse& shape);
  void file_new(List<Operation>& list);
  void unfile(Operation& receive);

  List<Operation> unindexed_;  // each is younger than all that are indexed
  std::vector<ShapeInUse> shapes_;
  List<Operation> indexed_;
  Index<Operation> index_;
  std::uint64_t next_age_ = 0;
  // The oldest receive for each source. Those that are not yet indexed are younger than all that are.
  boost::unordered_flat_map<std::uint64_t, Operation*> by_source_;
};

}  // namespace weft

// Implements PostedQueue.
#include "protocol/match/posted_queue.hpp"

#include <algorithm>

namespace weft {
namespace {

constexpr auto key_chain = [](Operation& receive) -> Chain<Operation>& { return receive.match.chains[0]; };
constexpr auto source_chain = [](Operation& receive) -> Chain<Operation>& { return receive.match.chains[1]; };

}  // namespace

[[gnu::always_inline]] inline void PostedQueue::unindex(Operation& receive, Index<Operation>::iterator entry,
                                                        ShapeInUse& shape) {
  remove_from_index(index_, entry, receive, key_chain);
  receive.indexed = false;
  if (--shape.receives != 0) return;
  shape = shapes_.back();
  shapes_.pop_back();
}

void PostedQueue::unindex(Operation& receive) {
  const Pattern pattern = pattern_of(receive);
  unindex(receive, index_.find(key_of(pattern)), *std::ranges::find(shapes_, Shape::of(pattern), &ShapeInUse::shape));
}

Operation* PostedQueue::search(std::uint64_t tag, std::uint64_t source) {
  auto best = index_.end();
  ShapeInUse* its_shape = nullptr;
  for (ShapeInUse& each : shapes_) {
    const auto found = index_.find(each.shape.key(tag, source));
    if (found == index_.end()) continue;
    if (its_shape != nullptr && best->record->match.age < found->record->match.age) continue;
    best = found;
    its_shape = &each;
  }
  if (its_shape == nullptr) return search_unindexed(tag, source);
  Operation& receive = *best->record;
  if (receive.kind != Operation::Kind::receive_many) unindex(receive, best, *its_shape);
  return &matched(receive);
}

[[gnu::noinline]] Operation* PostedQueue::search_unindexed(std::uint64_t tag, std::uint64_t source) {
  auto next = unindexed_.begin();
  for (std::size_t passed = 0; next != unindexed_.end() && passed < short_scan; ++passed, ++next) {
    if (pattern_of(*next).accepts(tag, source)) return &matched(*next);
  }
  if (next == unindexed_.end()) return nullptr;
  while (!unindexed_.empty()) {
    Operation& receive = unindexed_.front();
    if (pattern_of(receive).accepts(tag, source)) return &matched(receive);
    if (!index(receive)) break;
  }
  // Without memory for the index, the rest is scanned.
  next = std::ranges::find_if(unindexed_, [&](const Operation& each) { return pattern_of(each).accepts(tag, source); });
  return next != unindexed_.end() ? &matched(*next) : nullptr;
}

bool PostedQueue::index(Operation& receive) {
  const Shape shape = Shape::of(pattern_of(receive));
  auto known = std::ranges::find(shapes_, shape, &ShapeInUse::shape);
  try {
    if (known == shapes_.end()) known = shapes_.insert(known, {shape, 0});
    add_to_index(index_, receive, key_chain);
  } catch (const std::bad_alloc&) {
    if (!shapes_.empty() && shapes_.back().receives == 0) shapes_.pop_back();
    return false;
  }
  ++known->receives;
  receive.indexed = true;
  receive.match.age = next_age_++;
  receive.unlink();
  indexed_.push_back(receive);
  return true;
}

Operation* PostedQueue::first() {
  if (!indexed_.empty()) return &indexed_.front();
  return unindexed_.empty() ? nullptr : &unindexed_.front();
}

Operation* PostedQueue::first_from(std::uint64_t source) noexcept try {
  file_new(indexed_);
  file_new(unindexed_);
  const auto found = by_source_.find(source);
  return found != by_source_.end() ? found->second : nullptr;
} catch (const std::bad_alloc&) {
  for (List<Operation>* const list : {&indexed_, &unindexed_}) {
    const auto found = std::ranges::find(*list, source, [](const Operation& each) { return each.peer.id; });
    if (found != list->end()) return &*found;
  }
  return nullptr;
}

void PostedQueue::file_new(List<Operation>& list) {
  auto next = list.end();
  while (next != list.begin() && !std::prev(next)->source_indexed) --next;
  for (; next != list.end(); ++next) {
    Operation& receive = *next;
    if (receive.peer.id != 0) {
      append_to_ring(*by_source_.try_emplace(receive.peer.id, &receive).first->second, receive, source_chain);
    }
    receive.source_indexed = true;
  }
}

void PostedQueue::unfile(Operation& receive) {
  receive.source_indexed = false;
  if (receive.peer.id == 0) return;
  const auto entry = by_source_.find(receive.peer.id);
  if (!remove_from_ring(entry->second, receive, source_chain)) by_source_.erase(entry);
}

// The source is part of both indexes. This is rare, so they are simply dropped, and built again when they are needed.
void PostedQueue::redirect(std::uint64_t source, PeerRef to, std::vector<Operation*>& moved) {
  if (first_from(source) == nullptr) return;
  unindexed_.splice(unindexed_.begin(), indexed_);
  index_.clear();
  shapes_.clear();
  by_source_.clear();
  for (Operation& receive : unindexed_) receive.indexed = receive.source_indexed = false;
  for (Operation& receive : unindexed_) {
    if (receive.peer.id != source) continue;
    receive.peer = to;
    moved.push_back(&receive);
  }
}

}  // namespace weft

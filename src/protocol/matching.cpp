#include "protocol/matching.hpp"

#include <algorithm>

namespace weft {
namespace {

// Comparing this many entries costs about as much as indexing one.
constexpr std::size_t short_scan = 8;

Chain<Operation>& chain(Operation& receive, std::size_t slot) { return receive.match.chains[slot]; }
Chain<Arrival>& chain(Arrival& message, std::size_t slot) { return message.chains[slot]; }

template <class T>
[[gnu::always_inline]] inline void insert(Index<T>& index, T& record, std::size_t slot) {
  const auto [entry, first] = index.insert(Head<T>{&record});
  T& head = *entry->record;
  T& tail = first ? record : *chain(head, slot).previous;
  chain(record, slot) = {&tail, &head};
  chain(tail, slot).next = &record;
  chain(head, slot).previous = &record;
}

// `entry` is that of the record's key.
template <class T>
[[gnu::always_inline]] inline void erase(Index<T>& index, typename Index<T>::iterator entry, T& record,
                                         std::size_t slot) {
  const auto [previous, next] = chain(record, slot);
  if (next == &record) {
    index.erase(entry);
    return;
  }
  chain(*previous, slot).next = next;
  chain(*next, slot).previous = previous;
  if (entry->record == &record) entry->record = next;
}

}  // namespace

[[gnu::always_inline]] inline void PostedQueue::unindex(Operation& receive, Index<Operation>::iterator entry,
                                                        ShapeInUse& shape) {
  erase(index_, entry, receive, 0);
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
    if (found == index_.end() || (its_shape != nullptr && best->record->order < found->record->order)) continue;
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
    index(receive);
  }
  return nullptr;
}

void PostedQueue::index(Operation& receive) {
  const Pattern pattern = pattern_of(receive);
  const auto known = std::ranges::find(shapes_, Shape::of(pattern), &ShapeInUse::shape);
  if (known == shapes_.end()) {
    shapes_.push_back({Shape::of(pattern), 1});
  } else {
    ++known->receives;
  }
  insert(index_, receive, 0);
  receive.indexed = true;
  receive.order = next_order_++;
  receive.unlink();
  indexed_.push_back(receive);
}

void PostedQueue::for_each(const std::function<void(Operation&)>& visit) {
  for (List<Operation>* const list : {&indexed_, &unindexed_}) {
    for (auto next = list->begin(); next != list->end();) visit(*next++);
  }
}

void UnexpectedQueue::remove(Arrival& message) {
  for (std::size_t slot = 0; slot < indices_.size(); ++slot) {
    ShapeIndex& each = indices_[slot];
    if (each.last == nullptr || each.last->order < message.order) continue;
    erase(each.index, each.index.find(Head<Arrival>{&message}), message, slot);
    if (each.last != &message) continue;
    each.last = &messages_.front() == &message ? nullptr : &*std::prev(messages_.iterator_to(message));
  }
  message.unexpected = false;
  message.unlink();
}

Arrival* UnexpectedQueue::search(const Pattern& pattern) {
  auto next = messages_.begin();
  for (std::size_t passed = 0; next != messages_.end() && passed < short_scan; ++passed, ++next) {
    if (pattern.accepts(next->tag, next->peer.id)) return &*next;
  }
  if (next == messages_.end()) return nullptr;

  const std::size_t slot = index_for(Shape::of(pattern));
  ShapeIndex& chosen = indices_[slot];
  if (const auto found = chosen.index.find(key_of(pattern)); found != chosen.index.end()) return found->record;
  next = chosen.last == nullptr ? messages_.begin() : std::next(messages_.iterator_to(*chosen.last));
  for (; next != messages_.end(); ++next) {
    if (pattern.accepts(next->tag, next->peer.id)) return &*next;
    insert(chosen.index, *next, slot);
    chosen.last = &*next;
  }
  return nullptr;
}

// With more shapes in use than indices, the least recently used starts again, and a search costs a scan.
std::size_t UnexpectedQueue::index_for(Shape shape) {
  auto chosen = std::ranges::find(indices_, shape, &ShapeIndex::shape);
  if (chosen == indices_.end()) {
    chosen = std::ranges::min_element(indices_, {}, &ShapeIndex::used);
    *chosen = {.shape = shape, .index = Index<Arrival>(0, Keys{shape}, Keys{shape})};
  }
  chosen->used = ++searches_;
  return static_cast<std::size_t>(chosen - indices_.begin());
}

}  // namespace weft

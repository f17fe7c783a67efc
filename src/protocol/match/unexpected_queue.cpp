// Implements UnexpectedQueue.
#include "protocol/match/unexpected_queue.hpp"

#include <algorithm>

namespace weft {
namespace {

auto chain_in(std::size_t slot) {
  return [slot](Arrival& message) -> Chain<Arrival>& { return message.chains[slot]; };
}

}  // namespace

// They mostly come in the order of their ages, so the search starts at the latest.
void UnexpectedQueue::put_back(Arrival& message) {
  const bool follows = latest_put_back_ != nullptr && latest_put_back_->age <= message.age;
  const auto start = follows ? messages_.iterator_to(*latest_put_back_) : messages_.begin();
  const auto younger = [&](const Arrival& each) { return each.age > message.age; };
  messages_.insert(std::find_if(start, messages_.end(), younger), message);
  message.unexpected = true;
  latest_put_back_ = &message;
}

void UnexpectedQueue::unindex(Arrival& message) {
  if (was_put_back(message)) {
    if (latest_put_back_ == &message) latest_put_back_ = nullptr;
    return;
  }
  for (std::size_t slot = 0; slot < indices_.size(); ++slot) {
    ShapeIndex& each = indices_[slot];
    if (each.last == nullptr || each.last->age < message.age) continue;
    remove_from_index(each.index, each.index.find(Head<Arrival>{&message}), message, chain_in(slot));
    if (each.last != &message) continue;
    each.last = &messages_.front() == &message ? nullptr : &*std::prev(messages_.iterator_to(message));
    if (each.last != nullptr && was_put_back(*each.last)) each.last = nullptr;
  }
}

Arrival* UnexpectedQueue::search(const Pattern& pattern) {
  auto next = messages_.begin();
  for (; next != messages_.end() && was_put_back(*next); ++next) {
    if (pattern.accepts(next->tag, next->peer.id)) return &*next;
  }
  const auto indexable = next;
  for (std::size_t passed = 0; next != messages_.end() && passed < short_scan; ++passed, ++next) {
    if (pattern.accepts(next->tag, next->peer.id)) return &*next;
  }
  if (next == messages_.end()) return nullptr;

  const std::size_t slot = index_for(Shape::of(pattern));
  ShapeIndex& chosen = indices_[slot];
  if (const auto found = chosen.index.find(key_of(pattern)); found != chosen.index.end()) return found->record;
  next = chosen.last == nullptr ? indexable : std::next(messages_.iterator_to(*chosen.last));
  for (; next != messages_.end(); ++next) {
    if (pattern.accepts(next->tag, next->peer.id)) return &*next;
    try {
      add_to_index(chosen.index, *next, chain_in(slot));
    } catch (const std::bad_alloc&) {
      break;
    }
    chosen.last = &*next;
    indexed_until_ = std::max(indexed_until_, next->age);
  }
  // Without memory for the index, the rest is scanned.
  next =
      std::find_if(next, messages_.end(), [&](const Arrival& each) { return pattern.accepts(each.tag, each.peer.id); });
  return next != messages_.end() ? &*next : nullptr;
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

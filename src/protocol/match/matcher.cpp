// Implements Matcher.
#include "protocol/match/matcher.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/mapping.hpp"

namespace weft {

Operation& Matcher::carve(Operation& whole, std::size_t size) {
  Operation& portion = operations_.make(Operation::Kind::portion);
  portion.held = false;
  portion.space = whole.space;
  portion.whole = &whole;
  portion.callback = whole.callback;
  portion.context = whole.context;
  portion.match.matcher = this;
  portion.match.start = whole.cursor.run().data();
  portion.match.capacity = std::min(size, whole.cursor.left());
  portion.cursor = Cursor(portion.match.start, portion.match.capacity);
  whole.cursor.advance(portion.match.capacity);
  ++whole.parts;
  if (whole.cursor.left() < whole.match.min_free) {
    unpost(whole);
    whole.stage = Operation::Stage::waiting;
  }
  return portion;
}

Operation& Matcher::allocate(Operation& receive, std::size_t size) {
  size = std::min(size, receive.match.capacity);
  void* const memory = size != 0 ? std::malloc(size) : nullptr;
  if (size != 0 && memory == nullptr) return receive;
  prefer_huge_pages({static_cast<std::byte*>(memory), size});
  *receive.match.allocation = memory;
  receive.cursor = Cursor(memory, size);
  receive.kind = Operation::Kind::receive;
  return receive;
}

void Matcher::cancel(Operation& receive, Errc reason) {
  unpost(receive);
  if (receive.kind != Operation::Kind::receive_many) return operations_.finish(receive, reason);
  // The cancellation counts as one more part, which has failed.
  receive.stage = Operation::Stage::waiting;
  ++receive.parts;
  operations_.finish_part(receive, reason);
}

void Matcher::cancel_from(std::uint64_t source, Errc reason) {
  for (PostedQueue* const queue : all_posted()) {
    while (Operation* const receive = queue->first_from(source)) cancel(*receive, reason);
  }
}

void Matcher::cancel_all(Errc reason) {
  for (PostedQueue* const queue : all_posted()) {
    while (Operation* const receive = queue->first()) cancel(*receive, reason);
  }
}

bool Matcher::waits_for(std::uint64_t source) {
  return std::ranges::any_of(all_posted(), [source](PostedQueue* queue) { return queue->first_from(source); });
}

std::vector<Operation*> Matcher::redirect(std::uint64_t source, PeerRef to) {
  std::vector<Operation*> moved;
  if (!waits_for(source)) return moved;
  moved.reserve(count_posted());
  for (PostedQueue* const queue : all_posted()) queue->redirect(source, to, moved);
  return moved;
}

std::size_t Matcher::count_posted() {
  std::size_t count = 0;
  for (const PostedQueue* const queue : all_posted()) count += queue->size();
  return count;
}

void Matcher::finish_watches(const Arrival& message) {
  while (Operation* const watch = queues(message.space).watches.match(message.tag, message.peer.id)) {
    describe(*watch, message);
    operations_.finish(*watch, no_error);
  }
}

}  // namespace weft

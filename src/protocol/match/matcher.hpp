// Pairs receives with messages. It owns the queues of one endpoint, or of several that share it. It finishes receives
// that never get a message, but moves no payload: that is the inbox's job. Every call needs the worker's guard.
#pragma once

#include <array>
#include <vector>

#include "protocol/match/posted_queue.hpp"
#include "protocol/match/unexpected_queue.hpp"
#include "protocol/operations.hpp"

namespace weft {

// A `space` is tagged or untagged here.
class Matcher {
 public:
  explicit Matcher(Operations& operations) : operations_(operations) {}

  // Counts the open endpoints that share it. remove_user() returns whether that was the last.
  void add_user() { ++users_; }
  bool remove_user() { return --users_ == 0; }

  PostedQueue& posted(Space space) { return queues(space).posted; }
  UnexpectedQueue& unexpected(Space space) { return queues(space).unexpected; }

  // ---- Receives and watches

  void post(Operation& receive) {
    receive.stage = Operation::Stage::posted;
    queue_of(receive).add(receive);
  }
  // Takes it out of its queue, if it is in one.
  void unpost(Operation& receive) { queue_of(receive).remove(receive); }
  // Cuts the place for one message out of a receive_many, which leaves its queue once it runs low.
  Operation& carve(Operation& whole, std::size_t size);
  // Gives a receive_allocating its buffer. Without memory it gets none, and so ends truncated.
  static Operation& allocate(Operation& receive, std::size_t size);
  // Ends a posted receive. A receive_many finishes once its portions have.
  void cancel(Operation& receive, Errc reason);
  // These two cancel what is posted.
  void cancel_from(std::uint64_t source, Errc reason);
  void cancel_all(Errc reason);
  bool waits_for(std::uint64_t source);
  std::size_t count_posted();
  // As PostedQueue::redirect(). Returns the receives, oldest first. If it throws, nothing has changed.
  std::vector<Operation*> redirect(std::uint64_t source, PeerRef to);

  // The receives whose payload is on its way.
  List<Operation>& landing() { return landing_; }

  // ---- Messages

  // The receive for a message that has just come, taken out of its queue; or null.
  Operation* match(Space space, std::uint64_t tag, std::uint64_t source, std::size_t size) {
    Operation* const receive = posted(space).match(tag, source);
    if (receive != nullptr && receive->kind != Operation::Kind::receive) [[unlikely]] {
      return receive->kind == Operation::Kind::receive_many ? &carve(*receive, size) : &allocate(*receive, size);
    }
    return receive;
  }
  // Keeps a message that found no receive, and finishes the watches for it.
  void keep(Arrival& message) {
    Queues& its = queues(message.space);
    its.unexpected.add(message);
    operations_.count_events();
    if (!its.watches.empty()) finish_watches(message);
  }
  // The same for one that a receive has given back.
  void keep_again(Arrival& message) {
    unexpected(message.space).put_back(message);
    operations_.count_events();
    finish_watches(message);
  }

 private:
  struct Queues {
    PostedQueue posted;
    UnexpectedQueue unexpected;
    PostedQueue watches;
  };

  void finish_watches(const Arrival& message);
  Queues& queues(Space space) { return space == Space::tagged ? tagged_ : untagged_; }
  PostedQueue& queue_of(const Operation& receive) {
    Queues& its = queues(receive.space);
    return receive.kind == Operation::Kind::watch ? its.watches : its.posted;
  }
  std::array<PostedQueue*, 4> all_posted() {
    return {&tagged_.posted, &tagged_.watches, &untagged_.posted, &untagged_.watches};
  }

  Queues tagged_;
  Queues untagged_;
  List<Operation> landing_;
  Operations& operations_;
  std::size_t users_ = 0;
};

}  // namespace weft

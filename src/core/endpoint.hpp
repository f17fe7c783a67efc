// Where operations are posted, and where a worker's peers deliver: it owns a mailbox, and a sink for completions.
// Its worker owns it, and every call needs that worker's guard.
#pragma once

#include <memory>

#include "protocol/session/conversation.hpp"

namespace weft::core {

class Worker;

class Endpoint {
 public:
  // It keeps `worker` for its users, and never calls it. With no `matcher` it makes its own.
  Endpoint(Worker* worker, Operations& operations, std::shared_ptr<Registry> registry,
           std::shared_ptr<Matcher> matcher);

  Worker& worker() const { return *worker_; }
  Mailbox& mailbox() const { return *mailbox_; }
  const std::shared_ptr<Mailbox>& shared_mailbox() const { return mailbox_; }
  UnexpectedQueue& unexpected(Space space) const { return matcher_->unexpected(space); }
  // The callback of the requests that the front end does not want to hold.
  CompletionCallback sink() const { return sink_; }
  void set_sink(CompletionCallback sink) { sink_ = sink; }

  // ---- Receiving

  // The fast path, which calls nothing. If it returns null, nothing has happened. `from` is open, or empty for any
  // peer.
  [[gnu::always_inline]] Operation* receive_quickly(Worker* worker, Operations& operations, Space space,
                                                    std::uint64_t tag, std::uint64_t ignore, PeerRef from,
                                                    Span buffer) {
    return matcher_->unexpected(space).empty() ? post_quickly(worker, operations, space, tag, ignore, from, buffer)
                                               : nullptr;
  }
  // The same for a caller who has seen that no message that is held matches.
  [[gnu::always_inline]] Operation* post_quickly(Worker* worker, Operations& operations, Space space, std::uint64_t tag,
                                                 std::uint64_t ignore, PeerRef from, Span buffer) {
    Matcher& matcher = *matcher_;
    Operation* const receive = operations.make_quickly(worker, Operation::Kind::receive);
    if (receive == nullptr) return nullptr;
    // Plain stores come before the insertion, so that the compiler can drop the constructor's stores that they replace.
    receive->stage = Operation::Stage::posted;
    receive->space = space;
    receive->tag = tag;
    receive->peer = from;
    receive->match.ignore = ignore;
    receive->match.matcher = &matcher;
    receive->cursor = Cursor(buffer.data(), buffer.size());
    matcher.posted(space).add(*receive);
    return receive;
  }
  // `receive` is a fresh receive, receive_many or watch, with its buffers. `from` is the selector's, or null.
  void post(Operation& receive, const Selector& selector, Conversation* from);
  // Posts a fresh watch that passes over the messages that are held.
  void watch_for_next(Operation& watch, Space space);
  // The oldest message that matches. With `claim` it leaves the queue, and the caller holds it.
  Arrival* probe(const Selector& selector, const Conversation* from, bool claim);

  // Discards what has arrived and what will, and cancels the receives unless another endpoint shares them.
  void close();

 private:
  void select(Operation& receive, const Selector& selector) const;

  Worker* const worker_;
  Matcher* matcher_;  // the mailbox's
  CompletionCallback sink_;
  Operations& operations_;
  std::shared_ptr<Mailbox> mailbox_;
};

}  // namespace weft::core

// The flushes and fences of one conversation. It only counts; its caller finishes the barriers that pass. Every call
// needs the worker's guard.
//
// An operation is unsettled while it is queued or streaming, and an access also until it is answered. Each barrier
// counts the unsettled operations between the one before it and itself. Most messages get no answer, so a ping
// confirms them. A message that waits for its receive is settled; if the peer asks for it before the pong, it is
// unsettled again.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/queue.hpp"
#include "protocol/operation.hpp"
#include "protocol/session/keepalive.hpp"

namespace weft {

class Barriers {
 public:
  // The `barrier` of an operation that is posted now.
  std::uint64_t next() const { return first_ + barriers_.size(); }
  bool empty() const { return barriers_.empty(); }
  // There is no barrier, and nothing is unsettled.
  bool settled() const { return empty() && tail_.unsettled == 0; }

  // Either may be repeated. settle() returns whether it was the last that some barrier, or the tail, waited for.
  void unsettle(Operation& operation);
  bool settle(Operation& operation);

  void add(Operation& barrier);
  // Its place stays, so that later barriers still wait for what it waited for.
  void cancel(const Operation& barrier) { barriers_[barrier.barrier - first_].operation = nullptr; }
  // Visits those that have not been cancelled, oldest first. `visit` may cancel the one that it is given.
  template <class F>
  void for_each_pending(F visit) const {
    for (const Epoch& epoch : barriers_) {
      if (epoch.operation != nullptr) visit(*epoch.operation);
    }
  }
  bool any_pending() const {
    return std::ranges::any_of(barriers_, [](const Epoch& each) { return each.operation != nullptr; });
  }

  // If the oldest barrier has passed, removes it and returns its operation, which is null if that was cancelled.
  std::optional<Operation*> pass(Keepalive& keepalive);
  // Whether all that has been posted is settled and confirmed. If that needs a ping, it is sent.
  bool drained(Keepalive& keepalive) { return empty() && passes(tail_, keepalive); }

 private:
  // The operations between two barriers.
  struct Epoch {
    Operation* operation = nullptr;  // the barrier that ends it
    std::size_t unsettled = 0;
    std::optional<std::uint64_t> mark{};  // Keepalive::written(), taken when `unsettled` fell to 0
  };

  static bool passes(Epoch& epoch, Keepalive& keepalive);
  Epoch& epoch_of(const Operation& operation) {
    return operation.barrier == next() ? tail_ : barriers_[operation.barrier - first_];
  }

  Queue<Epoch> barriers_;
  std::uint64_t first_ = 0;  // the number of the oldest
  Epoch tail_;               // after the last barrier
};

}  // namespace weft

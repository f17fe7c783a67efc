// Owns a worker's operations: their pool, how they finish, and the list of those whose callbacks are due.
// It runs no user code, and knows nothing of where an unfinished operation waits. Every call needs the guard.
#pragma once

#include <cstdint>
#include <vector>

#include "base/pool.hpp"
#include "base/sleep_state.hpp"
#include "protocol/copy_budget.hpp"
#include "protocol/operation.hpp"

namespace weft {

class Operations {
 public:
  using Kind = Operation::Kind;
  using Stage = Operation::Stage;

  // Each pooled operation is followed by `user_area` bytes for the front end.
  Operations(core::Worker* worker, SleepState& sleep, std::size_t user_area, std::uint64_t copy_limit)
      : pool_(user_area), worker_(worker), sleep_(sleep), copies_(copy_limit) {}

  // The caller holds the result. It lies in `storage` if that is given.
  Operation& make(Kind kind, void* storage = nullptr);
  // The same without a call, or null if the pool would have to grow.
  Operation* make_quickly(core::Worker* worker, Kind kind) {
    return pool_.has_spare() ? pool_.make_spare(worker, kind) : nullptr;
  }
  // So many calls of make() or emit() will not throw.
  void reserve(std::size_t count) { pool_.reserve(count); }
  // Ends an operation that nobody else knows of.
  void destroy(Operation& operation);
  bool any_alive() const { return pool_.live() != 0; }

  // ---- Finishing. The operation must be in no list.

  void finish(Operation& operation, Errc error) {
    operation.error = error;
    ++events_;
    if (operation.extras || operation.callback != nullptr || !operation.held) return finish_slowly(operation);
    operation.stage = Stage::idle;
    publish(operation);
  }
  // finish() for a receive with no extras, inside a progress step. The caller counts the event. With `may_call`, the
  // step is the owner's, and its front end lets a `call_quickly` run at once.
  [[gnu::always_inline]] void succeed(Operation& receive, bool may_call) {
    if (receive.callback != nullptr) {
      if (may_call && due_.empty() && called_quickly(receive)) return pool_.recycle(&receive);
      receive.stage = Stage::due;
      due_.push_back(receive);
    } else if (!receive.held) [[unlikely]] {
      return destroy(receive);
    } else {
      receive.stage = Stage::idle;
    }
    publish(receive);
  }
  // One of the parts of `whole` has ended. The last one finishes it, with the first error, if it is `waiting`.
  void finish_part(Operation& whole, Errc error);
  // Makes an event due, for the handler that `mailbox` has when its turn comes.
  void emit(Kind kind, Mailbox& mailbox, PeerRef peer, Errc error, Arrival* message = nullptr) {
    emit(make(kind), mailbox, peer, error, message);
  }
  // The same for one that was made beforehand.
  void emit(Operation& event, Mailbox& mailbox, PeerRef peer, Errc error, Arrival* message = nullptr);
  // Has a fresh any_of or all_of wait for `members`, of which a null one counts as having succeeded.
  void watch(Operation& group, std::span<Operation* const> members);

  // A running count of the things that a waiting caller may care about.
  std::uint64_t events() const { return events_; }
  void count_events(std::size_t count = 1) { events_ += count; }

  // ---- Copied payloads

  // `copier` counts what the operation's conversation holds of them.
  bool may_copy(std::size_t size, std::uint64_t copier) const { return copies_.admits(size, copier); }
  // Replaces what is left of the operation's buffers by a copy, unless they are one already. False if there is no
  // memory for it.
  bool copy_payload(Operation& operation, std::uint64_t& copier) noexcept;

  // ---- The holder's side. A callback that these return will not run, and is to be dropped without the guard.

  CompletionCallback set_callback(Operation& operation, CompletionCallback callback);
  // For one that has finished.
  CompletionCallback release(Operation& operation);
  // The same without a call. If it returns false, nothing has happened.
  bool release_quickly(Operation& operation) {
    if (operation.stage != Stage::idle || operation.supplied) return false;
    pool_.recycle(&operation);  // it is in no list, and has no extras
    return true;
  }
  // It runs on, and is destroyed when it has finished and its callback has run.
  void detach(Operation& operation);

  // ---- Callbacks that are due, oldest first

  bool any_due() const { return !due_.empty(); }
  std::size_t count_due() const { return due_.size(); }
  // Runs those that have a `call_quickly`, up to the first that has none or declines.
  [[gnu::always_inline]] void call_quickly() {
    while (!due_.empty()) {
      Operation& operation = due_.front();
      if (!called_quickly(operation)) return;
      due_.pop_front();
      pool_.recycle(&operation);
    }
  }
  // Its order may be changed, and begin_call() takes an operation out of it.
  List<Operation>& due() { return due_; }
  Operation& first_due() { return due_.front(); }
  // The caller runs or drops the result, and then calls end_call().
  CompletionCallback begin_call(Operation& operation);
  void end_call(Operation& operation);

 private:
  // Release: a front end reads `done` without the guard, and then the outcome and the buffer.
  static void publish(Operation& operation) { operation.done.store(true, std::memory_order_release); }
  [[gnu::always_inline]] static bool called_quickly(Operation& operation) {
    const auto call = operation.callback->call_quickly;
    return call != nullptr && !operation.held && !operation.supplied && call(operation, operation.context);
  }
  void finish_slowly(Operation& operation);
  void notify(List<Watcher>& watchers, Errc error, PeerRef peer);
  void make_due(Operation& operation);
  void member_finished(Operation& group, std::size_t index, Errc error, PeerRef peer);

  Pool<Operation> pool_;
  std::uint64_t events_ = 0;
  List<Operation> due_;
  core::Worker* const worker_;
  SleepState& sleep_;
  CopyBudget copies_;
  List<Watcher> unnotified_;  // their operations have finished
  bool notifying_ = false;
};

}  // namespace weft

// Decides which thread runs a worker's callbacks, and hands them to it one at a time. It lets go of what an event
// holds once that has run. Members need the worker's guard, except where they say otherwise.
#pragma once

#include <atomic>
#include <thread>

#include "protocol/operations.hpp"

namespace weft::core {

class Dispatcher {
 public:
  struct Call {
    Operation* operation;
    CompletionCallback callback;  // empty for an event whose handler has gone
    bool supplied = false;        // the callback may free the operation's storage, so finish() does not touch it
  };

  explicit Dispatcher(Operations& operations) : operations_(operations) {}

  // ---- Without the guard, about the calling thread

  bool is_this_thread() const {
    const std::thread::id thread = thread_.load(std::memory_order_relaxed);
    return thread != std::thread::id() && thread == std::this_thread::get_id();
  }
  // True inside a callback, where waiting is forbidden. A callback's `drop` may wait, and so run further callbacks.
  bool in_callback() const { return is_this_thread() && in_callback_; }
  // Runs the callback, and drops it unless it is a handler.
  void run(const Call& call);

  // ---- With it

  bool idle() const { return thread_.load(std::memory_order_relaxed) == std::thread::id() && !stopped_; }
  bool may_begin() const { return idle() || (!stopped_ && is_this_thread() && !in_callback_); }
  void begin();
  void end();
  // The oldest callback that is due.
  Call next();
  // Returns a handler that was replaced while it ran, to be dropped without the guard.
  CompletionCallback finish(const Call& call);
  // For a handler that has been replaced. Returns it, to be dropped without the guard, unless it is running.
  CompletionCallback retire(CompletionCallback handler);

  // No callback begins while it is stopped. Returns whether it was.
  bool set_stopped(bool stopped) { return std::exchange(stopped_, stopped); }
  // Takes out the due callbacks that `chosen` picks, up to the first that must be dropped. It returns that one, to be
  // dropped without the guard; or an empty one if it has taken all.
  CompletionCallback discard(const std::function<bool(const Operation&)>& chosen);

 private:
  void end_call(Operation& operation, bool has_run);

  Operations& operations_;
  std::atomic<std::thread::id> thread_;
  bool stopped_ = false;
  bool in_callback_ = false;  // only `thread_` touches it
  unsigned depth_ = 0;
  CompletionCallback running_handler_;
  bool running_handler_retired_ = false;
};

}  // namespace weft::core

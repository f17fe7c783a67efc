// The lock of a UCP worker. It does nothing unless any thread may use the worker.
#pragma once

#include <atomic>
#include <thread>

#include "base/optional_mutex.hpp"

namespace weft::ucp {

// It is recursive, since callbacks run under it and may call UCP.
class Lock {
 public:
  explicit Lock(bool needed) : mutex_(needed) {}

  bool needed() const { return mutex_.needed(); }
  void lock() {
    if (needed()) [[unlikely]] {
      take();
    }
  }
  void unlock() {
    if (needed()) [[unlikely]] {
      give();
    }
  }

 private:
  // Relaxed: a thread finds its own id in `holder_` only if it has stored it there itself.
  [[gnu::noinline]] void take() {
    if (holder_.load(std::memory_order_relaxed) != std::this_thread::get_id()) {
      mutex_.lock();
      holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    }
    ++depth_;
  }
  [[gnu::noinline]] void give() {
    if (--depth_ != 0) return;
    holder_.store({}, std::memory_order_relaxed);
    mutex_.unlock();
  }

  OptionalMutex mutex_;
  std::atomic<std::thread::id> holder_;
  unsigned depth_ = 0;
};

}  // namespace weft::ucp

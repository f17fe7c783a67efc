// A mutex for front ends whose users choose whether calls are locked. It owns nothing else.
#pragma once

#include <atomic>
#include <mutex>

namespace weft {

// Does nothing unless it is needed. It is fair: a thread that spins on it cannot take it back while another waits.
class OptionalMutex {
 public:
  explicit OptionalMutex(bool needed) : needed_(needed) {}

  bool needed() const { return needed_; }
  void lock() {
    if (needed_) [[unlikely]] {
      take();
    }
  }
  void unlock() {
    if (needed_) [[unlikely]] {
      held_.unlock();
    }
  }

 private:
  // Relaxed: `wanted_` is only a hint, and `held_` orders the data.
  [[gnu::noinline]] void take() {
    if (!wanted_.load(std::memory_order_relaxed) && held_.try_lock()) return;
    const std::lock_guard next(turnstile_);
    wanted_.store(true, std::memory_order_relaxed);
    held_.lock();
    wanted_.store(false, std::memory_order_relaxed);
  }

  const bool needed_;
  std::atomic<bool> wanted_ = false;  // somebody is in the turnstile
  std::mutex held_;
  std::mutex turnstile_;
};

}  // namespace weft

// Mutual exclusion between a worker's owner and its keeper, with no locked instruction on the owner's side.
//
// The owner stores `inside_` and then loads `mode_`. The keeper stores `mode_`, has the kernel run a barrier on every
// thread of the process (membarrier), and then loads `inside_`. So at least one of them sees the other. An owner
// that sees the keeper waits on the mutex, and makes the guard light again when it has got it.
//
// thread_safe workers, ThreadSanitizer builds and kernels without membarrier use the mutex alone.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "base/fork.hpp"

namespace weft {

class Guard {
 public:
  explicit Guard(bool thread_safe);

  // The owner's way in. If it fails, enter_slowly() is next.
  bool enter_lightly() {
    inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // the keeper's membarrier makes this a full fence
    return mode_.load(std::memory_order_acquire) == Mode::light;
  }
  // Release: publishes the owner's work to a keeper that then finds it outside.
  void leave_lightly() { inside_.store(false, std::memory_order_release); }
  // Locks mutex(). Throws Error in a forked child.
  void enter_slowly();

  // The keeper's way in: locks mutex(), and waits for the owner to come out.
  void take_over();
  bool owner_waits() const { return waiting_.load(std::memory_order_relaxed) != 0; }

  // Lets the owner go lightly from now on, if the kernel allows. It may take 25 ms once the process has threads.
  void try_to_lighten();

  // From now on every entry locks. The owner calls it, outside the guard, once the keeper has gone.
  void stay_locked() {
    may_be_light_ = false;
    mode_ = Mode::locked;
  }

  std::mutex& mutex() { return mutex_; }
  // The worker belongs to the parent of this process.
  bool inherited() const { return mode_.load(std::memory_order_relaxed) == Mode::inherited; }

 private:
  enum class Mode : std::uint8_t { light, locked, inherited };

  std::atomic<bool> inside_ = false;
  std::atomic<Mode> mode_ = Mode::locked;
  std::atomic<unsigned> waiting_ = 0;
  const bool thread_safe_;
  bool may_be_light_ = false;  // under the mutex
  std::mutex mutex_;
  InForkedChild on_fork_;
};

}  // namespace weft

// A biased lock on a worker's state. The thread that drives the worker (its owner) enters with plain stores. Any other
// thread (a taker, such as the keeper) needs the mutex and a membarrier. It owns only its flags and its mutex, and
// knows nothing of what it protects.
//
// The owner stores `place_` and then loads `mode_`. A taker stores `mode_`, has the kernel run a barrier on every
// thread of the process (membarrier), and then loads `place_`. So at least one of them sees the other. An owner
// that sees a taker waits on the mutex, and makes the guard light again when it has got it.
//
// thread_safe workers, ThreadSanitizer builds and kernels without membarrier use the mutex alone. So no sanitizer
// checks the light mode; tests/models/guard.pml does, and must change with this class.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "base/fork.hpp"

namespace weft {

class Guard {
 public:
  // Where the owner is. `unseen` is outside too, and means that it has not entered since sample_owner(). An
  // owner that holds the mutex counts as outside.
  enum class Place : std::uint8_t { outside, inside, unseen };

  explicit Guard(bool thread_safe);

  // The owner's fast way in. If it fails, leave_lightly() or lock() is next.
  bool enter_lightly() {
    place_.store(Place::inside, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // a taker's membarrier makes this a full fence
    return mode_.load(std::memory_order_acquire) == Mode::light;
  }
  // Release: publishes the owner's work to a taker that then finds it outside.
  void leave_lightly() { place_.store(Place::outside, std::memory_order_release); }

  // The next three are the ways in that hold mutex(), and the caller leaves by unlocking it. None may be called from
  // inside this guard, or when inherited().

  // The owner's slow way in.
  void lock();
  // Any thread's way in. It waits until the owner has come out.
  void take_over();
  // The same, but it gives up after about 200 us, and then returns false and holds nothing.
  bool try_take_over();

  // Whether a thread waits for the mutex in lock() or take_over(), so that its holder should leave soon.
  bool has_waiters() const { return waiting_.load(std::memory_order_relaxed) != 0; }
  // What the owner has done since the last call of this. Only a hint, since it can change at any moment.
  Place sample_owner();

  // Lets owners enter lightly after their next lock(), if the kernel allows. Any thread may call it, and it takes no
  // lock. The first call in a process that has threads may take 25 ms.
  static void prepare_process();
  // From now on every entry locks. The owner calls it from outside, and waits if a taker is inside.
  void stay_locked();

  std::mutex& mutex() { return mutex_; }
  // The worker belongs to the parent of this process.
  bool inherited() const { return mode_.load(std::memory_order_relaxed) == Mode::inherited; }

 private:
  enum class Mode : std::uint8_t { light, locked, inherited };

  void lock_mutex();
  void end_light_mode();
  bool owner_is_out();

  std::atomic<Place> place_ = Place::unseen;
  std::atomic<Mode> mode_ = Mode::locked;  // changed under the mutex, or by fork()
  std::atomic<unsigned> waiting_ = 0;
  std::atomic<bool> taker_tries_ = false;  // for the mutex; only a hint
  // These two need the mutex.
  bool always_locked_;
  bool owner_may_be_inside_ = false;  // the light mode has ended, but nobody has seen the owner outside since
  std::mutex mutex_;
  InForkedChild on_fork_;
};

}  // namespace weft

// What holds for the whole process: its lock, whose memory this is, and whether the library may act in it.
#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>

#include "sockets/mutex.hpp"

namespace weft::sockets::process {

// The process whose descriptors the table describes; 0 until the library's constructor has run.
inline constinit std::atomic<pid_t> owner = 0;

// A vfork child shares its parent's memory but not its descriptors, so it must not change the table.
inline bool owns_table() { return getpid() == owner.load(std::memory_order_relaxed); }

// The forks that are under way in the process, and in this thread. Meanwhile nothing is upgraded.
inline constinit std::atomic<unsigned> forks = 0;
inline constinit thread_local unsigned forks_here = 0;

// Guards changes to the table of descriptors, hidden descriptors, and the making and ending of rings. A thread may nest
// it. It comes before an epoll set's mutex.
//
// It is not held across a fork. libc's fork() waits for the locks of malloc(), whose holder may be in a signal's
// handler that waits for this one.
class Lock {
 public:
  Lock() {
    defer_signals();
    if (depth_++ != 0) return;
    // In the child, its holder is gone.
    if (forks_here != 0 && !owns_table()) std::construct_at(&mutex_);
    mutex_.lock();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    if (--depth_ == 0) mutex_.unlock();
    allow_signals();
  }

 private:
  static inline constinit Mutex mutex_;
  static inline constinit thread_local unsigned depth_ = 0;
};

// Once the program has a seccomp filter, any system call that it would not make itself may kill it; and an io_uring
// reads and waits unseen. From then on the library counts bytes and hands out what the rings still hold, and makes
// calls of its own only where that needs them.
inline constinit std::atomic<bool> passive = false;
// It is passive because of a seccomp filter, and not just of an io_uring.
inline constinit std::atomic<bool> confined = false;

inline bool is_passive() { return passive.load(std::memory_order_relaxed); }

}  // namespace weft::sockets::process

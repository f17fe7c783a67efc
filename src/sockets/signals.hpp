// The program's signal handlers run behind a trampoline, for two reasons. One that runs while a call spins must
// interrupt that call, as it would in the kernel. And none may run inside a lock, since it may call a wrapper or jump
// away. Each thread's marks are its own.
#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>

namespace weft::sockets {

// Atomic only towards the thread's own handlers.
struct SignalMarks {
  std::atomic<unsigned> handled = 0;
  std::atomic<int> last = 0;
  std::atomic<unsigned> locks = 0;
  std::atomic<std::uint64_t> deferred = 0;  // one bit for each signal that is blocked until the last lock is left
};
inline constinit thread_local SignalMarks signal_marks;

// Tells whether a handler has run on this thread since it was made.
class Interruption {
 public:
  bool happened() const { return signal_marks.handled.load(std::memory_order_relaxed) != before_; }
  // Whether it ends a wait, during which `mask` is meant to be blocked.
  bool ends_wait(const sigset_t* mask) const {
    return happened() && (mask == nullptr || sigismember(mask, signal_marks.last) == 0);
  }
  // Whether it ends a read or a write that has moved nothing. `timeout` is SO_RCVTIMEO or SO_SNDTIMEO.
  bool ends_transfer(int fd, int timeout) const;

 private:
  unsigned before_ = signal_marks.handled.load(std::memory_order_relaxed);
};

void unblock_deferred_signals();

// These bracket a lock, and may nest.
inline void defer_signals() {
  signal_marks.locks.store(signal_marks.locks.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}
inline void allow_signals() {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const unsigned locks = signal_marks.locks.load(std::memory_order_relaxed) - 1;
  signal_marks.locks.store(locks, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (locks == 0 && signal_marks.deferred.load(std::memory_order_relaxed) != 0) unblock_deferred_signals();
}

// sigaction(), as the program sees it. The caller holds the process's lock. A vfork child passes `wrap` as false.
int change_action(int signal, const struct sigaction* action, struct sigaction* before, bool wrap);

// What the program takes for the handler, if the kernel has `installed`.
sighandler_t program_handler(int signal, sighandler_t installed);

}  // namespace weft::sockets

#include "core/guard.hpp"

#include <linux/membarrier.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "base/clock.hpp"
#include "base/error.hpp"

namespace weft {
namespace {

// ThreadSanitizer cannot see the order that membarrier gives.
#if defined(__SANITIZE_THREAD__)
constexpr bool thread_sanitizer = true;
#elif defined(__has_feature)
constexpr bool thread_sanitizer = __has_feature(thread_sanitizer);
#else
constexpr bool thread_sanitizer = false;
#endif

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

Guard::Guard(bool thread_safe) : thread_safe_(thread_safe), on_fork_([this] { mode_ = Mode::inherited; }) {
  // Registering is instant while the process has one thread. Otherwise the keeper does it.
  if (__libc_single_threaded != 0) try_to_lighten();
}

void Guard::try_to_lighten() {
  if (thread_safe_ || thread_sanitizer || !membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) return;
  const std::lock_guard lock(mutex_);
  may_be_light_ = true;
}

void Guard::enter_slowly() {
  leave_lightly();
  if (inherited()) fail(Errc::unsupported, "this worker belongs to the parent process; make a new one after fork()");
  if (!mutex_.try_lock()) {
    ++waiting_;
    mutex_.lock();
    --waiting_;
  }
  if (may_be_light_) mode_.store(Mode::light, std::memory_order_relaxed);
}

void Guard::take_over() {
  mutex_.lock();
  if (mode_.load(std::memory_order_relaxed) != Mode::light) return;
  mode_ = Mode::locked;
  if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
    // A seccomp filter has arrived since. The owner's store is certain to be visible after a tick of the scheduler.
    may_be_light_ = false;
    std::this_thread::sleep_for(20ms);
  }
  while (inside_.load(std::memory_order_acquire)) std::this_thread::sleep_for(20us);
}

}  // namespace weft

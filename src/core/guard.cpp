// Implements Guard.
#include "core/guard.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "base/clock.hpp"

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

// How long try_take_over() keeps trying, and how long a taker sleeps between tries. The kernel adds about 50 us to each
// sleep.
constexpr Duration patience = 150us;
constexpr Duration retry_delay = 20us;

// The process may use membarrier.
std::atomic<bool> registered = false;

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

Guard::Guard(bool thread_safe) : always_locked_(thread_safe), on_fork_([this] { mode_ = Mode::inherited; }) {}

void Guard::prepare_process() {
  if (!thread_sanitizer) registered = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void Guard::stay_locked() {
  if (inherited()) return;
  const std::lock_guard lock(mutex_);
  always_locked_ = true;
  mode_.store(Mode::locked, std::memory_order_relaxed);
}

void Guard::lock() {
  leave_lightly();
  // A mutex is not fair, so an owner that locks again and again would never let a taker in.
  if (taker_tries_.load(std::memory_order_relaxed)) std::this_thread::sleep_for(2 * retry_delay);
  lock_mutex();
  owner_may_be_inside_ = false;
  if (registered && !always_locked_) mode_.store(Mode::light, std::memory_order_relaxed);
}

void Guard::take_over() {
  lock_mutex();
  end_light_mode();
  while (!owner_is_out()) std::this_thread::sleep_for(retry_delay);
}

bool Guard::try_take_over() {
  const Time deadline = after(patience);
  const auto retry = [deadline](auto attempt) {
    while (!attempt()) {
      if (Clock::now() >= deadline) return false;
      std::this_thread::sleep_for(retry_delay);
    }
    return true;
  };
  if (!mutex_.try_lock()) {
    taker_tries_.store(true, std::memory_order_relaxed);
    const bool locked = retry([this] { return mutex_.try_lock(); });
    taker_tries_.store(false, std::memory_order_relaxed);
    if (!locked) return false;
  }
  end_light_mode();
  if (retry([this] { return owner_is_out(); })) return true;
  // The mode stays locked, so the next taker needs no barrier. It must still wait for the owner.
  mutex_.unlock();
  return false;
}

// The exchange never hides `inside`, and it continues the release sequence of leave_lightly().
Guard::Place Guard::sample_owner() {
  Place place = Place::outside;
  place_.compare_exchange_strong(place, Place::unseen, std::memory_order_relaxed);
  return place;
}

void Guard::lock_mutex() {
  if (mutex_.try_lock()) return;
  ++waiting_;
  mutex_.lock();
  --waiting_;
}

// Afterwards no enter_lightly() succeeds, and `place_` shows any that did. Needs the mutex.
void Guard::end_light_mode() {
  if (mode_.load(std::memory_order_relaxed) != Mode::light) return;
  mode_ = Mode::locked;
  owner_may_be_inside_ = true;
  if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
    // A seccomp filter has arrived since. The owner's store is certain to be visible after a tick of the scheduler.
    always_locked_ = true;
    std::this_thread::sleep_for(20ms);
  }
}

// Needs the mutex. Acquire: pairs with leave_lightly().
bool Guard::owner_is_out() {
  if (owner_may_be_inside_) owner_may_be_inside_ = place_.load(std::memory_order_acquire) == Place::inside;
  return !owner_may_be_inside_;
}

}  // namespace weft

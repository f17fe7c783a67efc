// Driving a worker: progress, running user code, spinning and sleeping.
#include <sched.h>

#include <algorithm>

#include "core/engine.hpp"

namespace weft {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

// About three times the cost of sleeping and being woken.
constexpr Duration spin_time = 100us;
constexpr unsigned polls_per_clock = 64;

// Empty polls before the core is offered to others: few while there are takers, many while there are none.
constexpr unsigned fewest_polls = 4;
constexpr unsigned most_polls = 4096;
constexpr Duration switched = 3us;  // a yield that took longer ran somebody else
// A yield that took this long went to a process that computes. A sleeper gets the core back sooner from such a one,
// so the next few waits do not yield.
constexpr Duration hogged = 500us;
constexpr unsigned crowded_waits = 64;

}  // namespace

[[gnu::always_inline]] inline std::size_t Engine::step() {
  stepping_ = true;
  std::size_t work = reactor.wants_attention() ? attend() : 0;
  for (Link* const link : polled_) work += link->poll();
  work += pump();
  stepping_ = false;
  return work;
}

[[gnu::always_inline]] inline Engine::Turn Engine::turn() {
  Turn result{};
  bool user_code = false;
  {
    const Scope scope(*this);
    turns_.store(turns_.load(relaxed) + 1, relaxed);
    const std::uint64_t before = events_;
    if (armed_) [[unlikely]] {
      result = step_after_sleep();
    } else {
      result.worked = step() != 0;
    }
    result.events += events_ - before;
    if (!ready_.empty()) {
      if (dispatcher_.load(relaxed) == std::thread::id() && !shutting_down_) run_guarded_listeners();
      user_code = !ready_.empty();
      result.events = std::max<std::size_t>(result.events, user_code ? 0 : 1);
    }
  }
  if (user_code) result.events = std::max(result.events, dispatch());
  if (result.worked || result.events != 0) empty_polls_.store(0, relaxed);
  return result;
}

Engine::Turn Engine::step_after_sleep() {
  // Another thread's application loop may be asleep on fd(), and this one is about to take its wake-up.
  if (std::exchange(watched_, false) && thread_safe_) reactor.owner_signal_.raise();
  if (!reactor.owner_asleep_.load(relaxed)) {
    for (Link* const link : polled_) link->disarm();
    armed_ = reactor.sleep_undisturbed_ = false;
    reactor.ask_attention();
  }
  const bool worked = step() != 0;
  if (worked) reactor.nudge();  // the sleeper must arm the links again
  return {std::exchange(unreported_, 0), worked};
}

[[gnu::noinline]] std::size_t Engine::turn_again() { return turn().events; }

std::size_t Engine::progress() {
  const Turn result = turn();
  // The caller may be about to yield too, so what came while another process ran is looked for first.
  if (!result.worked && result.events == 0 && idle()) return turn_again();
  return result.events;
}

// Counts an empty poll, and after enough of them yields the core. Returns whether somebody else took it.
[[gnu::always_inline]] inline bool Engine::idle() {
  const unsigned polls = empty_polls_.load(relaxed) + 1;
  empty_polls_.store(polls, relaxed);
  return polls >= yield_after_.load(relaxed) && yield();
}

bool Engine::yield() {
  const Time start = Clock::now();
  sched_yield();
  const Duration took = Clock::now() - start;
  const unsigned patience = yield_after_.load(relaxed);
  yield_after_.store(std::clamp(took > switched ? patience / 4 : patience * 2, fewest_polls, most_polls), relaxed);
  empty_polls_.store(0, relaxed);
  if (took > hogged) crowded_waits_.store(crowded_waits, relaxed);
  return took > switched;
}

// Runs the listeners that were ready when it began, each with the guard released, and returns how many.
std::size_t Engine::dispatch() {
  Operation* running = nullptr;
  const auto stop = [this] {
    dispatcher_.store({}, relaxed);
    ++events_;  // another thread may sleep until a listener has run, or until it may run the rest
  };
  for (std::size_t count = 0, budget = 0;; ++count) {
    Subscription subscription;
    {
      const Scope scope(*this);
      if (running != nullptr) {
        ran(*running);
      } else if (dispatcher_.load(relaxed) != std::thread::id() || shutting_down_) {
        return 0;
      } else {
        dispatcher_.store(std::this_thread::get_id(), relaxed);
        budget = ready_added_;
      }
      if (ready_.empty()) ready_added_ = budget = 0;
      if (count >= budget) {
        stop();
        return count;
      }
      --ready_added_;
      running = &ready_.front();
      subscription = start_running(*running);
    }
    try {
      subscription.listener->call(*running, subscription.context);
    } catch (...) {
      const Scope scope(*this);
      ran(*running);
      stop();
      throw;
    }
  }
}

void Engine::forbid_blocking(const char* call) const {
  const std::thread::id dispatcher = dispatcher_.load(relaxed);
  if (dispatcher != std::thread::id() && dispatcher == std::this_thread::get_id()) {
    fail(Errc::invalid_argument, "{} would block inside a handler, callback or coroutine; use then() or co_await",
         call);
  }
}

// `done` is told how many events there have been.
template <class Done>
std::size_t Engine::drive(Done done, Time deadline) {
  std::size_t events = 0;
  Time spin_until = never;
  for (unsigned polls = 1;; ++polls) {
    const Turn result = turn();
    events += result.events;
    if (done(events)) return events;
    const unsigned crowded = crowded_waits_.load(relaxed);
    if (result.worked) spin_until = never;
    const bool away = !result.worked && crowded == 0 && idle();
    if (!away && polls % polls_per_clock != 0) continue;

    const Time now = Clock::now();
    if (now >= deadline) return events;
    if (spin_until == never) {
      spin_until = now + (crowded == 0 ? spin_time : spin_time / 10);
    } else if (now >= spin_until) {
      if (crowded != 0) crowded_waits_.store(crowded - 1, relaxed);
      events += sleep([&] { return done(events); }, std::min(deadline, now + longest_sleep));
    }
  }
}

std::size_t Engine::wait(Time deadline) {
  forbid_blocking("Worker::wait()");
  const std::size_t events = drive([this](std::size_t seen) { return seen != 0 || woken_.load(relaxed); }, deadline);
  // Acquire: what the waker wrote before wake() is visible afterwards.
  if (woken_.load(relaxed)) woken_.exchange(false, std::memory_order_acquire);
  return events;
}

void Engine::wait_for(const Operation& operation) {
  forbid_blocking("waiting for a request");
  drive([&operation](std::size_t) { return operation.done.load(std::memory_order_acquire); }, never);
}

// Every session has a timer that bounds this.
void Engine::await_parting() {
  if (!all_parted_) drive([this](std::size_t) { return all_parted_.load(); }, never);
}

// Makes the next input wake a sleeper. False if there was something to do instead.
bool Engine::arm() {
  const std::uint64_t before = events_;
  armed_ = true;
  reactor.sleep_undisturbed_ = false;
  // The first step lets sessions find out that they lack room; the second finds what came before the links were armed.
  if (step() == 0) {
    for (Link* const link : polled_) link->arm();
    reactor.sleep_undisturbed_ = step() == 0;
  }
  unreported_ += events_ - before;
  return reactor.sleep_undisturbed_;
}

// Returns how many events other threads have handled meanwhile.
template <class Done>
std::size_t Engine::sleep(Done done, Time deadline) {
  std::uint64_t before = 0;
  {
    const Scope scope(*this);
    const bool user_code = !ready_.empty() && !shutting_down_ && dispatcher_.load(relaxed) == std::thread::id();
    if (done() || user_code || unreported_ != 0) return 0;
    before = events_;
    if (reactor.owner_asleep_.load(relaxed)) {
      // One thread sleeps on the descriptors, and wakes the others. Only thread_safe workers get here, which lock.
      std::unique_lock lock(guard_.mutex(), std::adopt_lock);
      followers_.wait_until(lock, deadline);
      lock.release();
      return events_ - before;
    }
    if (!arm()) return 0;
    events_at_sleep_ = events_;
    reactor.owner_asleep_ = true;
    deadline = std::min(deadline, reactor.next_timer());
  }
  const bool signalled = sleep_on(reactor.owner_signal_.fd(), reactor.fd(), deadline).first;
  if (signalled) reactor.owner_signal_.clear();

  const Scope scope(*this);
  reactor.owner_asleep_ = false;
  armed_ = true;
  if (thread_safe_) followers_.notify_all();
  return events_ - before;
}

void Engine::enter_slowly() {
  if (inherited()) fail(Errc::unsupported, "this worker belongs to the parent process; make a new one after fork()");
  guard_.lock();
}

void Engine::unlock() {
  if (reactor.owner_asleep_.load(relaxed) && std::exchange(events_at_sleep_, events_) != events_) {
    reactor.owner_signal_.raise();
  }
  guard_.mutex().unlock();
}

void Engine::wake() noexcept {
  if (inherited()) return;
  woken_ = true;
  reactor.owner_signal_.raise();
}

bool Engine::prepare_to_sleep() {
  const Scope scope(*this);
  if (!reactor.owner_asleep_.load(relaxed)) reactor.owner_signal_.clear();
  turns_.store(turns_.load(relaxed) + 1, relaxed);
  if (woken_.exchange(false) || unreported_ != 0 || !ready_.empty()) return false;
  reactor.ask_attention();
  watched_ = arm();
  return watched_;
}

// One step by the keeper. Returns whether there may be more to do.
bool Engine::stand_in() {
  guard_.take_over();
  const std::lock_guard lock(guard_.mutex(), std::adopt_lock);
  if (reactor.owner_asleep_.load(relaxed)) return false;
  reactor.standing_in_ = true;
  reactor.ask_attention();
  const bool idle = arm();
  reactor.standing_in_ = false;
  // The descriptor that would have woken the application has been drained here, so this takes its place.
  if ((watched_ || always_watched_) && (unreported_ != 0 || !ready_.empty())) {
    watched_ = false;
    reactor.owner_signal_.raise();
  }
  return !idle;
}

}  // namespace weft

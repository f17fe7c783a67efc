// All of one worker's sleep and wake state. It touches only its own flags and signals, and the keeper's alarm.
//
// Five parties can wait for a worker's next event:
//   the sleeper   one thread that is blocked inside the library, on the reactor's descriptor and on signal();
//   followers     further threads of a thread_safe worker, which wait behind the sleeper;
//   the watcher   the application, blocked on descriptor() in a poll of its own;
//   wait sets     each blocked on an epoll set of its own, for a front end that drives several workers under one lock;
//   the keeper    while it is on duty, because the owner stays away.
//
// Invariants, which hold whenever nobody has the guard:
//   1. While the sleeper sleeps, the links are armed or its signal is raised. Input therefore wakes it.
//   2. `settled_` means that the links are armed and that nothing has been posted since. Whoever clears it signals the
//      sleeper, or the keeper if there is none, and that one arms the links again.
//   3. Whoever handles an event raises the signals of the sleeper and of the watcher before it gives up the guard.
//   4. A signal is cleared only by the party that it is for, and before that party looks for work.
//   5. Followers wait only while there is a sleeper, which wakes them all when it wakes.
//   6. The keeper publishes when it will wake, and then reads `output_held_` and `next_timer_`. Their writers store
//      first and then read that time. All of this is sequentially consistent, so one side always sees the other.
//   7. A wait set that waits has descriptor() in its epoll set, or else the keeper is on duty or will be soon.
//      The keeper wakes all of them for what it handles; the front end does that for what its own threads handle.
// Nobody relies on a periodic look: a sleep ends only by a descriptor, a signal or a timer.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "base/clock.hpp"
#include "base/fd.hpp"
#include "base/list.hpp"

namespace weft {

// The shortest time without a progress call after which an owner may count as away.
inline constexpr Duration away_time = 100us;

// How workers reach their keeper.
struct KeeperAlarm {
  const Signal& signal;
  std::atomic<Time> wakes_at = Time();  // when its present sleep ends
};

// A wait set's place in one of its workers. It is in that worker's list while the set waits.
struct SetMember : Hook<> {
  SetMember(const Signal& its_signal, const Fd& its_epoll) : signal(its_signal), epoll(its_epoll) {}
  const Signal& signal;
  const Fd& epoll;
};

// Members need the worker's guard, except where they say otherwise.
class SleepState {
 public:
  // `shared` says that one party may drive the worker while another sleeps on it.
  void attach(KeeperAlarm* keeper, bool shared) {
    keeper_ = keeper;
    shared_ = shared;
  }

  // ---- For links, protocols and the reactor

  // Makes the next progress step run the reactor. Any thread.
  void request_attention() { attention_.store(true, relaxed); }
  bool wants_attention() const { return attention_.load(relaxed); }
  // Sequentially consistent, as is the store in interrupt(): either the caller then finds that work, or the flag stays.
  void clear_attention() { attention_ = false; }
  // A link holds output back for the next progress call. If none comes, the keeper makes one within 3 ms.
  void output_held() {
    if (!output_held_.load(relaxed)) hurry_keeper();
    if (asleep()) work_posted();  // the keeper leaves everything to a sleeper
  }
  // Something has been left for the next progress step, so whoever waits must look again.
  void work_posted() {
    if (settled_) unsettle();
  }
  // What a link has measured, if that may be longer than a waiter would spin. Any thread may read it.
  void set_round_trip(Duration time) { round_trip_.store(time, relaxed); }
  Duration round_trip() const { return round_trip_.load(relaxed); }
  // Whether it is the keeper that runs the present step.
  bool keeper_drives() const { return keeper_drives_; }
  void timer_added(Time when);
  void timers_ran(Time next) { next_timer_ = next; }
  Time next_timer() const { return next_timer_.load(); }  // any thread; it may be early
  // Another thread has left work for the reactor's next run. Any thread.
  void interrupt();

  // ---- For the threads that drive the worker

  void count_call() { calls_.store(calls_.load(relaxed) + 1, relaxed); }
  // Whether a progress step must be bracketed by resume() and stepped().
  bool armed() const { return armed_; }
  // Returns whether to disarm the links. They stay armed for a sleeper, and for a keeper whose owner calls only now
  // and then. `waits` says that the caller is going to spin.
  bool resume(bool waits);
  void stepped(bool worked);

  void begin_arming() {
    armed_ = true;
    settled_ = false;
  }
  void end_arming(bool idle) { settled_ = idle; }
  // The links may have used up their wake-ups, and the caller is not going to arm them again itself.
  void arming_failed() {
    if (asleep() || on_duty()) unsettle();
  }

  // `events` is the worker's running count of them. See invariant 3.
  void publish(std::uint64_t events) {
    if (asleep() || watched()) publish_slowly(events);
  }
  void fall_asleep(std::uint64_t events);
  // Without the guard, between fall_asleep() and wake_up(). Returns whether a signal's handler has ended the sleep.
  bool block(int reactor_fd, Time deadline) const;
  void wake_up();
  // Lets go of `guard`, which is locked, until the sleeper wakes.
  void follow(std::mutex& guard, Time deadline);

  // Ends the current or the next wait for any event. Any thread may call these three, and wake() is async-signal-safe.
  void wake();
  bool woken() const { return woken_.load(relaxed); }
  // Acquire: what the waker wrote before wake() is visible afterwards.
  bool take_wake() { return woken() && woken_.exchange(false, std::memory_order_acquire); }

  // Readable when the watcher has something to do. Any thread. The first call makes it, and may throw Error.
  int descriptor(int reactor_fd);
  void clear_descriptor() const;
  void begin_watch(std::uint64_t events);
  // A set is about to wait. descriptor() must have been made. Throws Error.
  void set_waits(SetMember& member);
  void set_leaves(SetMember& member);

  // ---- For the keeper. Only the last two need the guard.

  const Signal& signal() const { return signal_; }
  std::uint64_t calls() const { return calls_.load(relaxed); }
  bool asleep() const { return asleep_.load(relaxed); }
  bool watched() const { return watched_.load(relaxed); }
  bool on_duty() const { return on_duty_.load(relaxed); }
  bool holds_output() const { return output_held_.load(); }
  bool take_held_output() { return holds_output() && output_held_.exchange(false); }
  bool take_keeper_request() { return keeper_requested_.load() && keeper_requested_.exchange(false); }
  void begin_stand_in();
  void end_stand_in(bool has_news);

 private:
  static constexpr auto relaxed = std::memory_order_relaxed;

  struct Descriptor {
    Fd epoll;  // holds the reactor's descriptor and `signal`
    Signal signal;
  };

  void hurry_keeper();
  void unsettle();
  void request_keeper();
  void publish_slowly(std::uint64_t events);
  void raise_descriptor() const;

  std::atomic<std::uint64_t> calls_ = 0;
  std::atomic<bool> attention_ = false;
  bool armed_ = false;
  bool settled_ = false;
  bool keeper_drives_ = false;
  std::atomic<bool> asleep_ = false;
  std::atomic<bool> watched_ = false;
  std::atomic<bool> woken_ = false;
  std::atomic<bool> output_held_ = false;  // cleared by each look of the keeper's
  std::atomic<bool> keeper_requested_ = false;
  std::atomic<bool> on_duty_ = false;
  bool shared_ = false;
  unsigned quick_calls_ = 0;         // in a row, while the keeper is on duty
  Time last_call_{};                 // the end of the latest of them
  std::uint64_t sleeper_knows_ = 0;  // counts of events
  std::uint64_t watcher_knows_ = 0;
  std::atomic<Time> next_timer_ = never;
  KeeperAlarm* keeper_ = nullptr;
  Signal signal_;  // the sleeper's
  std::condition_variable followers_;
  List<SetMember> waiting_sets_;
  std::vector<SetMember*> nested_sets_;  // those that have descriptor() in their epoll sets

  std::mutex making_descriptor_;
  std::optional<Descriptor> descriptor_;
  std::atomic<bool> has_descriptor_ = false;  // publishes `descriptor_`
  std::atomic<Duration> round_trip_{};
};

// Sleeps until one of two descriptors is readable or `deadline` has come. A negative descriptor is left out.
// Returns whether each is readable.
std::pair<bool, bool> sleep_on(int first, int second, Time deadline);

}  // namespace weft

// A worker's descriptors and timers, and the flags by which its keeper and its owner alert each other.
//
// Everything here needs the worker's guard, except where a member says otherwise. Callbacks run inside progress,
// on whichever thread drives it. A callback may destroy any Watch or Timer, its own too, and must not throw.
#pragma once

#include <sys/epoll.h>

#include <atomic>
#include <boost/intrusive/set.hpp>
#include <cstdint>
#include <functional>
#include <span>

#include "base/clock.hpp"
#include "base/fd.hpp"

namespace weft {

class Reactor;

// Calls back while a descriptor is ready (level-triggered). The descriptor must outlive it.
class Watch {
 public:
  Watch(Reactor& reactor, int fd, std::uint32_t events, std::function<void(std::uint32_t events)> callback);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  // Changes the EPOLL* events of interest. With none, even a hang-up goes unreported.
  void set(std::uint32_t events);

 private:
  friend class Reactor;
  Reactor& reactor_;
  int fd_;
  std::uint32_t events_ = 0;
  std::function<void(std::uint32_t)> callback_;
};

// Calls back once for each set().
class Timer : public boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  Timer(Reactor& reactor, std::function<void()> callback) : reactor_(reactor), callback_(std::move(callback)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() = default;

  void set(Time when);  // replaces an earlier setting; `never` cancels
  bool pending() const { return is_linked(); }
  bool operator<(const Timer& other) const { return when_ < other.when_; }

 private:
  friend class Reactor;
  Reactor& reactor_;
  Time when_ = never;
  std::function<void()> callback_;
};

// A spinning owner makes no system call and reads no clock to learn of descriptors and timers: the keeper watches
// them, and asks for the owner's attention.
class Reactor {
 public:
  Reactor();

  // Runs the callbacks of ready descriptors and due timers, and returns how many.
  std::size_t run();

  // Makes the next progress step call run(). Any thread.
  void ask_attention() { attention_.store(true, std::memory_order_relaxed); }
  bool wants_attention() const { return attention_.load(std::memory_order_relaxed); }

  // A link holds output back for the next progress call. Unless one comes, the keeper makes it in a millisecond or two.
  void left_tail() {
    if (!tail_.load(std::memory_order_relaxed)) note_tail();
    if (owner_asleep_.load(std::memory_order_relaxed)) nudge();  // the keeper leaves everything to a sleeper
  }
  // Whether the keeper drives this step, because the owner has stayed away.
  bool standing_in() const { return standing_in_; }
  // A posting call has left work for progress: whoever sleeps must look again.
  void nudge() {
    if (sleep_undisturbed_) disturb();
  }

  int fd() const { return epoll_.get(); }
  Time next_timer() const { return next_timer_.load(std::memory_order_relaxed); }  // any thread; may be early

 private:
  friend class Watch;
  friend class Timer;
  friend class Engine;
  friend class Keeper;

  void note_tail();
  void disturb();

  std::atomic<bool> attention_ = false;
  std::atomic<bool> tail_ = false;           // set by left_tail(), cleared by each of the keeper's ticks
  std::atomic<bool> owner_asleep_ = false;   // a thread sleeps on fd() and owner_signal_, inside the library
  std::atomic<Time> keeper_wakes_ = Time();  // when the keeper's present sleep ends
  std::atomic<Time> next_timer_ = never;
  bool standing_in_ = false;
  bool sleep_undisturbed_ = false;  // the links were armed for sleep, and nothing has been posted since
  Fd epoll_;
  Signal keeper_signal_;
  Signal owner_signal_;
  std::span<epoll_event> batch_;  // what run() has yet to call
  boost::intrusive::multiset<Timer, boost::intrusive::constant_time_size<false>> timers_;
};

// Sleeps until one of two descriptors is readable or `deadline` has come. A negative descriptor is left out.
// Returns whether each is readable.
std::pair<bool, bool> sleep_on(int first, int second, Time deadline);

}  // namespace weft

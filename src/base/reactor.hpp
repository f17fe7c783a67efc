// The descriptors and timers of one worker, or of one keeper. It touches nothing but the callbacks that it is given.
//
// Everything here needs the lock of the reactor's owner, which for a worker is its guard. Callbacks run inside run(),
// on whichever thread calls that. A callback may destroy any Watch or Timer, its own too, and must not throw.
#pragma once

#include <sys/epoll.h>

#include <boost/intrusive/set.hpp>
#include <cstdint>
#include <functional>
#include <span>

#include "base/clock.hpp"
#include "base/fd.hpp"
#include "base/sleep_state.hpp"

namespace weft {

// A spinning owner makes no system call and reads no clock to learn of descriptors and timers: the keeper watches
// them, and requests the owner's attention.
class Reactor {
 public:
  // What the reactor knows of a Watch, and of a Timer.
  using Handler = std::function<void(std::uint32_t events)>;
  struct Deadline : boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
    bool operator<(const Deadline& other) const { return when < other.when; }
    Time when = never;
    std::function<void()> callback;
  };

  Reactor();

  // Runs the callbacks of ready descriptors and due timers, and returns how many.
  std::size_t run();

  // Readable while a watched descriptor is ready.
  int fd() const { return epoll_.get(); }
  SleepState& sleep() { return sleep_; }

  // For Watch and Timer.
  void forget(const Handler& handler);
  void forget(const Deadline& deadline);
  void add(Deadline& deadline);

 private:
  template <class Callback, class... Args>
  void call(Callback& owners, Args... args);

  SleepState sleep_;
  Fd epoll_;
  std::span<epoll_event> batch_;   // what run() has yet to call
  const void* running_ = nullptr;  // the place of the callback that runs, while its owner lives
  boost::intrusive::multiset<Deadline, boost::intrusive::constant_time_size<false>> timers_;
};

// Calls back while a descriptor is ready (level-triggered). The descriptor must outlive it.
class Watch {
 public:
  Watch(Reactor& reactor, int fd, std::uint32_t events, Reactor::Handler callback);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  // Changes the EPOLL* events of interest. With none, even a hang-up goes unreported.
  void set(std::uint32_t events);

 private:
  Reactor& reactor_;
  int fd_;
  std::uint32_t events_ = 0;
  Reactor::Handler callback_;
};

// Calls back once for each set(). The reactor must outlive it.
class Timer {
 public:
  Timer(Reactor& reactor, std::function<void()> callback) : reactor_(reactor) {
    deadline_.callback = std::move(callback);
  }
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  void set(Time when);            // replaces an earlier setting; `never` cancels
  void bring_forward(Time when);  // the same, unless it is due sooner
  bool pending() const { return deadline_.is_linked(); }

 private:
  Reactor& reactor_;
  Reactor::Deadline deadline_;
};

}  // namespace weft

// Waits on several workers at once, for a front end whose queues are each fed by any number of them. It owns one
// descriptor for them all, and drives them; it does not own them.
//
// The front end guards a wait set and all its workers by one mutex, and every call needs that, except interrupt().
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/fd.hpp"
#include "base/optional_mutex.hpp"
#include "base/sleep_state.hpp"
#include "core/backoff.hpp"

namespace weft::core {

class Worker;

class WaitSet {
 public:
  // Without a descriptor it never sleeps, but spins and yields. Throws Error.
  WaitSet(OptionalMutex& mutex, bool with_descriptor);

  // A worker that was added several times stays until it has been removed as often. add() throws Error.
  void add(Worker& worker);
  void remove(Worker& worker);

  void progress();
  // The front end has news of its own for whoever sleeps.
  void notify() {
    if (armed_) [[unlikely]] {
      armed_ = false;
      interrupt();
    }
  }
  // Ends the current sleep. Any thread.
  void interrupt() const {
    if (signal_) signal_->raise();
  }

  bool has_descriptor() const { return signal_.has_value(); }
  // These need one, and throw Error. If arm() returns true, fd() becomes readable on the next event.
  int fd();
  bool arm();
  // Makes progress until `done` holds, and lets go of the mutex in between. False if the deadline comes first.
  bool wait_until(const std::function<bool()>& done, Time deadline);

 private:
  struct Member {
    Worker* worker;
    std::size_t times;
    std::unique_ptr<SetMember> place;  // null until the set first waits
  };

  void watch(Member& member);
  void disarm();
  void sleep(const std::function<bool()>& done, Time deadline);

  std::vector<Member> members_;
  bool armed_ = false;
  bool has_sleeper_ = false;  // one thread sleeps on the descriptor, and the others behind it
  OptionalMutex& mutex_;
  Backoff backoff_;
  std::condition_variable_any followers_;
  std::optional<Signal> signal_;
  Fd epoll_;  // holds the signal, and the descriptors of the workers that allow it; made when somebody first sleeps
};

}  // namespace weft::core

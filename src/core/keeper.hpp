// A context's asynchronous progress thread. It owns a reactor, on which the context's listener runs, and a Monitor for
// each worker, which progresses that worker while the application does not. It runs no user code but the
// log's sink.
//
// Lock order: the keeper's lock comes before a worker's guard, for which the keeper never waits long.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "base/thread.hpp"
#include "core/monitor.hpp"

namespace weft::core {

class Keeper {
 public:
  explicit Keeper(Duration peer_timeout);

  // start() throws Error. Whoever has started it must stop it.
  void start();
  void stop();

  KeeperAlarm& alarm() { return alarm_; }
  // Takes the keeper's lock, which reactor(), add() and remove() need while the thread runs.
  std::unique_lock<std::mutex> lock();
  Reactor& reactor() { return reactor_; }
  void add(Worker& worker);  // throws Error
  void remove(Worker& worker);

 private:
  void run();
  Time plan();

  const Duration longest_tick_;
  Reactor reactor_;
  KeeperAlarm alarm_;
  std::list<Monitor> monitors_;
  std::mutex mutex_;
  std::atomic<unsigned> waiting_ = 0;  // for the mutex, in lock()
  std::atomic<bool> stop_ = false;
  Thread thread_;
};

}  // namespace weft::core

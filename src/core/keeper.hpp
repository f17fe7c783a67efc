// A context's one background thread. It owns a reactor, on which the context's listener runs, and a monitor for each
// worker, which keeps that worker's promises while its owner computes. It never runs user code.
//
// Lock order: the keeper's lock comes before a worker's guard, for which the keeper never waits long.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <thread>

#include "core/monitor.hpp"

namespace weft::core {

class Keeper {
 public:
  explicit Keeper(Duration peer_timeout);

  // The first throws Error. Whoever has started it must stop it.
  void start();
  void stop();

  KeeperAlarm& alarm() { return alarm_; }
  // Holds the thread off. Between start() and stop(), the rest needs this.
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
  std::thread thread_;
};

}  // namespace weft::core

// Drives a domain whose program has asked for automatic progress, and has work that a keeper cannot do since it runs
// no callbacks: triggered operations, and shared receive contexts. It owns one thread, which sleeps when all is quiet.
// The domain's mutex must be a real one, and is not held while this is made or destroyed.
#pragma once

#include <atomic>
#include <thread>

#include "base/thread.hpp"
#include "front/ofi/waiting.hpp"

namespace weft::provider {

class ProgressThread final : public Waitable {
 public:
  ProgressThread(Mutex& mutex, FollowUps& follow_ups)
      : Waitable(mutex, follow_ups, FI_WAIT_UNSPEC), thread_("weft-progress", [this] { run(); }) {
    mutex.share_with_thread();
  }
  ~ProgressThread() override {
    stopping_ = true;
    workers().interrupt();
    thread_.join();
  }

 private:
  bool has_news() const override { return stopping_; }
  void run() {
    const auto drive = [this] {
      const Lock held(lock());
      wait_until([this] { return has_news(); }, -1);
    };
    // A failure has been logged, and is one of memory or descriptors, which may come free.
    while (attempt(drive) != 0 && !stopping_) std::this_thread::sleep_for(100ms);
  }

  std::atomic<bool> stopping_ = false;
  Thread thread_;
};

}  // namespace weft::provider

// Carries proved diallers from a context's listener, on the keeper's thread, to one worker. Any thread may use it.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/sleep_state.hpp"
#include "connect/handshake.hpp"

namespace weft {

struct ProvedDialler {
  std::unique_ptr<Handshake> handshake;  // not watched
  std::string origin;                    // for people
};

class AcceptQueue {
 public:
  explicit AcceptQueue(SleepState& worker) : worker_(worker) {}

  // It counts in load() from here on.
  void push(ProvedDialler dialler) {
    {
      const std::lock_guard lock(mutex_);
      waiting_.push_back(std::move(dialler));
      add_load();
      has_waiting_ = true;
    }
    worker_.interrupt();
  }
  bool has_waiting() const { return has_waiting_; }
  std::vector<ProvedDialler> take_all() {
    const std::lock_guard lock(mutex_);
    has_waiting_ = false;
    return std::exchange(waiting_, {});
  }

  // The worker's peers, and those that are about to be. The listener spreads new ones by it.
  std::size_t load() const { return load_.load(std::memory_order_relaxed); }
  void add_load() { load_.fetch_add(1, std::memory_order_relaxed); }
  void remove_load(std::size_t count) { load_.fetch_sub(count, std::memory_order_relaxed); }

 private:
  SleepState& worker_;
  std::mutex mutex_;
  std::vector<ProvedDialler> waiting_;
  std::atomic<bool> has_waiting_ = false;
  std::atomic<std::size_t> load_ = 0;
};

}  // namespace weft

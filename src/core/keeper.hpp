// The background thread that keeps a worker's promises while its owner computes.
//
// While the owner makes progress calls, the keeper only watches descriptors and timers for it. When the calls stop,
// it stands in: it does all that progress does, except that it leaves user code for the owner.
#pragma once

#include <atomic>
#include <thread>

#include "base/clock.hpp"

namespace weft {

class Engine;

class Keeper {
 public:
  explicit Keeper(Engine& engine);
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  ~Keeper();

 private:
  void run();
  bool stand_in(std::uint64_t turns);

  Engine& engine_;
  const Duration longest_tick_;
  std::atomic<bool> stop_ = false;
  std::thread thread_;
};

}  // namespace weft

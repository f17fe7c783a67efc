// A thread for pinning and unpinning that would take too long under a worker's guard. It runs until the process ends,
// so a Pinner is never destroyed. Any thread may call it.
#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "base/fd.hpp"

namespace weft::rdma {

class Pinner {
 public:
  // The thread calls `tidy` each time that it is woken. Throws Error.
  explicit Pinner(std::function<void()> tidy);
  ~Pinner() = delete;

  // Jobs run in order, and are destroyed on that thread too.
  void post(std::function<void()> job);
  const Signal& wake() const { return wake_; }

 private:
  std::function<void()> take();
  void run();

  const std::function<void()> tidy_;
  Signal wake_;
  std::mutex mutex_;
  std::deque<std::function<void()>> jobs_;
};

}  // namespace weft::rdma

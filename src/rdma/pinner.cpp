// Implements Pinner.
#include "rdma/pinner.hpp"

#include <poll.h>

#include "base/thread.hpp"

namespace weft::rdma {

Pinner::Pinner(std::function<void()> tidy) : tidy_(std::move(tidy)) {
  Thread("weft-pinner", [this] { run(); }).detach();
}

void Pinner::post(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  wake_.raise();
}

std::function<void()> Pinner::take() {
  const std::lock_guard lock(mutex_);
  if (jobs_.empty()) return {};
  std::function<void()> job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

void Pinner::run() {
  for (pollfd input{.fd = wake_.fd(), .events = POLLIN}; poll(&input, 1, -1) < 0 || input.revents == POLLIN;) {
    wake_.clear();
    tidy_();
    while (const std::function<void()> job = take()) job();
  }
}

}  // namespace weft::rdma

// What has to be done after workers have been driven: counting peers' reads and writes, for the endpoints and regions
// that have a counter for those, and then starting the triggered operations that are due. It owns none of them.
//
// Whoever drives a worker must then call run(), or a sleeper on such a counter would not hear of what the worker has
// served. Domains that share workers therefore share one of these, as they share the mutex that every call needs.
#pragma once

#include <functional>
#include <map>

#include "front/ofi/triggers.hpp"

namespace weft::provider {

class FollowUps {
 public:
  // `count` adds what `source` has served since the last call to its counters.
  void add(const void* source, std::function<void()> count) { sources_.emplace(source, std::move(count)); }
  void remove(const void* source) {
    count_served();
    sources_.erase(source);
  }
  void count_served() const {
    if (sources_.empty()) [[likely]] {
      return;
    }
    for (const auto& [source, count] : sources_) count();
  }
  Triggers& triggers() { return triggers_; }

  // Returns whether it has started an operation.
  bool run() {
    count_served();
    return triggers_.start_due();
  }

 private:
  std::map<const void*, std::function<void()>> sources_;
  Triggers triggers_;
};

}  // namespace weft::provider

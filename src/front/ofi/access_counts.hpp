// The endpoints and regions that have a counter for peers' reads or writes. It does not own them.
//
// Whoever drives a worker must then call update(), or a sleeper on such a counter would not hear of what the worker has
// served. Domains that share workers therefore share one of these, as they share the mutex that every call needs.
#pragma once

#include <functional>
#include <map>

namespace weft::provider {

class AccessCounts {
 public:
  // `count` adds what `source` has served since the last call to its counters.
  void add(const void* source, std::function<void()> count) { sources_.emplace(source, std::move(count)); }
  void remove(const void* source) {
    update();
    sources_.erase(source);
  }
  void update() const {
    if (sources_.empty()) [[likely]] {
      return;
    }
    for (const auto& [source, count] : sources_) count();
  }

 private:
  std::map<const void*, std::function<void()>> sources_;
};

}  // namespace weft::provider

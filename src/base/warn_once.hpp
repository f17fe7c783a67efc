// A warning about the host or the settings, which every worker of a process would otherwise repeat.
#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "base/log.hpp"

namespace weft {

// Keep one in static storage for each kind of warning. It stays silent while the text is the same as the last.
class WarnOnce {
 public:
  void operator()(const Log& log, const std::string& text) {
    const std::size_t hash = std::hash<std::string>()(text);
    if (last_.exchange(hash) != hash) log.warn("{}", text);
  }

 private:
  std::atomic<std::size_t> last_ = 0;
};

}  // namespace weft

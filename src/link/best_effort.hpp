// For work that a link can do without when there is no memory, such as composing a line for the log.
#pragma once

#include <new>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace weft {

// Returns false if `action` ran out of memory.
template <class Action>
bool best_effort(const Action& action) noexcept try {
  action();
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

// "call: the text of that errno", or the little that needs no memory.
inline std::string failure_text(std::string_view call, int error) noexcept {
  std::string text = "out of memory";  // fits the small-string buffer
  best_effort([&] { text = fmt::format("{}: {}", call, errno_text(error)); });
  return text;
}

}  // namespace weft

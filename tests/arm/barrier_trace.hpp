// Shows in which order code for aarch64 executes barriers and touches memory. An emulator on x86 never reorders
// accesses, so a missing barrier can be seen only in this way. The process must have no other thread.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/bytes.hpp"

namespace weft::test {

struct WatchedPages {
  const char* name;
  Span pages;
};

// Runs `code`, and returns its steps with spaces between them. A barrier in this program's own text is `full` (dmb
// ish), `loads` (dmb ishld) or `stores` (dmb ishst). A run of accesses to the same watched pages is their name.
std::string trace_barriers(const std::vector<WatchedPages>& watched, const std::function<void()>& code);

}  // namespace weft::test

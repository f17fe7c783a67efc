// Runs an action when a scope is left, however that happens. It allocates nothing, so a fast path can use it.
// The action must not throw.
#pragma once

#include <utility>

namespace weft {

template <class F>
class ScopeExit {
 public:
  explicit ScopeExit(F action) : action_(std::move(action)) {}
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;
  [[gnu::always_inline]] ~ScopeExit() { run_now(); }

  // After either of these, the end of the scope does nothing.
  [[gnu::always_inline]] void run_now() {
    if (std::exchange(active_, false)) action_();
  }
  void release() { active_ = false; }

 private:
  F action_;
  bool active_ = true;
};

}  // namespace weft

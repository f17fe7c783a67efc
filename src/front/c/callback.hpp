// A callback of a C program's, with the context that it owns.
#pragma once

#include <memory>
#include <utility>

#include "front/c/boundary.hpp"

namespace weft::c {

// It calls `drop` when it is destroyed. A function makes one before it does anything that can fail.
template <class Function>
class Callback {
 public:
  Callback(Function function, void* context, weft_drop drop) noexcept
      : function_(function), context_(context), drop_(drop) {}
  Callback(Callback&& other) noexcept
      : function_(other.function_), context_(other.context_), drop_(std::exchange(other.drop_, nullptr)) {}
  Callback& operator=(Callback&&) = delete;
  ~Callback() {
    if (drop_ != nullptr) drop_(context_);
  }

  explicit operator bool() const { return function_ != nullptr; }
  template <class... Args>
  auto operator()(Args... args) const {
    return function_(context_, args...);
  }

  // Moves it to the heap. It must have a function.
  std::unique_ptr<Callback> kept(const char* argument) && {
    required(function_, argument);
    return std::make_unique<Callback>(std::move(*this));
  }

 private:
  Function function_;
  void* context_;
  weft_drop drop_;
};

}  // namespace weft::c

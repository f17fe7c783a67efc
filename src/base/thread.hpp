// Starts Weft's own background threads.
#pragma once

#include <pthread.h>

#include <functional>
#include <optional>
#include <utility>

namespace weft {

// Unlike std::thread's, its stack does not depend on RLIMIT_STACK, which may be too small to run on or too large to
// map. It blocks every signal from its first instruction, so the program's handlers never run on it.
class Thread {
 public:
  Thread() = default;
  Thread(const char* name, std::function<void()> body);  // throws Error
  Thread(Thread&& other) noexcept : handle_(std::exchange(other.handle_, std::nullopt)) {}
  Thread& operator=(Thread&& other) noexcept;
  ~Thread() { detach(); }

  void join() noexcept;
  void detach() noexcept;

 private:
  std::optional<pthread_t> handle_;
};

}  // namespace weft

// Starts Weft's own background threads.
#pragma once

#include <pthread.h>

#include <csignal>
#include <functional>
#include <optional>
#include <thread>
#include <utility>

#include "base/error.hpp"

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

// The thread blocks every signal from its first instruction, so the program's handlers never run on it.
inline std::thread start_thread(const char* name, std::function<void()> body) {
  struct Blocked {
    Blocked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~Blocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before{};
  } const blocked;
  try {
    return std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    fail(Errc::out_of_resources, "starting a thread: {} (see `ulimit -u`)", error.what());
  }
}

}  // namespace weft

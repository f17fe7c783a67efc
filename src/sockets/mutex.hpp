// A mutex that wrappers may take, though they run in signal handlers: signals other than faults wait while it is held.
// Nothing under it may be a cancellation point. No other process can reach it.
#pragma once

#include <pthread.h>

#include "sockets/signals.hpp"

namespace weft::sockets {

class Mutex {
 public:
  void lock() {
    defer_signals();
    pthread_mutex_lock(&mutex_);
  }
  void unlock() {
    pthread_mutex_unlock(&mutex_);
    allow_signals();
  }

 private:
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
};

}  // namespace weft::sockets

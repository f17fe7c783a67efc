// Fork safety. A child closes the descriptors that it inherited from Weft, and never uses the parent's state.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>

#include "base/list.hpp"

namespace weft {

// Incremented in each forked child, so that an object can tell that it was inherited.
std::uint32_t fork_generation();

// pthread_atfork(). Throws std::bad_alloc.
void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// A mutex that a forked child replaces, since a thread of the parent may hold it. That allocates nothing.
template <class Mutex>
class RenewableMutex {
 public:
  Mutex& get() { return mutexes_[current_]; }
  void renew() {
    current_ = (current_ + 1) % mutexes_.size();
    std::construct_at(&get());
  }

 private:
  // The new one has another address, or ThreadSanitizer would consider it still held.
  std::array<Mutex, 8> mutexes_;
  std::size_t current_ = 0;
};

// Holds off fork() while process-wide state (the descriptor table, OpenSSL's locks) is being changed. Do not nest.
class ForkLock {
 public:
  ForkLock();
  ForkLock(const ForkLock&) = delete;
  ForkLock& operator=(const ForkLock&) = delete;
  ~ForkLock();
};

// Runs `action` in each child that is forked while this exists, before fork() returns there.
class InForkedChild : public Hook<> {
 public:
  explicit InForkedChild(std::function<void()> action);
  InForkedChild(const InForkedChild&) = delete;
  InForkedChild& operator=(const InForkedChild&) = delete;
  ~InForkedChild();

  void run() const { action_(); }

 private:
  std::function<void()> action_;
};

// Sets whether a forked child closes this descriptor. The caller must hold a ForkLock. Setting it may throw
// std::bad_alloc.
void close_in_forked_child(int fd, bool close);

}  // namespace weft

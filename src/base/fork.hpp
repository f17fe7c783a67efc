// Fork safety. A child closes the descriptors that it inherited from Weft, and never uses the parent's state.
#pragma once

#include <cstdint>
#include <functional>

#include "base/list.hpp"

namespace weft {

// Incremented in each forked child, so that an object can tell that it was inherited.
std::uint32_t fork_generation();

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

// Sets whether a forked child closes this descriptor. The caller must hold a ForkLock.
void close_in_forked_child(int fd, bool close);

}  // namespace weft

// The library's own system calls, which go past its wrappers.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace weft::sockets {

// The next definition of a function after this library's.
template <class Function>
class Next {
 public:
  explicit constexpr Next(const char* name) : name_(name) {}

  template <class... Args>
  auto operator()(Args... args) {
    return find()(args...);
  }
  Function* find() {
    void* address = address_.load(std::memory_order_relaxed);
    if (address == nullptr) [[unlikely]] {
      address = dlsym(RTLD_NEXT, name_);
      address_.store(address, std::memory_order_relaxed);
    }
    return reinterpret_cast<Function*>(address);
  }

 private:
  const char* name_;
  std::atomic<void*> address_ = nullptr;
};

namespace real {
inline constinit Next<long(long, ...)> syscall{"syscall"};
}  // namespace real

class KeepErrno {
 public:
  KeepErrno() = default;
  KeepErrno(const KeepErrno&) = delete;
  KeepErrno& operator=(const KeepErrno&) = delete;
  ~KeepErrno() { errno = kept_; }

 private:
  int kept_ = errno;
};

// A system call that is no cancellation point and leaves errno alone. A failure is the negated error number.
template <class... Args>
long sys(long number, Args... args) {
  const KeepErrno keep;
  const long result = real::syscall(number, (long)args...);
  return result == -1 ? -errno : result;
}

// What a wrapper returns to fail.
inline int fail_with(int error) {
  errno = error;
  return -1;
}

}  // namespace weft::sockets

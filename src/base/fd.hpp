// Owners of file descriptors. Each is listed with the fork handlers (fork.hpp), which close it in a child.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>

namespace weft {

// Closed on destruction, and in a forked child: if the child kept a socket open, peers would not see the parent die.
class Fd {
 public:
  Fd() = default;
  // Calls `create` with fork() blocked, and owns the result, which must be close-on-exec. If it returns -1, the Fd is
  // empty and errno says why.
  explicit Fd(const std::function<int()>& create);
  // The same, but a failure throws Error naming `call`.
  Fd(std::string_view call, const std::function<int()>& create);
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)), generation_(other.generation_) {}
  Fd& operator=(Fd&& other) noexcept;
  ~Fd();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
  std::uint32_t generation_ = 0;
};

// An eventfd. Any thread can make it readable.
class Signal {
 public:
  Signal();
  void raise() const noexcept;
  void clear() const noexcept;
  int fd() const { return fd_.get(); }

 private:
  Fd fd_;
};

}  // namespace weft

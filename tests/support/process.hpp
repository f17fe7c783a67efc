// Real separate processes for tests, and the pipes over which they keep in step without Weft.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace weft::test {

// Throws std::system_error, naming `call`, if `result` is negative.
int checked(long result, const char* call);

// One end of a two-way pipe for short messages. Reading throws if the other end has gone.
class Pipe {
 public:
  static std::pair<Pipe, Pipe> make();
  Pipe(Pipe&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Pipe& operator=(Pipe&& other) noexcept;
  ~Pipe();

  void write(std::string_view text) const;
  std::string read() const;
  bool readable() const;  // read() would not block
  int fd() const { return fd_; }

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void tell(const T& value) const {
    write({reinterpret_cast<const char*>(&value), sizeof value});
  }
  template <class T>
  T hear() const {
    T value;
    std::memcpy(&value, read_exactly(sizeof value).data(), sizeof value);
    return value;
  }
  // Returns once the other end has called it too.
  void sync() const;

 private:
  friend class Process;
  explicit Pipe(int fd = -1);
  std::string read_exactly(std::size_t size) const;

  int fd_;
};

// A forked child that runs `body`, and dies with its parent. A failed expectation, an exception, a crash or a
// sanitizer's report in it fails the test. Start it from the main thread while this process has no worker:
// ThreadSanitizer allows no new thread in the child of a process that has several.
class Process {
 public:
  explicit Process(const std::function<void(Pipe&)>& body);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();  // join(), or kill() if the test has failed already

  void join();              // waits for `body` to return
  void kill();              // returns once it is dead
  void await_kill();        // waits for it to be killed by itself
  void stop();              // returns once it has stopped
  void await_stop() const;  // waits for it to stop by itself
  void resume();            //
  bool running() const { return pid_ > 0; }
  pid_t pid() const { return pid_; }

  Pipe pipe;

 private:
  int reap();

  pid_t pid_ = 0;
};

// Runs `body` in a child and waits for it. Unlike a Process, this child may inherit a worker.
void in_forked_child(const std::function<void()>& body);

// Whether this process has a Process that it has not reaped. Safe in a signal handler.
bool has_children();

// For a process that is going to be killed.
[[noreturn]] void sleep_until_killed();
// This process gets SIGKILL after `delay`, wherever it is then.
void die_after(std::chrono::nanoseconds delay);

}  // namespace weft::test

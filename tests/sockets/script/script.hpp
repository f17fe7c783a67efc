// A seeded script of calls on both ends of one TCP connection. It prints all that it observes, and makes only calls
// whose results do not depend on timing, so its output must be the same with and without the socket library.
#pragma once

#include <sys/epoll.h>

#include <functional>
#include <random>
#include <span>
#include <string_view>
#include <vector>

#include "sockets/loopback.hpp"

namespace weft::test {

// The byte at each position of a stream.
inline char stream_byte(std::uint64_t position) { return static_cast<char>(position * 131 + position / 251); }
std::vector<char> stream_bytes(std::uint64_t position, std::size_t size);
// Aborts if `bytes` are not the stream's.
void check_stream(std::uint64_t position, std::span<const char> bytes);
// For the exec'd child, and the two sides of a bulk transfer.
void write_stream(int fd, std::uint64_t position, std::size_t size, std::mt19937& random);
void read_stream(int fd, std::uint64_t position, std::size_t size, std::mt19937& random);

// Prints one line, with errno if `result` is -1.
void observe(std::string_view what, long result);

struct Script {
  // One direction, which forked children advance too.
  struct Stream {
    std::size_t unread() const { return written - read; }

    std::uint64_t written = 0;
    std::uint64_t read = 0;
    bool ended = false;
  };
  struct End {
    std::vector<int> fds;
    Stream* out;
    Stream* in;
  };
  struct Set {
    int fd;
    bool has_edges;
  };
  // So little always fits in the reader's kernel.
  static constexpr std::size_t most_unread = 40'000;

  unsigned below(std::size_t bound) { return random() % bound; }
  End& any_end() { return ends[below(2)]; }
  End& other(const End& end) { return ends[&end == ends.data() ? 1 : 0]; }
  int any_fd(const End& end) { return end.fds[below(end.fds.size())]; }
  std::size_t any_size(std::size_t most) {
    return std::min<std::size_t>(most, 1 + below(below(4) == 0 ? 20'000 : 100));
  }
  // Waits until all that either kernel has sent has arrived.
  void settle();

  std::mt19937 random;
  std::array<End, 2> ends;
  std::vector<Set> sets;
  bool is_child = false;
  bool was_shared = false;  // with another process
};

// transfers.cpp
void write_some(Script& script);
void read_some(Script& script);
void copy_or_close(Script& script);
void leave_the_ring(Script& script);
// waits.cpp
void make_sets(Script& script);
void change_set(Script& script);
void look_for_events(Script& script);
void wake_a_sleeper(Script& script);
void interrupt_a_sleeper(Script& script);
// actors.cpp
void stream_in_bulk(Script& script);
void write_from_many(Script& script);
void read_from_many(Script& script);
void act_in_child(Script& script, const std::function<void()>& steps);
void act_in_new_program(Script& script);
int be_new_program(std::span<char*> arguments);
// endings.cpp
void shut_down(Script& script);
void end_connection(Script& script);

// Runs `body` in a thread, or in a forked child, while `meanwhile` runs here.
void beside(Script& script, const std::function<void()>& body, const std::function<void()>& meanwhile);
// Reads all that has been written to `end`.
void drain(Script& script, Script::End& end);

}  // namespace weft::test

// What the tests of several paths share: traffic in which any lost, repeated or misplaced operation shows, and looks at
// a peer's paths.
#pragma once

#include <mutex>

#include "support/pair.hpp"

namespace weft::test {

// Makes rounds of operations of every kind, and checks each. The other side must be in serve_traffic().
class Traffic {
 public:
  Traffic(Side& side, std::size_t size);
  // Returns how long the round took.
  Duration round();
  // Returns the longest round.
  Duration until(const std::function<bool()>& condition);
  // Lets the other side return.
  void finish();

 private:
  Side& side_;
  Data sent_, read_;
  RemoteKey key_{};
  std::uint64_t rounds_ = 0;
};

void serve_traffic(Side& side, std::size_t size);

// The one on the veth pair with that number.
PathStatus path_of(const Peer& peer, std::size_t number);
std::size_t count_paths(const Peer& peer, PathState state);

// Collects this process's log lines while it lives.
class LogLines {
 public:
  LogLines();
  LogLines(const LogLines&) = delete;
  LogLines& operator=(const LogLines&) = delete;
  ~LogLines() { on_log({}); }
  std::string text();

 private:
  std::mutex mutex_;
  std::string text_;
};

}  // namespace weft::test

// What the tests of a service's needs share.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "support/tags.hpp"
#include "support/target.hpp"

namespace weft::test {

// Collects this process's warnings while it lives.
class Warnings {
 public:
  Warnings() {
    on_log([this](LogLevel level, std::string_view line) {
      const std::lock_guard lock(mutex_);
      if (level == LogLevel::warn) lines_.emplace_back(line);
    });
  }
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;
  ~Warnings() { on_log({}); }

  std::vector<std::string> lines() const {
    const std::lock_guard lock(mutex_);
    return lines_;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<std::string> lines_;
};

// Connects two workers of this process, and returns the server's handle for the client.
inline Peer introduce(Worker& client, Worker& server) {
  const Request greeting = client.connect(server.address()).send(other_tag, {}, {.copy = true});
  return server.receive(other_tag, {}).get().peer;
}

}  // namespace weft::test

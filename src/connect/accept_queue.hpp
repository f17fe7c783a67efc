// Carries proved diallers from a context's listener, on the keeper's thread, to one worker, and tells each of the two
// how busy the other is. Any thread may use it.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "base/sleep_state.hpp"
#include "connect/handshake.hpp"

namespace weft {

struct ProvedDialler {
  std::unique_ptr<Handshake> handshake;  // not watched
  std::string origin;                    // for people
  bool joins = false;                    // it has shown only the token for joining a session
};

class AcceptQueue {
 public:
  explicit AcceptQueue(SleepState& worker) : worker_(worker) {}

  // It counts in handshakes() from here on.
  void push(ProvedDialler dialler) {
    {
      const std::lock_guard lock(mutex_);
      waiting_.push_back(std::move(dialler));
      ++handshakes_;
      has_waiting_ = true;
    }
    worker_.interrupt();
  }
  bool has_waiting() const { return has_waiting_; }
  std::list<ProvedDialler> take_all() {
    const std::lock_guard lock(mutex_);
    has_waiting_ = false;
    return std::exchange(waiting_, {});
  }

  std::size_t handshakes() const { return handshakes_; }
  void end_handshakes(std::size_t count) { handshakes_ -= count; }
  // The worker's peers, and those that are about to be. The listener spreads new ones by it.
  std::size_t load() const { return handshakes_ + peers_; }
  void add_peer() { ++peers_; }
  void remove_peer() { --peers_; }

  // The listener has stopped accepting, so handshakes that make no headway should give way.
  bool crowded() const { return crowded_; }
  void set_crowded(bool crowded) { crowded_ = crowded; }

 private:
  SleepState& worker_;
  std::mutex mutex_;
  std::list<ProvedDialler> waiting_;
  std::atomic<bool> has_waiting_ = false;
  std::atomic<bool> crowded_ = false;
  std::atomic<std::size_t> handshakes_ = 0;
  std::atomic<std::size_t> peers_ = 0;
};

}  // namespace weft

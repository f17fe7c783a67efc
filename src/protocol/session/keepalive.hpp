// Pings and pongs, which do two jobs: they confirm that messages have arrived, and they show that a quiet peer lives.
// It writes pings to the outbox, and reads the session's counters. Every call needs the worker's guard.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "protocol/session/outbox.hpp"

namespace weft {

class Keepalive {
 public:
  static constexpr unsigned ticks_per_timeout = 8;

  Keepalive(Outbox& outbox, const Counters& counters) : outbox_(outbox), counters_(counters) {}

  // ---- Confirming. The channel is ordered and the peer answers at once, so a pong confirms all before its ping.

  // Rises with each message and each finished stream of one.
  std::uint64_t written() const { return counters_.eager_sends + counters_.rendezvous_sends + streams_written_; }
  void count_stream() { ++streams_written_; }
  bool all_confirmed() const { return confirmed_ == written(); }
  // The mark up to which a pong has come, if a later one is awaited.
  std::optional<std::uint64_t> awaits_pong_after() const {
    return pinged_ > confirmed_ ? std::optional(confirmed_) : std::nullopt;
  }
  // Whether the peer has all that was written up to `mark`. If not, it is asked.
  bool confirm(std::uint64_t mark) {
    if (pinged_ < mark) ping();
    return confirmed_ >= mark;
  }
  void ping() {
    pinged_ = written();
    outbox_.control({.type = FrameType::ping, .value = pinged_});
  }
  void on_ping(std::uint64_t value) { outbox_.control({.type = FrameType::pong, .value = value}); }
  void on_pong(std::uint64_t value) {
    if (value > pinged_) protocol_error("a pong that nobody asked for");
    confirmed_ = std::max(confirmed_, value);
    outbox_.wake_waiting();
  }

  // ---- Liveness. Ticks are counted, not timed, so a process that was itself stopped does not blame its peers.

  void heard() { heard_ = true; }
  // `waiting` says that something here waits for the peer. False once it has been silent for a whole timeout.
  bool tick(bool waiting) {
    if (std::exchange(heard_, false) || !waiting) {
      silent_ticks_ = 0;
      return true;
    }
    // On a slow path the ping waits behind what was written before it, and the answer behind half a frame. A stopped
    // peer's host acknowledges too, but only until all that was ahead of the ping has reached it.
    const Headway now = outbox_.paths().headway();
    const bool moving =
        now.received != received_ || (now.acknowledged != acknowledged_ && acknowledged_ < before_ping_);
    received_ = now.received;
    acknowledged_ = now.acknowledged;
    if (silent_ticks_ == 0) {
      before_ping_ = now.written;
      ping();
    }
    silent_ticks_ = moving ? 1 : silent_ticks_ + 1;
    return silent_ticks_ <= ticks_per_timeout;
  }

 private:
  bool heard_ = false;  // since the last tick
  unsigned silent_ticks_ = 0;
  Outbox& outbox_;
  const Counters& counters_;
  std::uint64_t streams_written_ = 0;
  std::uint64_t pinged_ = 0;
  std::uint64_t confirmed_ = 0;
  // The channel's headway at the last silent tick, and what it had written at the first.
  std::uint64_t received_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::uint64_t before_ping_ = 0;
};

}  // namespace weft

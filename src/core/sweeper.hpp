// Looks after the messages that nobody takes: those of peers that have gone, replies that came too late, and calls to a
// handler that is missing. It drops those that have expired, warns once of each kind, and with `unexpected_growth`
// makes room for more. It owns only its flags and counts, and runs in its worker's progress, under that worker's guard.
#pragma once

#include <functional>

#include "protocol/session/peer_table.hpp"

namespace weft::core {

class Sweeper {
 public:
  using Visitor = std::function<void(Mailbox&)>;

  // `for_each_mailbox` visits those of the worker's endpoints.
  Sweeper(const Settings& settings, Resources& resources, PeerTable& peers, bool warns,
          std::function<void(const Visitor&)> for_each_mailbox);

  std::uint64_t expired() const { return expired_; }

 private:
  bool sweep();
  void sweep(Mailbox& mailbox);
  void expire(Mailbox& mailbox);
  // Fetches the messages of peers that are stuck. False if the limit leaves no room for some.
  bool relieve_senders();
  void check_unhandled(Mailbox& mailbox);
  void check_orphans();
  Duration age(const Arrival& message) const { return resources_.hold_clock.age(message.held_since); }

  Resources& resources_;
  PeerTable& peers_;
  const std::function<void(const Visitor&)> for_each_mailbox_;
  const Duration expiry_;
  const Duration long_;       // a message that has been held for this long is probably unwanted
  const std::uint64_t much_;  // bytes that are worth a warning
  const bool grows_;
  // Each is true until its warning has been given.
  bool warns_of_orphans_;
  bool warns_of_unhandled_;
  bool warns_of_unreceived_;
  bool any_held_ = false;  // as of the present sweep
  std::uint64_t expired_ = 0;
  std::uint64_t calls_ = 0;  // the owner's, at the last sweep
};

}  // namespace weft::core

// Two hosts with a router between them, which can filter, translate and shape their packets.
#pragma once

#include "support/pair.hpp"

namespace weft::test {

// Runs a shell command on `host`, and throws if it fails.
void run_on(const Host& host, const std::string& command);

inline void nothing(Side& /*side*/) {}

// The client's host, 10.78.1.2, is behind the router's `inner`, and the server's, 10.78.2.2, behind its `outer`.
struct Site {
  Site();

  // Replaces the router's rules with these, at an nftables hook of that type.
  void rules(const std::string& text, const std::string& hook = "filter hook forward priority 0") const;
  // From now on the router drops everything.
  void cut() const { rules("drop"); }
  // `near` runs in this process, on the client's host, and dials. `far` runs in another. One message has gone from
  // the first to the second.
  void run(const SettingMap& settings, const Body& near, const Body& far) const;

  Host client, router, server;
};

}  // namespace weft::test

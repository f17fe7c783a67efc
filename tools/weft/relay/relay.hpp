// The process that carries the upgraded connections of one `weft run --sockets` to other hosts. It has the Weft worker,
// so the programs need no thread, no malloc() and no verbs, and may fork, stop or die at any point. One thread runs it.
#pragma once

#include <map>

#include "base/settings.hpp"
#include "relay/route.hpp"

namespace weft::tool {

class Relay {
 public:
  // Programs dial `listener`. `command` is a pidfd of the command that `weft run` has become. Throws Error.
  Relay(const Settings& settings, const Selection& subnets, sockets::PlainFd listener, sockets::PlainFd command);

  // Returns once the command has ended, and no program has been connected for a moment.
  void run();

 private:
  void accept();
  void erase(std::uint64_t id);
  void consider_ending();
  bool is_in_subnets(Peer peer) const;
  void dispatch(const Message& message);
  // These two return whether they found work.
  bool poll();
  bool sleep();

  Duration spin_;
  Reactor reactor_;
  Worker worker_;
  Route::Site site_;
  sockets::PlainFd listener_;
  sockets::PlainFd command_;
  Watch listener_watch_;
  Watch command_watch_;
  Timer end_;
  bool command_ended_ = false;
  bool done_ = false;
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, Route> routes_;
};

}  // namespace weft::tool

// What the endpoints of one conversation have in common. Members need the worker's lock.
#pragma once

#include <functional>
#include <map>

#include "front/ucp/fragments.hpp"

namespace weft::ucp {

class Endpoints;

class Connection {
 public:
  Connection(Endpoints& table, front::Peer peer) : table_(table), peer_(peer) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  front::Peer peer() const { return peer_; }
  // The core judges a peer's silence only while something waits for it. From now on something does.
  void watch(front::Endpoint core);

  // The n-th endpoint that one worker creates to another is paired with the n-th that the other creates to it.
  std::map<std::uint32_t, Endpoint*> endpoints;
  std::uint32_t created = 0;
  Assembly assembly;
  // If set, it is called once, in place of all else, when the request for this conversation has its answer.
  std::function<void(Errc)> on_answer;

 private:
  void on_watch_failed(front::Request watch);
  void on_ended(front::Request marker);

  Endpoints& table_;
  const front::Peer peer_;
  front::Request pending_;  // the watch, or the marker that follows it
  bool watched_ = false;
};

}  // namespace weft::ucp

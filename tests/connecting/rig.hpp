// What the tests of connecting share: a way to a worker's connector, a TCP relay, and a dialler that is led by hand.
#pragma once

#include <atomic>
#include <thread>

#include "connect/connector.hpp"
#include "support/pair.hpp"
#include "support/tags.hpp"

namespace weft::test {

// With the worker's guard held.
void with_connector(Worker& worker, const std::function<void(Connector&)>& use);

Worker worker_on(const Host& host, Options options);
Request greeting(const Peer& peer);
std::error_code greet(const Peer& peer);

// Passes connections on, as a proxy does. It stays on the host where it was made.
class Relay {
 public:
  struct Habits {
    unsigned hang_ups = 0;  // on so many connections first
    Duration delay{};       // of all that it passes on
  };

  // Both are a numeric host:port.
  Relay(const std::string& from, const std::string& to, Habits habits);
  unsigned connections() const { return connections_; }

 private:
  void run(const std::stop_token& stop, const SocketAddress& to, Habits habits);

  Fd listener_;
  std::atomic<unsigned> connections_ = 0;
  std::jthread thread_;
};

// One handshake over TCP, in the messages of the first release.
class MockDialler {
 public:
  // Returns once both have greeted.
  MockDialler(const Address& listener, std::uint64_t id);

  Handshake::Message propose(std::string_view link);
  // Repeats it while the listener is busy.
  Handshake::Message insist(std::string_view link);
  SocketAddress source() const { return handshake_->info(true).local; }
  void confirm() { handshake_->send(Handshake::Type::confirm); }

 private:
  Reactor reactor_;
  Hello hello_;
  std::optional<Handshake> handshake_;
};

}  // namespace weft::test

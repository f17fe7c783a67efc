// Drives links at the seam, without an engine above them.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "link/link.hpp"

namespace weft::test {

// What a worker lends to its links.
struct Owner {
  Owner(Reactor& reactor, const Options& options) : settings(options), context{settings, log, reactor, drops} {}

  Settings settings;
  Log log{Log::Level::warn};
  std::uint64_t drops = 0;
  LinkContext context;
};

// A sequence of frames and bulk transfers, which both ends can compute from its seed.
struct Script {
  std::uint64_t seed = 0;
  std::size_t count = 0;
  std::size_t max_size = 3 * max_frame;  // what is longer than a frame goes as bulk
  std::size_t pause_every = 0;           // the receiver asks for a pause after so many deliveries
};

// One end of a channel. It sends one script, and checks that what arrives is the other one, in order.
class Talker final : public Sink {
 public:
  Talker(const Script& says, const Script& hears) : says_(says), hears_(hears) {}

  // Sends until the channel is full.
  void talk();
  bool said_all() const { return said_ == says_.count; }
  bool heard_all() const { return heard == hears_.count; }

  std::unique_ptr<Channel> channel;
  std::size_t heard = 0;
  std::size_t bytes_heard = 0;
  std::optional<std::string> closed;
  std::string wrong;  // the first thing that should not have happened

 private:
  bool on_frame(ConstSpan frame) override;
  Cursor& bulk_target(StreamId stream) override;
  bool on_bulk(StreamId stream, std::size_t size) override;
  void on_closed(std::string_view why) override;
  void check(ConstSpan message);
  bool wants_more();

  Script says_;
  Script hears_;
  std::size_t said_ = 0;
  std::size_t deliveries_ = 0;
  Buffer out_;
  Buffer in_;
  Cursor source_;
  Cursor target_;
};

struct Rendezvous {
  bool encrypt = false;
  SocketAddress address;  // of both ends
};

// Opens a channel on each link, and has each accept the other's offer.
void introduce(Link& dialler, Talker& near, Link& acceptor, Talker& far, const Rendezvous& rendezvous = {});

}  // namespace weft::test

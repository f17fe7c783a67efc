// Remembers the latest connections that were destroyed, with their routes, so that a lost reset is sent again. Nothing
// here allocates after construction.
//
// A peer answers a reset by destroying its own end, which sends one back. Until then the reset is repeated, since a
// peer that waits for a goodbye has nothing to send, and so would not ask.
#pragma once

#include <boost/circular_buffer.hpp>
#include <boost/container/static_vector.hpp>

#include "link/datagram/cipher.hpp"
#include "link/datagram/packet.hpp"
#include "link/datagram/wire.hpp"

namespace weft::datagram {

class TimeWait {
 public:
  explicit TimeWait(Duration peer_timeout);
  TimeWait(const TimeWait&) = delete;
  TimeWait& operator=(const TimeWait&) = delete;
  ~TimeWait();

  // Sends `reset`. `awaited` says that the peer may not know of the end yet.
  void add(std::uint64_t id, std::unique_ptr<Route> route, ConstSpan reset, bool awaited, Time now);
  // These two return false if the id is not here. The first sends its reset again.
  bool answer(std::uint64_t id);
  bool on_peer_gone(std::uint64_t id);

  // When repeat() must be called. It may be early.
  Time deadline() const { return deadline_; }
  void repeat(Time now);

 private:
  struct Entry {
    std::uint64_t id;
    std::unique_ptr<Route> route;
    boost::container::static_vector<std::byte, sizeof(Header) + PacketCipher::tag_size> reset;
    Time due;  // of the next repeat
    unsigned repeats = 0;

    void send() const;
    void send_last_copies() const;
  };

  Entry* find(std::uint64_t id);

  const Duration longest_pause_;
  boost::circular_buffer<Entry> entries_;  // oldest first
  Time deadline_ = never;
};

}  // namespace weft::datagram

// How the two ends of a connection find each other, without a byte on that connection and without waiting. The caller
// holds the process's lock, and tries again later for as long as the answer is `unanswered`.
//
// On one host, each end listens under an abstract name that is made of its addresses, and takes its peer's page there.
// It gives its own page under the peer's name. Both require the user who owns the peer's TCP socket. For a peer
// elsewhere, it asks this host's relay.
#pragma once

#include "sockets/rings.hpp"

namespace weft::sockets {

class Rendezvous {
 public:
  explicit Rendezvous(bool accepted) : accepted_(accepted) {}
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;
  ~Rendezvous() { close(); }

  bool is_accepted() const { return accepted_; }
  bool asks_relay() const { return way_ == Way::relay; }

  // `none` if the other side is there. `given` says that it already has this end's page. Call exchange() or close()
  // next.
  Reason seek(const tcp::Ends& ends, bool given);
  // `none` once the rings are linked.
  Reason exchange(Rings& rings);
  // After the meeting, for a program that has taken over the peer's socket.
  void give_again(const tcp::Ends& ends, const Rings& rings) const;
  void close();

 private:
  enum class Way : std::uint8_t { undecided, local, relay };

  Reason locate(const tcp::Ends& ends);
  Reason seek_peer(const tcp::Ends& ends, bool given);
  Reason seek_relay(const tcp::Ends& ends);
  Reason take_page(Rings& rings);
  Reason keep_socket(PlainFd socket);

  static inline constinit std::size_t sockets_ = 0;  // in the process
  bool accepted_;
  Way way_ = Way::undecided;
  std::optional<uid_t> peer_user_;
  HiddenFd socket_;  // the listener, or the connection to the relay
  HiddenFd caller_;  // one who has dialled the listener, and has yet to send
  PlainFd dialled_;  // from seek() to exchange()
};

}  // namespace weft::sockets

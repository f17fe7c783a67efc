// One try at a further connection for a session that has a bond. It owns the handshake and the proposed channel, and
// needs its worker's guard.
#pragma once

#include "connect/address_pairs.hpp"
#include "connect/connection.hpp"

namespace weft {

class Joiner {
 public:
  // The references must outlive the joiner.
  struct Request {
    const Hello& ours;
    std::uint64_t worker;
    const Tls::Key& listener_key;  // opens the peer's listener
    const Tls::Key& session_key;
    const LinkType& type;
    Link& link;
    const std::string& port;  // as in HandshakeInfo
    RailId rail;
  };

  // `on_ready` is called when advance() may have news. Throws Error.
  Joiner(const Request& request, const AddressPair& addresses, Reactor& reactor, Reactor::Handler on_ready);

  // Returns the rail once the peer has been told to take it. Throws Error: peer_closed if the peer has no such session,
  // and unsupported if another worker listens there.
  std::optional<NewRail> advance();
  bool connected() const { return handshake_.connected() || handshake_.hung_up(); }  // or has been
  bool has_heard() const { return handshake_.has_heard(); }
  bool probing() const { return answered_; }  // advance() must then be called without `on_ready`
  Time began() const { return began_; }

 private:
  void propose();
  void on_reply(Handshake::Message reply);

  const Request request_;
  const Time began_ = Clock::now();
  Handshake handshake_;
  std::unique_ptr<Channel> channel_;
  bool answered_ = false;
};

}  // namespace weft

// Owns a worker's endpoints, and the connections that they use. Members need the worker's lock, and run none of the
// program's code.
#pragma once

#include <deque>
#include <unordered_map>

#include "front/ucp/connection.hpp"

namespace weft::ucp {

class Endpoints {
 public:
  Endpoints(Worker& worker, front::Endpoint core);

  // ---- Making and removing

  // The next address endpoint to that worker. With no `loopback`, those of a worker to itself pair with each other.
  Endpoint& open(const Contact& contact, bool loopback, const ucp_ep_params_t& params);
  // Runs `connect` on a new socket endpoint, which is removed again if that throws.
  Endpoint& open(const ucp_ep_params_t& params, const std::function<void(Endpoint&)>& connect);
  // Gives a socket endpoint that conversation, in place of any other.
  Connection& attach(Endpoint& endpoint, front::Peer peer);
  // The peer has gone. It destroys `connection`.
  void end(Connection& connection, Errc error);
  void remove(Endpoint& endpoint);
  // So that its peer's death is noticed even while nothing is sent.
  void watch(const Endpoint& endpoint);

  // ---- Finding

  Endpoint* find(std::uint64_t serial);
  Endpoint* find(PeerRef peer, std::uint32_t number) const;  // it calls nothing of the core's
  Connection& connection(front::Peer peer);
  // For a message that wants an answer. An address endpoint is made if need be; a socket endpoint may be gone.
  Endpoint* for_reply(front::Peer peer, std::uint32_t number);
  // In the handler of a message with a stream's bytes.
  void deliver_stream(front::Peer peer, std::uint32_t number, front::Message message);
  void note_readable(Endpoint& endpoint);
  // One whose stream has had data since it was last returned, and can give it now; or null.
  Endpoint* next_readable();

  // ---- All at once

  void flush(Request& whole);
  // An access of this endpoint's may still run when the call that posts it returns.
  void note_access(Endpoint& endpoint) {
    if (!endpoint.Hook<Unfenced>::is_linked()) unfenced_.push_back(endpoint);
  }
  void fence();
  std::size_t size() const { return all_.size(); }

 private:
  Endpoint& make(Endpoint::Origin origin);
  Endpoint& numbered(Connection& connection, std::uint32_t number);
  void detach(Endpoint& endpoint);
  void retire(Endpoint& endpoint);
  void forget_oldest(ucs_status_t turn);
  void on_peer(front::Request event);

  Worker& worker_;
  const front::Endpoint core_;
  std::uint64_t last_serial_ = 0;
  std::unordered_map<std::uint64_t, Connection> connections_;  // by the peer's id
  std::map<std::uint64_t, Endpoint> all_;                      // by serial
  List<Endpoint, Stream> readable_;
  List<Endpoint, Unfenced> unfenced_;
  std::deque<std::uint64_t> retired_;  // reply endpoints that have ended, but whose handles the program may still hold
};

}  // namespace weft::ucp

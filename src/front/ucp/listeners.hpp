// The server's side of connections by socket address: a worker's listeners, and the clients that it has accepted from
// the listeners of other workers. Members need the worker's lock.
#pragma once

#include <list>

#include "front/ucp/endpoints.hpp"
#include "front/ucp/greeting.hpp"

namespace weft::ucp {

struct Listener {
  Worker* worker;
  SocketAddress address;
  OwnPort port;
  ucp_listener_conn_handler_t on_request;
  ucp_listener_accept_handler_t on_accepted;
};

// The program owns it, until it creates an endpoint from it or rejects it.
struct ConnectionRequest {
  const Worker* worker;  // the listener's
  front::Peer peer;
  Endpoint::Sockets sockets;
  std::optional<std::uint64_t> client_id;
};

class Listeners {
 public:
  Listeners(Worker& worker, front::Endpoint core);
  Listeners(const Listeners&) = delete;
  Listeners& operator=(const Listeners&) = delete;
  ~Listeners();

  Listener& open(const SocketAddress& address, const ucp_listener_params_t& params);
  void close(Listener& listener);
  // The request may be of any worker's listener.
  Endpoint& accept(const ConnectionRequest& request, const ucp_ep_params_t& params);

 private:
  // A client that has been referred to this worker, and has not come yet.
  struct Expected {
    void on_timeout(front::Request /*timer*/) { listeners->give_up(*this); }

    Listeners* listeners;
    std::uint64_t ticket;
    std::uint64_t endpoint;  // its serial, since the program may close it meanwhile
    front::Request timer;
  };

  struct Waiting {
    const Listener* listener;
    ConnectionRequest request;
  };

  void on_request(front::Request event);
  void call_handlers();
  const Listener* listener_for(const Greeting& greeting) const;
  void admit(Endpoint& endpoint, front::Peer peer);
  void refer(Endpoint& endpoint, front::Peer peer);
  void admit_referred(front::Peer peer, std::uint64_t ticket);
  void give_up(Expected& client);

  Worker& worker_;
  const front::Endpoint core_;
  std::list<Listener> listeners_;
  std::list<Waiting> waiting_;
  ClientAddresses clients_;
  Request turn_;  // due while any wait. A handler runs outside the core's callbacks, so that it can drive the worker
  std::map<std::uint64_t, Expected> expected_;  // by ticket
};

}  // namespace weft::ucp

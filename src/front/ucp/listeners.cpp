// Implements Listeners.
#include "front/ucp/listeners.hpp"

#include "front/ucp/worker.hpp"

namespace weft::ucp {

Listeners::Listeners(Worker& worker, front::Endpoint core) : worker_(worker), core_(core) {
  core_.on_request(front::method_callback<&Listeners::on_request>(*this));
  turn_.callback.send = [](void* /*request*/, ucs_status_t /*status*/, void* self) {
    static_cast<Listeners*>(self)->call_handlers();
  };
  turn_.user_data = this;
}

Listeners::~Listeners() {
  for (const auto& [ticket, client] : expected_) client.timer.release();
  while (!listeners_.empty()) close(listeners_.front());
}

Listener& Listeners::open(const SocketAddress& address, const ucp_listener_params_t& params) {
  const bool asks = given(params, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER);
  const bool accepts = given(params, UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER);
  if (asks == accepts || (asks ? params.conn_handler.cb == nullptr : params.accept_handler.cb == nullptr)) {
    refuse(UCS_ERR_INVALID_PARAM, "a listener needs either a conn_handler or an accept_handler");
  }
  Options options = worker_.setup().options;
  options.listen = address.str();
  options.settings["advertise"] = "none";
  std::list<Listener> made{{&worker_, {}, {}, {}, {}}};  // first, so that nothing can fail once the port is open
  Listener& listener = made.front();
  listener.port = worker_.core().open_port(options);
  listener.address = address.with_port(listener.port.number);
  if (asks) listener.on_request = params.conn_handler;
  if (accepts) listener.on_accepted = params.accept_handler;
  listeners_.splice(listeners_.end(), made);
  return listener;
}

void Listeners::close(Listener& listener) {
  worker_.core().close_port(listener.port);
  waiting_.remove_if([&](const Waiting& each) {
    if (each.listener == &listener) each.request.peer.reject(Rejection().bytes());
    return each.listener == &listener;
  });
  listeners_.remove_if([&](const Listener& each) { return &each == &listener; });
}

// The core does not say through which port a request has come. A client that has just dialled an address that no
// listener has must have been forwarded; one on an older session may mean a listener that has closed since.
const Listener* Listeners::listener_for(const Greeting& greeting) const {
  const Listener* best = greeting.fresh && !listeners_.empty() ? &listeners_.front() : nullptr;
  for (const Listener& each : listeners_) {
    if (each.address == greeting.dialled) return &each;
    if (each.address.wildcard() && each.address.port() == greeting.dialled.port()) best = &each;
  }
  return best;
}

void Listeners::on_request(front::Request event) {
  const front::Peer peer(event.outcome().peer);
  if (peer.status().ended) return;
  Greeting greeting;
  if (guarded([&] { greeting = Greeting::read(peer.private_data()); }, "a client's request") != UCS_OK) {
    return peer.turn_away();
  }
  if (greeting.ticket != 0) return admit_referred(peer, greeting.ticket);
  const Listener* const listener = listener_for(greeting);
  if (listener == nullptr) return peer.turn_away();

  const SocketAddress remote = peer.remote();
  const bool own_socket = remote.family() != AF_UNSPEC && greeting.fresh;
  const SocketAddress& host = remote.family() != AF_UNSPEC ? remote : greeting.dialled;
  const ClientAddresses::Lease client = clients_.take(own_socket ? remote : host.with_port(0));
  const Endpoint::Sockets sockets{listener->address.wildcard() ? greeting.dialled : listener->address, *client, client};
  waiting_.push_back({listener, {&worker_, peer, sockets, greeting.client_id}});
  worker_.requests().make_due(turn_);
}

void Listeners::call_handlers() {
  while (!waiting_.empty()) {
    const auto [listener, request] = waiting_.front();
    waiting_.pop_front();
    if (!waiting_.empty()) worker_.requests().make_due(turn_);  // in case this one throws, or waits for the next
    if (const ucp_listener_conn_handler_t handler = listener->on_request; handler.cb != nullptr) {
      handler.cb(reinterpret_cast<ucp_conn_request_h>(new ConnectionRequest(request)), handler.arg);
    } else {
      listener->on_accepted.cb(accept(request, {}).handle(), listener->on_accepted.arg);
    }
  }
}

Endpoint& Listeners::accept(const ConnectionRequest& request, const ucp_ep_params_t& params) {
  return worker_.endpoints().open(params, [&](Endpoint& endpoint) {
    endpoint.set_sockets(request.sockets);
    request.worker == &worker_ ? admit(endpoint, request.peer) : refer(endpoint, request.peer);
  });
}

void Listeners::admit(Endpoint& endpoint, front::Peer peer) {
  Connection& connection = worker_.endpoints().attach(endpoint, peer);
  if (!peer.accept(core_, acceptance(endpoint.sockets().remote))) {
    return worker_.endpoints().end(connection, peer.status().error);
  }
  endpoint.establish();
  connection.watch(core_);
}

// A conversation cannot move to another worker, so the client is asked to come again, to this one.
void Listeners::refer(Endpoint& endpoint, front::Peer peer) {
  const std::uint64_t ticket = random_value<std::uint64_t>() | 1;
  const Buffer answer = Rejection{ticket, worker_.core().contact()}.bytes();
  const front::Request timer = worker_.core().timer(worker_.core().peer_timeout());
  Expected& client = expected_[ticket] = {this, ticket, endpoint.serial(), timer};
  timer.report_to(front::method_callback<&Expected::on_timeout>(client));
  peer.reject(answer);
}

void Listeners::admit_referred(front::Peer peer, std::uint64_t ticket) {
  const auto client = expected_.extract(ticket);
  if (client) client.mapped().timer.release();
  Endpoint* const endpoint = client ? worker_.endpoints().find(client.mapped().endpoint) : nullptr;
  endpoint != nullptr && !endpoint->ended() ? admit(*endpoint, peer) : peer.reject(Rejection().bytes());
}

void Listeners::give_up(Expected& client) {
  Endpoint* const endpoint = worker_.endpoints().find(client.endpoint);
  expected_.erase(std::uint64_t{client.ticket});
  if (endpoint == nullptr) return;
  worker_.core().log().warn(
      "the client at {} was accepted by another worker than the listener's, but has not come to "
      "it within WEFT_PEER_TIMEOUT",
      endpoint->sockets().remote.str());
  endpoint->end(UCS_ERR_ENDPOINT_TIMEOUT, false);
}

}  // namespace weft::ucp

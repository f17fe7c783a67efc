// Implements client.hpp.
#include "front/ucp/client.hpp"

#include "front/ucp/greeting.hpp"
#include "front/ucp/worker.hpp"

namespace weft::ucp {
namespace {

void ask(Endpoint& endpoint, const Contact& contact, const Greeting& greeting);

void ask_listener(Endpoint& endpoint, Greeting greeting) {
  const Contact contact = Contact::at(greeting.dialled);
  greeting.fresh |= endpoint.worker().core_endpoint().connect(contact).status().worker == 0;
  ask(endpoint, contact, greeting);
}

void take_answer(Endpoint& endpoint, Greeting greeting, Errc error) {
  if (endpoint.ended()) return;  // the callbacks of its forced close are running
  const front::Peer peer = endpoint.peer();
  const Buffer data = peer.private_data();
  if (error == no_error) {
    // A conversation that has ended already has no data any more.
    if (!data.empty()) endpoint.set_sockets({read_acceptance(data), greeting.dialled});
    endpoint.establish();
    return endpoint.worker().endpoints().watch(endpoint);
  }
  if (!data.empty() && greeting.ticket == 0) {
    const Rejection rejection = Rejection::read(data);
    greeting.ticket = rejection.ticket;
    if (rejection.ticket != 0) return ask(endpoint, rejection.worker, greeting);
  }
  if (data.empty() && !greeting.fresh && greeting.ticket == 0) {
    greeting.fresh = true;  // the session was with a worker that no longer listens there, and another may
    return ask_listener(endpoint, greeting);
  }
  const Log& log = endpoint.worker().core().log();
  if (data.empty()) {
    log.warn("{}", peer.describe(error));
    return endpoint.end(error == Errc::unreachable ? UCS_ERR_NOT_CONNECTED : status_of(error), false);
  }
  log.info("the listener at {} has rejected this client", greeting.dialled.str());
  endpoint.end(UCS_ERR_REJECTED, false);
}

void ask(Endpoint& endpoint, const Contact& contact, const Greeting& greeting) {
  Worker& worker = endpoint.worker();
  worker.core_endpoint().connect(contact);  // so that the session outlives this endpoint: others may come to use it
  const front::Peer peer = worker.core_endpoint().request(contact, greeting.bytes());
  worker.endpoints().attach(endpoint, peer).on_answer = [&endpoint, greeting](Errc error) {
    const ucs_status_t status = guarded([&] { take_answer(endpoint, greeting, error); }, "a connection to a listener");
    if (status == UCS_OK) return;
    endpoint.peer().abort();
    endpoint.end(status, false);
  };
}

}  // namespace

void dial(Endpoint& endpoint, const SocketAddress& server, std::optional<std::uint64_t> client_id) {
  endpoint.set_sockets({{}, server});
  ask_listener(endpoint, {.dialled = server, .client_id = client_id});
}

}  // namespace weft::ucp

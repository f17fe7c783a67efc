// FI_EP_MSG. A connection is set up by active messages:
//
//   client    -> passive endpoint   request   header: the client's name      payload: the connection data
//   passive   -> client             accept    header: the acceptor's address payload: the connection data
//                                or reject                                   payload: the connection data
//   client    -> acceptor           hello
//
// So only the client ever dials, and each end's one peer is the other.
#pragma once

#include <list>

#include "front/ofi/endpoint.hpp"

namespace weft::provider {

class PassiveEndpoint;

// Whom to answer. It is a libfabric object while it waits in a passive endpoint, and then moves to its acceptor.
struct Request : fid {
  // False if the passive endpoint has closed. Needs no Scope.
  bool answer(Handler handler, ConstSpan header, ConstSpan data) const;

  PassiveEndpoint* owner;  // null once that has closed
  std::weak_ptr<Engine> engine;
  PeerRef client;
};

class PassiveEndpoint : public Object<fid_pep, FI_CLASS_PEP> {
 public:
  PassiveEndpoint(Fabric& fabric, const fi_info& info, void* context);
  ~PassiveEndpoint();

  int bind(struct fid* other, std::uint64_t flags);
  int set_name(void* address, std::size_t size);
  int get_name(void* address, std::size_t* size);
  int listen();
  int reject(struct fid* handle, const void* data, std::size_t size);

  Request take(const struct fid* handle);  // refuses one that does not wait here
  // Frees its address, for an active endpoint to take.
  SocketAddress give_up_address();

 private:
  void on_request(const Arrival& message);

  const Use<Fabric> fabric_;
  const Info info_;
  Port port_;
  Use<EventQueue> events_;
  bool listening_ = false;
  std::list<Request> requests_;
};

// What a connected endpoint has beyond the others.
class Connection {
 public:
  Connection(ActiveEndpoint& endpoint, const fi_info& info);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  void connect(const void* address, ConstSpan data);
  void accept(ConstSpan data);
  void shut_down();
  int get_peer(void* address, std::size_t* size) const;
  void on_message(const Arrival& message);

  std::optional<Name> shown_name;  // an acceptor goes by the name that its client dialled, as a socket does

 private:
  enum class State : std::uint8_t { idle, requesting, greeting, accepting, connected, ended };

  void begin(State state, std::initializer_list<Handler> handlers);
  void greet(const Arrival& acceptance);
  void establish(PeerRef peer, ConstSpan data);
  void on_peer(const Operation& event);
  // Reports a connection that failed to come about, or the end of one that had.
  void end(Errc cause, ConstSpan data = {});

  ActiveEndpoint& endpoint_;
  State state_ = State::idle;
  std::optional<Request> request_;  // until it has been answered
  std::optional<Name> peer_name_;
  PeerRef peer_;              // the passive endpoint while `requesting`, and then the other end
  Buffer accepted_data_;      // while `greeting`
  std::optional<Timer> due_;  // while `accepting`
};

}  // namespace weft::provider

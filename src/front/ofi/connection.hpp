// One end of an FI_EP_MSG connection: it requests or accepts it, and writes its events. It owns the state of that
// exchange, and tells its endpoint's PeerMap of the one peer. Every call needs the fabric's mutex.
//
// A connection is a conversation. An acceptor is on its passive endpoint's worker, and a fabric's clients share one, so
// a connection costs no thread, port or descriptor. Only a peer without conversations costs a worker of its own.
#pragma once

#include <optional>

#include "front/ofi/connection_protocol.hpp"
#include "front/ofi/passive_endpoint.hpp"
#include "front/ofi/reporter.hpp"

namespace weft::provider {

class Connection {
 public:
  // It takes the request, or the address, that `info.handle` names, and sets `port` up for that.
  Connection(struct fid& endpoint, const Mutex& mutex, const fi_info& info, Port& port, PeerMap& peers,
             Reporter& reporter);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // It accepts a peer without conversations, which will dial a worker that is this endpoint's alone.
  bool needs_own_worker() const { return request_ && !request_->is_conversation; }
  // An acceptor goes by the name that its client dialled, as a socket does.
  const std::optional<Name>& shown_name() const { return shown_name_; }
  // To be called when the endpoint is enabled, and before any of the next four.
  void start(front::Endpoint core, EventQueue& events);
  // It writes no more events.
  void stop();

  // Each of these two first refuses a call that is out of turn, and then has `enable` called.
  void connect(const void* address, ConstSpan data, const std::function<void()>& enable);
  void accept(ConstSpan data, const std::function<void()>& enable);
  void shut_down();
  int get_peer(void* address, std::size_t* size) const;

 private:
  enum class State : std::uint8_t { idle, requesting, greeting, accepting, connected, ended };

  // A client's side of the older protocol, up to the answer.
  struct OlderRequest {
    SharedWorker worker;
    Attachment attachment;
  };

  void request();
  void on_peer(front::Request event);
  void establish(front::Peer peer, ConstSpan data);
  // Reports a connection that failed to come about, or the end of one that had.
  void end(Errc cause, ConstSpan data = {});
  void await(front::Request request, CompletionCallback callback);
  void stop_awaiting();

  void request_by_older_protocol();
  void on_older_step(front::Request request);
  void on_older_answer(front::Request event);
  void accept_by_older_protocol(ConstSpan data);
  void on_hello(front::Request event);

  struct fid& endpoint_;
  Port& port_;
  PeerMap& peers_;
  Reporter& reporter_;
  front::Endpoint core_;
  EventQueue* events_ = nullptr;
  State state_ = State::idle;
  std::optional<ConnectionRequest> request_;  // until it has been answered
  std::optional<Name> shown_name_;
  std::optional<Name> peer_name_;
  front::Peer peer_;                 // whose end would be the connection's
  bool over_known_session_ = false;  // its request went to a worker that was reached before
  Buffer sent_data_;
  Buffer accepted_data_;  // while `greeting`
  front::Request step_;   // of the older protocol, which it waits for
  std::optional<OlderRequest> older_request_;
};

}  // namespace weft::provider

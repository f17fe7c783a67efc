// Implements Connection.
#include "front/ofi/connection.hpp"

namespace weft::provider {

Connection::Connection(struct fid& endpoint, const Mutex& mutex, const fi_info& info, Port& port, PeerMap& peers,
                       Reporter& reporter)
    : endpoint_(endpoint), port_(port), peers_(peers), reporter_(reporter) {
  if (info.dest_addr != nullptr && info.dest_addrlen == port.format().size()) {
    peer_name_ = port.format().read(info.dest_addr);
  }
  if (info.handle == nullptr) return;
  const bool requested = info.handle->fclass == FI_CLASS_CONNREQ;
  if (!requested && info.handle->fclass != FI_CLASS_PEP) refuse(FI_EINVAL, "the handle is of the wrong class");
  PassiveEndpoint* const passive =
      requested ? static_cast<ConnectionRequest*>(info.handle)->owner : &behind<PassiveEndpoint>(info.handle);
  if (passive == nullptr) refuse(FI_ECONNABORTED, "the passive endpoint that had this request has been closed");
  if (&passive->mutex != &mutex) refuse(FI_EINVAL, "the handle belongs to another fabric");
  if (!requested) {
    port.set_source(passive->give_up_address());
    return;
  }
  std::size_t size = sizeof(Name);
  passive->get_name(shown_name_.emplace().data(), &size);
  request_ = passive->take(info.handle);
  if (request_->is_conversation) port.set_worker(request_->worker.lock());
  if (port.format().id != own_format) port.set_source(port.source().with_port(0));
}

Connection::~Connection() {
  stop();
  if (request_) request_->reject({});
}

void Connection::start(front::Endpoint core, EventQueue& events) {
  core_ = core;
  events_ = &events;
  core.on_peer(front::method_callback<&Connection::on_peer>(*this));
}

void Connection::stop() {
  state_ = State::ended;
  stop_awaiting();
}

void Connection::connect(const void* address, ConstSpan data, const std::function<void()>& enable) {
  if (request_) refuse(FI_EOPBADSTATE, "the endpoint was opened to accept a request");
  const Name name = address == nullptr && peer_name_ ? *peer_name_ : port_.format().read(address);
  port_.format().contact(name);  // refuses a malformed one
  if (state_ != State::idle) refuse(FI_EOPBADSTATE, "an endpoint can be connected only once");
  enable();
  peer_name_ = name;
  sent_data_.assign(data.begin(), data.end());
  port_.worker().stop_listening();
  port_.worker().progress();  // so that it is known if an earlier listener at that address has gone
  request();
  over_known_session_ = !peer_.status().link.empty();
  state_ = State::requesting;
}

void Connection::request() {
  const Format& format = port_.format();
  const Name own_name = port_.name();
  peer_ = core_.request(format.contact(*peer_name_), Writer().blob(format.bytes(own_name)).raw(sent_data_).take());
}

void Connection::accept(ConstSpan data, const std::function<void()>& enable) {
  if (!request_) refuse(FI_EOPBADSTATE, "the endpoint was not opened with the fi_info of an FI_CONNREQ");
  enable();
  state_ = State::accepting;
  if (!request_->is_conversation) return accept_by_older_protocol(data);
  peer_ = std::exchange(request_, {})->client;
  if (!peer_.accept(core_, data)) end(peer_.status().error);
}

void Connection::on_peer(front::Request event) {
  const Errc error = event.outcome().error;
  const PeerRef about = event.outcome().peer;
  if (about.slot != peer_.ref().slot || about.id != peer_.ref().id || state_ == State::ended) return;
  const bool asked_by_conversation = state_ == State::requesting && !older_request_;
  if (asked_by_conversation && error == Errc::unsupported) return request_by_older_protocol();
  // That worker has stopped listening, but lives on for its connections. Another may listen at its address by now.
  if (asked_by_conversation && error == Errc::unreachable && std::exchange(over_known_session_, false)) {
    if (attempt([this] { request(); }) != 0) end(Errc::out_of_resources);
    return;
  }
  const Buffer answer = asked_by_conversation ? peer_.private_data() : Buffer();
  if (error != no_error) return end(error, peers_data(answer));
  if (asked_by_conversation || state_ == State::accepting) establish(peer_, peers_data(answer));
}

void Connection::establish(front::Peer peer, ConstSpan data) {
  state_ = State::connected;
  peer_ = peer;
  peers_.set_only_peer(peer);
  events_->push(FI_CONNECTED, endpoint_, data);
}

void Connection::end(Errc cause, ConstSpan data) {
  const State before = state_;
  stop();
  if (before == State::connected) {
    events_->push(FI_SHUTDOWN, endpoint_);
    return reporter_.outstanding().cancel_all();  // the receives from before there was a peer to name
  }
  int error = fabric_errno(cause);
  // As with a socket: a rejection, and a port where nobody listens.
  if (before == State::requesting && (cause == Errc::peer_closed || cause == Errc::unreachable))
    error = FI_ECONNREFUSED;
  // The client never confirmed. `prov_errno` says why.
  if (before == State::accepting && cause != Errc::cancelled) error = FI_ETIMEDOUT;
  events_->push_error(endpoint_, error, cause, data);
}

void Connection::shut_down() {
  if (state_ == State::idle) refuse(FI_ENOTCONN, "the endpoint is not connected");
  if (state_ != State::connected) stop();
  reporter_.outstanding().cancel_all();
  if (peer_) let_run(peer_.close());
}

int Connection::get_peer(void* address, std::size_t* size) const {
  if (state_ != State::connected || !peer_name_) refuse(FI_ENOTCONN, "the endpoint is not connected");
  return port_.format().write(*peer_name_, address, size);
}

// ---- The older protocol

void Connection::await(front::Request request, CompletionCallback callback) {
  stop_awaiting();
  step_ = request;
  request.on_done(callback);
}

void Connection::stop_awaiting() {
  if (step_) std::exchange(step_, {}).release();
}

// The answer does not say which request it is for, so each request needs a worker of its own.
void Connection::request_by_older_protocol() {
  const auto ask = [this] {
    const Options options{.listen = "127.0.0.1:0", .secret = port_.options().secret};
    const SharedWorker worker = open_worker(options, *front::Owned(front::Registry::open(true)), false);
    (*worker)->stop_listening();
    older_request_.emplace(worker, Attachment(*events_, **worker));
    const front::Endpoint asker = (*worker)->first_endpoint();
    asker.on_peer(front::method_callback<&Connection::on_peer>(*this));
    for (const Handler answer : {Handler::accept, Handler::reject}) {
      on_message(asker, answer, front::method_callback<&Connection::on_older_answer>(*this));
    }
    peer_ = asker.connect(port_.format().contact(*peer_name_));
    const Name own_name = port_.name();
    await(send_step(peer_, Handler::request, Until::delivered, port_.format().bytes(own_name), sent_data_),
          front::method_callback<&Connection::on_older_step>(*this));
  };
  if (attempt(ask) != 0) end(Errc::out_of_resources);
}

// The request or the hello has been delivered, or has failed; or an acceptor has waited too long for the hello.
void Connection::on_older_step(front::Request request) {
  if (request.outcome().error != no_error) return end(request.outcome().error);
  if (state_ == State::greeting) establish(peer_, accepted_data_);
}

void Connection::on_older_answer(front::Request event) {
  if (state_ != State::requesting) return;
  const front::Message answer = event.message();
  const ConstSpan data = peers_data(answer.payload());
  let_run(peer_.close());
  if (static_cast<Handler>(answer.info().tag) == Handler::reject) return end(Errc::peer_closed, data);
  const auto greet = [&] {
    accepted_data_.assign(data.begin(), data.end());
    peer_ = core_.connect(Contact::from_bytes(answer.header()));
    state_ = State::greeting;
    await(send_step(peer_, Handler::hello, Until::delivered),
          front::method_callback<&Connection::on_older_step>(*this));
  };
  if (attempt(greet) != 0) end(Errc::peer_failed);
}

void Connection::accept_by_older_protocol(ConstSpan data) {
  const ConnectionRequest request = *std::exchange(request_, {});
  const SharedWorker listener = request.worker.lock();
  if (!listener) return end(Errc::cancelled);
  const front::Worker worker = port_.worker();
  on_message(core_, Handler::hello, front::method_callback<&Connection::on_hello>(*this));
  send_step(request.client, Handler::accept, Until::buffer_free, worker.contact().bytes(), data).detach();
  await(worker.timer(worker.peer_timeout()), front::method_callback<&Connection::on_older_step>(*this));
}

void Connection::on_hello(front::Request event) {
  const front::Peer client(event.outcome().peer);
  if (state_ != State::accepting) return let_run(client.close());  // too late, but it takes itself for connected
  stop_awaiting();
  establish(client, {});
  port_.worker().stop_listening();
}

}  // namespace weft::provider

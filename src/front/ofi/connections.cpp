#include "front/ofi/connections.hpp"

namespace weft::provider {
namespace {

// Requests that the application has yet to answer. One more is rejected.
constexpr std::size_t backlog = 4096;

ConstSpan connection_data(const void* data, std::size_t size) {
  if (size > connection_data_size) {
    refuse(FI_EINVAL, "{} bytes of connection data; FI_OPT_CM_DATA_SIZE is {}", size, connection_data_size);
  }
  return {static_cast<const std::byte*>(data), size};
}

// What a peer has sent as connection data; nothing if that is too long to be any.
ConstSpan data_in(const Arrival& message) {
  if (message.body != Arrival::Body::here || message.size > connection_data_size) return {};
  return {message.payload(), message.size};
}

Operation* send_step(Session& session, Handler handler, Until until, ConstSpan header = {}, ConstSpan data = {}) {
  const iovec payload{const_cast<std::byte*>(data.data()), data.size()};
  return session.send({Space::active, static_cast<std::uint64_t>(handler), {.until = until, .copy = true}, header},
                      {&payload, 1});
}

void let_run(Operation* operation) {
  if (operation != nullptr) operation->hub.abandon(*operation);
}

// Calls `body` with the endpoint's connection, under its lock.
template <class F>
int with_connection(fid_ep* handle, F body) {
  return attempt([&] {
    const Lock lock(endpoint_of(handle).mutex);
    body(endpoint_of(handle).connection());
  });
}

int close_request(fid* handle) {
  PassiveEndpoint* const owner = static_cast<Request*>(handle)->owner;
  return owner == nullptr ? 0 : Entry<&PassiveEndpoint::reject>::call(&owner->fid, handle, nullptr, 0);
}

fi_ops request_table = object_table(close_request);
// FI_BACKLOG is a hint.
fi_ops passive_base_table = object_table(
    close_entry<PassiveEndpoint>, Entry<&PassiveEndpoint::bind>::call,
    [](fid* /*handle*/, int command, void* /*argument*/) { return command == FI_BACKLOG ? 0 : -FI_ENOSYS; });
fi_ops_ep passive_table = {
    .size = sizeof(fi_ops_ep),
    .cancel = absent,
    .getopt =
        [](fid* /*handle*/, int level, int name, void* value, std::size_t* size) {
          const bool known = level == FI_OPT_ENDPOINT && name == FI_OPT_CM_DATA_SIZE;
          return known ? write_option(connection_data_size, value, size) : -FI_ENOPROTOOPT;
        },
    .setopt = [](auto... /*arguments*/) { return -FI_ENOPROTOOPT; },
    .tx_ctx = absent,
    .rx_ctx = absent,
    .rx_size_left = absent,
    .tx_size_left = absent,
};
fi_ops_cm passive_connection_table = {
    .size = sizeof(fi_ops_cm),
    .setname = Entry<&PassiveEndpoint::set_name>::call,
    .getname = Entry<&PassiveEndpoint::get_name>::call,
    .getpeer = absent,
    .connect = absent,
    .listen = Entry<&PassiveEndpoint::listen>::call,
    .accept = absent,
    .reject = Entry<&PassiveEndpoint::reject>::call,
    .shutdown = absent,
    .join = absent,
};

}  // namespace

fi_ops_cm connection_table = {
    .size = sizeof(fi_ops_cm),
    .setname = Entry<&ActiveEndpoint::set_name>::call,
    .getname = Entry<&ActiveEndpoint::get_name>::call,
    .getpeer =
        [](fid_ep* handle, void* address, std::size_t* size) {
          int result = 0;
          const int error = with_connection(handle, [&](Connection& it) { result = it.get_peer(address, size); });
          return error != 0 ? error : result;
        },
    .connect =
        [](fid_ep* handle, const void* address, const void* data, std::size_t size) {
          return with_connection(handle, [&](Connection& it) { it.connect(address, connection_data(data, size)); });
        },
    .listen = absent,
    .accept =
        [](fid_ep* handle, const void* data, std::size_t size) {
          return with_connection(handle, [&](Connection& it) { it.accept(connection_data(data, size)); });
        },
    .reject = absent,
    .shutdown = [](fid_ep* handle,
                   std::uint64_t /*flags*/) { return with_connection(handle, [](Connection& it) { it.shut_down(); }); },
    .join = absent,
};

Connection& ActiveEndpoint::connection() {
  if (!connection_) refuse(FI_ENOSYS, "only an FI_EP_MSG endpoint has a connection");
  return *connection_;
}

// ---- The listening side

bool Request::answer(Handler handler, ConstSpan header, ConstSpan data) const {
  const std::shared_ptr<Engine> listener = engine.lock();
  if (!listener) return false;
  listener->let_go([&] { let_run(send_step(listener->resolve(client), handler, Until::buffer_free, header, data)); });
  return true;
}

PassiveEndpoint::PassiveEndpoint(Fabric& fabric, const fi_info& info, void* context)
    : Object(fabric.mutex, passive_base_table, context),
      fabric_(use(fabric)),
      info_(copy_info(info)),
      port_(info, key_of(*info.domain_attr)) {
  ops = &passive_table;
  cm = &passive_connection_table;
}

PassiveEndpoint::~PassiveEndpoint() {
  if (!listening_) return;
  events_->detach(*port_.engine);
  events_->forget(fid);
  for (Request& request : requests_) request.owner = nullptr;
  if (!requests_.empty()) fabric_->remains.push_back(std::make_shared<std::list<Request>>(std::move(requests_)));
}

int PassiveEndpoint::bind(struct fid* other, std::uint64_t /*flags*/) {
  if (listening_) refuse(FI_EOPBADSTATE, "the endpoint listens already");
  if (other->fclass != FI_CLASS_EQ || &behind<EventQueue>(other).mutex != &mutex) {
    refuse(FI_EINVAL, "only an event queue of its fabric can be bound to a passive endpoint");
  }
  events_ = use(behind<EventQueue>(other));
  return 0;
}

int PassiveEndpoint::set_name(void* address, std::size_t size) {
  port_.set_name(address, size);
  return 0;
}

int PassiveEndpoint::get_name(void* address, std::size_t* size) {
  return port_.format.write(port_.name(), address, size);
}

int PassiveEndpoint::listen() {
  static constexpr CallbackType listener = {
      [](Operation& event, void* self) { static_cast<PassiveEndpoint*>(self)->on_request(*event.arrival); }};
  if (!events_) refuse(FI_ENOEQ, "a passive endpoint needs an event queue");
  Engine& engine = port_.start();
  events_->attach(engine);
  listening_ = true;
  const Engine::Scope scope(engine);
  engine.subscribe_active({&listener, this});
  engine.open_handler(static_cast<std::uint16_t>(Handler::request));
  return 0;
}

void PassiveEndpoint::on_request(const Arrival& message) {
  const Request request{{FI_CLASS_CONNREQ, nullptr, &request_table}, this, port_.engine, message.peer};
  if (requests_.size() >= backlog) {
    request.answer(Handler::reject, {}, {});
    return;
  }
  Info info = copy_info(*info_);
  info->handle = &requests_.emplace_back(request);
  info->addr_format = port_.format.id;
  // The acceptor listens as widely as this one does.
  const bool own = port_.format.id == own_format;
  const Name name = own ? port_.name() : name_of(port_.source.with_port(port_.engine->contact().port));
  assign(info->src_addr, info->src_addrlen, port_.format.bytes(name));
  const bool named = message.header().size() == port_.format.size();
  assign(info->dest_addr, info->dest_addrlen, named ? message.header() : ConstSpan());
  // A client may ask again as soon as it is connected. The acceptor's engine knows by then, and its event comes first.
  events_->progress();
  events_->push(FI_CONNREQ, fid, data_in(message), std::move(info));
}

Request PassiveEndpoint::take(const struct fid* handle) {
  const auto found = std::ranges::find_if(requests_, [&](const Request& request) { return &request == handle; });
  if (found == requests_.end()) refuse(FI_EINVAL, "the handle is not a request that waits at this passive endpoint");
  Request request = std::move(*found);
  requests_.erase(found);
  return request;
}

int PassiveEndpoint::reject(struct fid* handle, const void* data, std::size_t size) {
  const ConstSpan bytes = connection_data(data, size);
  take(handle).answer(Handler::reject, {}, bytes);
  return 0;
}

SocketAddress PassiveEndpoint::give_up_address() {
  if (listening_ || port_.format.id == own_format) {
    refuse(FI_EINVAL, "only a sockaddr can be taken from a passive endpoint, and only before fi_listen");
  }
  const SocketAddress address = port_.source.with_port(port_.start().contact().port);
  port_.stop();
  return address;
}

// ---- Each end of a connection

Connection::Connection(ActiveEndpoint& endpoint, const fi_info& info) : endpoint_(endpoint) {
  Port& port = endpoint.port_;
  if (info.dest_addr != nullptr && info.dest_addrlen == port.format.size())
    peer_name_ = port.format.read(info.dest_addr);
  if (info.handle == nullptr) return;
  const bool requested = info.handle->fclass == FI_CLASS_CONNREQ;
  if (!requested && info.handle->fclass != FI_CLASS_PEP) refuse(FI_EINVAL, "the handle is of the wrong class");
  if (requested && static_cast<Request*>(info.handle)->owner == nullptr) {
    refuse(FI_ECONNABORTED, "the passive endpoint that had this request has been closed");
  }
  PassiveEndpoint& passive =
      requested ? *static_cast<Request*>(info.handle)->owner : behind<PassiveEndpoint>(info.handle);
  if (&passive.mutex != &endpoint.mutex) refuse(FI_EINVAL, "the handle belongs to another fabric");
  if (!requested) {
    port.source = passive.give_up_address();
    return;
  }
  std::size_t size = sizeof(Name);
  passive.get_name(shown_name.emplace().data(), &size);
  request_ = passive.take(info.handle);
  if (port.format.id != own_format) port.source = port.source.with_port(0);
}

Connection::~Connection() {
  if (request_) request_->answer(Handler::reject, {}, {});
  if (due_) endpoint_.engine().let_go([this] { due_.reset(); });
}

void Connection::begin(State state, std::initializer_list<Handler> handlers) {
  static constexpr CallbackType peer_listener = {
      [](Operation& event, void* self) { static_cast<Connection*>(self)->on_peer(event); }};
  if (state_ != State::idle) refuse(FI_EOPBADSTATE, "an endpoint can be connected only once");
  endpoint_.enable();
  state_ = state;
  Engine& engine = endpoint_.engine();
  const Engine::Scope scope(engine);
  engine.subscribe_peers({&peer_listener, this});
  for (const Handler handler : handlers) engine.open_handler(static_cast<std::uint16_t>(handler));
}

void Connection::connect(const void* address, ConstSpan data) {
  static constexpr CallbackType listener = {[](Operation& request, void* context) {
    Connection& self = *static_cast<Connection*>(context);
    if (request.error != no_error && self.state_ == State::requesting) self.end(request.error);
  }};
  if (request_) refuse(FI_EOPBADSTATE, "the endpoint was opened to accept a request");
  Port& port = endpoint_.port_;
  const Name name = address == nullptr && peer_name_ ? *peer_name_ : port.format.read(address);
  const Contact contact = port.format.contact(name);
  begin(State::requesting, {Handler::accept, Handler::reject});
  peer_name_ = name;
  const Name own_name = port.name();
  Engine& engine = endpoint_.engine();
  const Engine::Scope scope(engine);
  engine.stop_listening();
  Session& session = engine.connect(contact);
  peer_ = session.ref();
  Operation* const sent = send_step(session, Handler::request, Until::delivered, port.format.bytes(own_name), data);
  if (sent != nullptr) follow(*sent, listener, this);
}

void Connection::accept(ConstSpan data) {
  static constexpr CallbackType overdue = {[](Operation& /*event*/, void* context) {
    Connection& self = *static_cast<Connection*>(context);
    if (self.state_ == State::accepting) self.end(Errc::timed_out);
  }};
  if (!request_) refuse(FI_EOPBADSTATE, "the endpoint was not opened with the fi_info of an FI_CONNREQ");
  begin(State::accepting, {Handler::hello});
  Engine& engine = endpoint_.engine();
  if (!std::exchange(request_, {})->answer(Handler::accept, engine.contact().bytes(), data)) {
    return end(Errc::cancelled);
  }
  const Engine::Scope scope(engine);
  due_.emplace(engine.reactor, [this, &engine] { follow(engine.finished_event({}), overdue, this); });
  due_->set(after(engine.settings.duration("peer_timeout")));
}

void Connection::on_message(const Arrival& message) {
  const auto handler = static_cast<Handler>(message.tag);
  if (state_ == State::accepting && handler == Handler::hello) return establish(message.peer, {});
  if (handler == Handler::hello) {  // too late, but its sender takes itself for connected
    const Engine::Scope scope(endpoint_.engine());
    return let_run(endpoint_.engine().resolve(message.peer).close());
  }
  if (state_ != State::requesting) return;
  {
    const Engine::Scope scope(endpoint_.engine());
    let_run(endpoint_.engine().resolve(peer_).close());
  }
  if (handler == Handler::reject) return end(Errc::peer_closed, data_in(message));
  if (attempt([&] { greet(message); }) != 0) end(Errc::peer_failed);
}

void Connection::greet(const Arrival& acceptance) {
  static constexpr CallbackType listener = {[](Operation& hello, void* context) {
    Connection& self = *static_cast<Connection*>(context);
    if (self.state_ != State::greeting) return;
    if (hello.error != no_error) return self.end(hello.error);
    self.establish(self.peer_, self.accepted_data_);
  }};
  const Contact acceptor = Contact::from_bytes(acceptance.header());
  const ConstSpan data = data_in(acceptance);
  accepted_data_.assign(data.begin(), data.end());
  state_ = State::greeting;
  Engine& engine = endpoint_.engine();
  const Engine::Scope scope(engine);
  Session& session = engine.connect(acceptor);
  peer_ = session.ref();
  Operation* const hello = send_step(session, Handler::hello, Until::delivered);
  follow(hello != nullptr ? *hello : engine.finished_event(peer_), listener, this);
}

void Connection::establish(PeerRef peer, ConstSpan data) {
  state_ = State::connected;
  peer_ = peer;
  endpoint_.peers_ = {peer};
  endpoint_.events_->push(FI_CONNECTED, endpoint_.fid, data);
  const Engine::Scope scope(endpoint_.engine());
  endpoint_.engine().stop_listening();
  due_.reset();
}

void Connection::on_peer(const Operation& event) {
  if (event.error != no_error && event.peer.id == peer_.id && state_ != State::ended) end(event.error);
}

void Connection::end(Errc cause, ConstSpan data) {
  const State before = std::exchange(state_, State::ended);
  if (before != State::connected) {
    // As with a socket: a rejection, and a port where nobody listens.
    const bool refused = before == State::requesting && (cause == Errc::peer_closed || cause == Errc::unreachable);
    return endpoint_.events_->push_error(endpoint_.fid, refused ? FI_ECONNREFUSED : fabric_errno(cause), cause, data);
  }
  endpoint_.events_->push(FI_SHUTDOWN, endpoint_.fid);
  const Engine::Scope scope(endpoint_.engine());
  endpoint_.cancel_transfers(nullptr);  // the receives from before there was a peer to name
}

void Connection::shut_down() {
  if (state_ == State::idle) refuse(FI_ENOTCONN, "the endpoint is not connected");
  if (state_ != State::connected) state_ = State::ended;
  Engine& engine = endpoint_.engine();
  {
    const Engine::Scope scope(engine);
    endpoint_.cancel_transfers(nullptr);
    engine.stop_listening();
    if (peer_.seat != nullptr) let_run(engine.resolve(peer_).close());
  }
  endpoint_.progress();  // writes the entries of what was cancelled
}

int Connection::get_peer(void* address, std::size_t* size) const {
  if (state_ != State::connected || !peer_name_) refuse(FI_ENOTCONN, "the endpoint is not connected");
  return endpoint_.port_.format.write(*peer_name_, address, size);
}

}  // namespace weft::provider

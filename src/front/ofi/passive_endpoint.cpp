// Implements PassiveEndpoint and ConnectionRequest.
#include "front/ofi/passive_endpoint.hpp"

#include <rdma/fi_cm.h>

#include "front/ofi/connection_protocol.hpp"
#include "front/ofi/tables.hpp"

namespace weft::provider {
namespace {

// Requests that the application has yet to answer. One more is rejected.
constexpr std::size_t backlog = 4096;

// For a request by the older protocol that arrives when the passive endpoint has closed.
constexpr CallbackType reject_older_request{[](front::Outcome& event, void* /*context*/) {
  send_step(front::Peer(event.peer), Handler::reject, Until::buffer_free).detach();
}};

int close_request(fid* handle) {
  PassiveEndpoint* const owner = static_cast<ConnectionRequest*>(handle)->owner;
  return owner == nullptr ? 0 : Entry<&PassiveEndpoint::reject>::call(&owner->fid, handle, nullptr, 0);
}

fi_ops request_table = object_table(close_request);
// FI_BACKLOG is a hint.
fi_ops passive_base_table = object_table(
    close_entry<PassiveEndpoint>, Entry<&PassiveEndpoint::bind>::call,
    [](fid* /*handle*/, int command, void* /*argument*/) { return command == FI_BACKLOG ? 0 : -FI_ENOSYS; });
fi_ops_ep passive_table = endpoint_table_with({
    .getopt =
        [](fid* /*handle*/, int level, int name, void* value, std::size_t* size) {
          const bool known = level == FI_OPT_ENDPOINT && name == FI_OPT_CM_DATA_SIZE;
          return known ? write_option(connection_data_size, value, size) : -FI_ENOPROTOOPT;
        },
});
fi_ops_cm passive_connection_table = connection_table_with({
    .setname = Entry<&PassiveEndpoint::set_name>::call,
    .getname = Entry<&PassiveEndpoint::get_name>::call,
    .listen = Entry<&PassiveEndpoint::listen>::call,
    .reject = Entry<&PassiveEndpoint::reject>::call,
});

}  // namespace

void ConnectionRequest::reject(ConstSpan data) const {
  const SharedWorker alive = worker.lock();
  if (!alive || client.inherited()) return;
  is_conversation ? client.reject(data) : send_step(client, Handler::reject, Until::buffer_free, {}, data).detach();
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
  if (!attachment_) return;
  events_->forget(fid);
  for (ConnectionRequest& request : requests_) {
    request.reject({});
    request.owner = nullptr;
  }
  if (!requests_.empty()) fabric_->keep(std::make_shared<std::list<ConnectionRequest>>(std::move(requests_)));
  const front::Worker worker = port_.worker();
  if (worker.inherited()) return;
  worker.stop_listening();
  worker.first_endpoint().on_request({});
  on_message(worker.first_endpoint(), Handler::request, {&reject_older_request});
}

int PassiveEndpoint::bind(struct fid* other, std::uint64_t /*flags*/) {
  if (attachment_) refuse(FI_EOPBADSTATE, "the endpoint listens already");
  if (other->fclass != FI_CLASS_EQ || &behind<EventQueue>(other).mutex != &mutex) {
    refuse(FI_EINVAL, "only an event queue of its fabric can be bound to a passive endpoint");
  }
  events_ = use(behind<EventQueue>(other));
  return 0;
}

void PassiveEndpoint::start() {
  if (port_.shared_worker()) return;
  // Its own endpoint serves no region. Each acceptor brings those of its domain.
  port_.set_worker(open_worker(port_.options(), *front::Owned(front::Registry::open(true)), true));
  // These run only once fi_listen has had the event queue drive the worker. Earlier requests wait for that.
  const front::Endpoint endpoint = port_.worker().first_endpoint();
  endpoint.on_request(front::method_callback<&PassiveEndpoint::on_conversation>(*this));
  on_message(endpoint, Handler::request, front::method_callback<&PassiveEndpoint::on_older_request>(*this));
}

int PassiveEndpoint::set_name(void* address, std::size_t size) {
  port_.set_name(address, size);
  start();
  return 0;
}

int PassiveEndpoint::get_name(void* address, std::size_t* size) {
  start();
  return port_.format().write(port_.name(), address, size);
}

int PassiveEndpoint::listen() {
  if (!events_) refuse(FI_ENOEQ, "a passive endpoint needs an event queue");
  if (attachment_) return 0;
  start();
  attachment_.emplace(*events_, port_.worker());
  return 0;
}

void PassiveEndpoint::on_conversation(front::Request event) {
  const front::Peer client(event.outcome().peer);
  const Buffer bytes = client.private_data();
  try {
    Reader reader(bytes);
    const ConstSpan name = reader.blob();
    offer(client, true, name, reader.rest());
  } catch (const Error&) {
    client.reject({});
  }
}

void PassiveEndpoint::on_older_request(front::Request event) {
  // Such a client may ask again as soon as it is connected. Its acceptor's worker knows by then, and that event comes
  // first.
  events_->progress();
  offer(front::Peer(event.outcome().peer), false, event.message().header(), event.message().payload());
}

void PassiveEndpoint::offer(front::Peer client, bool is_conversation, ConstSpan name, ConstSpan data) {
  const ConnectionRequest request{
      {FI_CLASS_CONNREQ, nullptr, &request_table}, this, port_.shared_worker(), client, is_conversation};
  if (requests_.size() >= backlog) return request.reject({});
  const Format& format = port_.format();
  Info info = copy_info(*info_);
  info->handle = &requests_.emplace_back(request);
  info->addr_format = format.id;
  // An acceptor that needs a worker of its own listens as widely as this one does.
  const Name own_name =
      format.id == own_format ? port_.name() : name_of(port_.source().with_port(port_.worker().contact().port));
  assign(info->src_addr, info->src_addrlen, format.bytes(own_name));
  assign(info->dest_addr, info->dest_addrlen, name.size() == format.size() ? name : ConstSpan());
  events_->push(FI_CONNREQ, fid, peers_data(data), std::move(info));
}

ConnectionRequest PassiveEndpoint::take(const struct fid* handle) {
  const auto found =
      std::ranges::find_if(requests_, [&](const ConnectionRequest& request) { return &request == handle; });
  if (found == requests_.end()) refuse(FI_EINVAL, "the handle is not a request that waits at this passive endpoint");
  ConnectionRequest request = std::move(*found);
  requests_.erase(found);
  return request;
}

int PassiveEndpoint::reject(struct fid* handle, const void* data, std::size_t size) {
  const ConstSpan bytes = connection_data(data, size);
  take(handle).reject(bytes);
  return 0;
}

SocketAddress PassiveEndpoint::give_up_address() {
  if (attachment_ || port_.format().id == own_format) {
    refuse(FI_EINVAL, "only a sockaddr can be taken from a passive endpoint, and only before fi_listen");
  }
  start();
  const SocketAddress address = port_.source().with_port(port_.worker().contact().port);
  port_.set_worker(nullptr);
  return address;
}

}  // namespace weft::provider

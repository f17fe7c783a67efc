// Implements ActiveEndpoint.
#include "front/ofi/endpoint.hpp"

#include <rdma/fi_collective.h>

namespace weft::provider {
namespace {

fi_ops endpoint_base_table = object_table(close_entry<ActiveEndpoint>, Entry<&ActiveEndpoint::bind>::call,
                                          Entry<&ActiveEndpoint::control>::call);
fi_ops_ep endpoint_table = {
    .size = sizeof(fi_ops_ep),
    .cancel = Entry<&ActiveEndpoint::cancel>::call,
    .getopt = Entry<&ActiveEndpoint::get_option>::call,
    .setopt = Entry<&ActiveEndpoint::set_option>::call,
    .tx_ctx = absent,
    .rx_ctx = absent,
    .rx_size_left = absent,
    .tx_size_left = absent,
};
fi_ops_collective collective_table = {
    sizeof(fi_ops_collective), absent, absent, absent, absent, absent, absent, absent, absent, absent, absent, absent};

fi_ops_cm connection_table = {
    .size = sizeof(fi_ops_cm),
    .setname = Entry<&ActiveEndpoint::set_name>::call,
    .getname = Entry<&ActiveEndpoint::get_name>::call,
    .getpeer = Entry<&ActiveEndpoint::get_peer>::call,
    .connect = Entry<&ActiveEndpoint::connect>::call,
    .listen = absent,
    .accept = Entry<&ActiveEndpoint::accept>::call,
    .reject = absent,
    .shutdown = Entry<&ActiveEndpoint::shut_down>::call,
    .join = absent,
};

// The notice that follows a peer's write with remote CQ data.
constexpr CallbackType written{[](front::Outcome& event, void* reporter) {
  const front::MessageInfo notice = front::Request(&event).message().info();
  static_cast<Reporter*>(reporter)->report_arrival(
      {.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, .data = notice.data.value_or(0)}, notice.peer);
}};

}  // namespace

ActiveEndpoint::ActiveEndpoint(Domain& domain, const fi_info& info, void* context)
    : Object(domain.mutex, endpoint_base_table, context),
      caps_(whole(&info).ep_attr->type == FI_EP_MSG ? info.caps & ~(FI_DIRECTED_RECV | FI_SOURCE) : info.caps),
      peers_(info.ep_attr->type == FI_EP_MSG),
      reporter_((caps_ & FI_SOURCE) != 0 ? &peers_ : nullptr),
      domain_(use(domain)),
      port_(info, domain.secret) {
  const fi_ep_attr& attributes = *info.ep_attr;
  if (attributes.tx_ctx_cnt > 1 || attributes.rx_ctx_cnt > 1) {
    refuse(FI_ENOSYS, "ep_attr->tx_ctx_cnt, rx_ctx_cnt: shared and scalable contexts are not supported");
  }
  check_flags("tx_attr->op_flags", info.tx_attr->op_flags, transmit_flags);
  check_flags("rx_attr->op_flags", info.rx_attr->op_flags, receive_flags);
  reporter_.transmit().defaults = info.tx_attr->op_flags;
  reporter_.reception().defaults = info.rx_attr->op_flags;
  ops = &endpoint_table;
  cm = &connection_table;
  msg = &message_table;
  rma = &rma_table;
  tagged = &tagged_table;
  atomic = &atomic_table;
  collective = &collective_table;
  if (attributes.type != FI_EP_MSG) return;
  if (&mutex != &domain.fabric->mutex) refuse(FI_EINVAL, "an FI_EP_MSG endpoint needs a domain opened for that type");
  connection_.emplace(fid, mutex, info, port_, peers_, reporter_);
}

ActiveEndpoint::~ActiveEndpoint() {
  if (connection_) connection_->stop();
  if (!core_) return;
  domain_->remove(*this);
  if (events_) events_->forget(fid);
  reporter_.stop();
  for (const auto& [context, message] : claims_) message.discard();
  if (worker_.inherited()) return;
  if (own_core_) {
    attachments_.clear();
    own_core_ = {};  // this drives the worker, for the other connections too
    domain_->access_counts().update();
    return;
  }
  const Counters done = worker_.counters();
  worker_.log().info("an endpoint closes after {} sends, {} writes, {} reads and {} atomics", done.messages_sent,
                     done.puts, done.gets, done.atomics);
}

int ActiveEndpoint::bind(struct fid* other, std::uint64_t flags) {
  if (enabled_) refuse(FI_EOPBADSTATE, "nothing can be bound to an endpoint once it is enabled");
  const auto of_this_domain = [this](auto& object, const char* what) -> auto& {
    if (object.domain != domain_) refuse(FI_EINVAL, "the {} belongs to another domain", what);
    return object;
  };
  switch (other->fclass) {
    case FI_CLASS_CQ: reporter_.bind(of_this_domain(behind<CompletionQueue>(other), "completion queue"), flags); break;
    case FI_CLASS_CNTR: reporter_.bind(of_this_domain(behind<Counter>(other), "counter"), flags); break;
    case FI_CLASS_AV: peers_.bind(of_this_domain(behind<AddressVector>(other), "address vector")); break;
    case FI_CLASS_EQ:
      if (!connection_) break;  // only connections have events
      if (&behind<EventQueue>(other).mutex != &mutex) refuse(FI_EINVAL, "the event queue belongs to another fabric");
      events_ = use(behind<EventQueue>(other));
      break;
    default: refuse(FI_EINVAL, "an object of class {} cannot be bound to an endpoint", other->fclass);
  }
  return 0;
}

// Gives it a worker, and so a name.
void ActiveEndpoint::start() {
  if (core_) return;
  const bool shares = connection_ && !connection_->needs_own_worker();
  if (!shares) {
    port_.set_worker(domain_->open_worker(port_.options()));
  } else if (!port_.shared_worker()) {
    port_.set_worker(domain_->fabric->client_worker(port_));
  }
  worker_ = port_.worker();
  if (shares) own_core_ = front::Owned(worker_.open_endpoint(domain_->registry()));
  core_ = shares ? *own_core_ : worker_.first_endpoint();
  peers_.start(worker_, core_);
  reporter_.start(core_);
}

void ActiveEndpoint::enable() {
  if (enabled_) return;
  if (connection_ && !events_) refuse(FI_ENOEQ, "a connected endpoint needs an event queue");
  if (!connection_ && !peers_.has_addresses()) {
    refuse(FI_ENOAV, "an endpoint that is not connected needs an address vector");
  }
  start();
  for (Waitable* const queue : std::initializer_list<Waitable*>{reporter_.transmit().queue.get(),
                                                                reporter_.reception().queue.get(), events_.get()}) {
    if (queue != nullptr) attachments_.emplace_back(*queue, worker_);
  }
  on_message(core_, Handler::written, {&written, &reporter_});
  if (connection_) connection_->start(core_, *events_);
  domain_->add(*this);
  enabled_ = true;
  lockless_ = !mutex.needed();
}

int ActiveEndpoint::control(int command, void* argument) {
  if (command == FI_ENABLE) {
    enable();
    return 0;
  }
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
  auto& flags = *static_cast<std::uint64_t*>(argument);
  const bool transmits = (flags & FI_TRANSMIT) != 0;
  if (transmits == ((flags & FI_RECV) != 0)) refuse(FI_EINVAL, "fi_control needs either FI_TRANSMIT or FI_RECV");
  Reporter::Direction& direction = transmits ? reporter_.transmit() : reporter_.reception();
  if (command == FI_GETOPSFLAG) {
    flags = direction.defaults;
  } else {
    check_flags("FI_SETOPSFLAG", flags, transmits ? FI_TRANSMIT | transmit_flags : FI_RECV | receive_flags);
    direction.defaults = flags & ~(FI_TRANSMIT | FI_RECV);
  }
  return 0;
}

int ActiveEndpoint::get_option(int level, int name, void* value, std::size_t* size) {
  if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
  if (name == FI_OPT_MIN_MULTI_RECV) return write_option(min_multi_receive_, value, size);
  return name == FI_OPT_CM_DATA_SIZE ? write_option(connection_data_size, value, size) : -FI_ENOPROTOOPT;
}

int ActiveEndpoint::set_option(int level, int name, const void* value, std::size_t size) {
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
  if (size != sizeof min_multi_receive_) refuse(FI_EINVAL, "FI_OPT_MIN_MULTI_RECV is a size_t");
  std::memcpy(&min_multi_receive_, value, size);
  return 0;
}

int ActiveEndpoint::set_name(void* address, std::size_t size) {
  // An acceptor is reached through its passive endpoint's port, whatever it is called.
  if (connection_ && connection_->shown_name() && !connection_->needs_own_worker() && !core_) return 0;
  port_.set_name(address, size);
  start();
  return 0;
}

int ActiveEndpoint::get_name(void* address, std::size_t* size) {
  if (connection_ && connection_->shown_name()) return port_.format().write(*connection_->shown_name(), address, size);
  start();
  return port_.format().write(port_.name(), address, size);
}

ssize_t ActiveEndpoint::cancel(void* context) {
  return context != nullptr && reporter_.outstanding().cancel(context) ? 0 : -FI_ENOENT;
}

front::Peer ActiveEndpoint::destination(const Post& post) {
  const front::Peer peer = peers_.destination(post.peer);
  if ((post.flags & FI_FENCE) != 0) peer.fence();
  return peer;
}

Connection& ActiveEndpoint::connection() {
  if (!connection_) refuse(FI_ENOSYS, "only an FI_EP_MSG endpoint has a connection");
  return *connection_;
}

int ActiveEndpoint::get_peer(void* address, std::size_t* size) { return connection().get_peer(address, size); }

int ActiveEndpoint::connect(const void* address, const void* data, std::size_t size) {
  connection().connect(address, connection_data(data, size), [this] { enable(); });
  domain_->access_counts().update();  // it has driven the worker
  return 0;
}

int ActiveEndpoint::accept(const void* data, std::size_t size) {
  connection().accept(connection_data(data, size), [this] { enable(); });
  return 0;
}

int ActiveEndpoint::shut_down(std::uint64_t /*flags*/) {
  connection().shut_down();
  progress();  // writes the entries of what was cancelled
  return 0;
}

}  // namespace weft::provider

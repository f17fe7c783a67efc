#include "front/ofi/endpoint.hpp"

#include <fmt/format.h>
#include <rdma/fi_collective.h>

#include "front/ofi/connections.hpp"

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

}  // namespace

const CallbackType ActiveEndpoint::transfer_listener = {
    [](Operation& operation, void* self) { static_cast<ActiveEndpoint*>(self)->transferred(operation); }};
const CallbackType ActiveEndpoint::active_listener = {
    [](Operation& event, void* self) { static_cast<ActiveEndpoint*>(self)->on_active(event); }};

ActiveEndpoint::ActiveEndpoint(Domain& domain, const fi_info& info, void* context)
    : Object(domain.mutex, endpoint_base_table, context),
      address_mask_(whole(&info).ep_attr->type == FI_EP_MSG ? 0 : ~fi_addr_t{0}),
      port_(info, domain.secret),
      caps_(info.ep_attr->type == FI_EP_MSG ? info.caps & ~(FI_DIRECTED_RECV | FI_SOURCE) : info.caps),
      domain_(use(domain)) {
  const fi_ep_attr& attributes = *info.ep_attr;
  if (attributes.tx_ctx_cnt > 1 || attributes.rx_ctx_cnt > 1) {
    refuse(FI_ENOSYS, "ep_attr->tx_ctx_cnt, rx_ctx_cnt: shared and scalable contexts are not supported");
  }
  check_flags("tx_attr->op_flags", info.tx_attr->op_flags, transmit_flags);
  check_flags("rx_attr->op_flags", info.rx_attr->op_flags, receive_flags);
  transmit.defaults = info.tx_attr->op_flags;
  reception.defaults = info.rx_attr->op_flags;
  ops = &endpoint_table;
  cm = &connection_table;
  msg = &message_table;
  rma = &rma_table;
  tagged = &tagged_table;
  atomic = &atomic_table;
  collective = &collective_table;
  if (attributes.type != FI_EP_MSG) return;
  if (&mutex != &domain.fabric->mutex) refuse(FI_EINVAL, "an FI_EP_MSG endpoint needs a domain opened for that type");
  connection_ = std::make_unique<Connection>(*this, info);
}

ActiveEndpoint::~ActiveEndpoint() {
  connection_.reset();
  if (!port_.engine) return;
  domain_->remove(*this);
  if (transmit.queue) transmit.queue->detach(engine());
  if (reception.queue) reception.queue->detach(engine());
  if (events_) {
    events_->detach(engine());
    if (enabled_) events_->domains.erase(events_->domains.find(domain_.get()));
    events_->forget(fid);
  }
  engine().let_go([this] {
    cancel_transfers(nullptr);
    for (const auto& [context, message] : claims_) engine().discard(*message);
    const Counters done = engine().counters();
    engine().log.info("an endpoint closes after {} sends, {} writes, {} reads and {} atomics", done.messages_sent,
                      done.puts, done.gets, done.atomics);
  });
}

void ActiveEndpoint::bind_queue(CompletionQueue& queue, std::uint64_t flags) {
  check_flags("fi_ep_bind", flags, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION);
  if (queue.domain != domain_) refuse(FI_EINVAL, "the completion queue belongs to another domain");
  for (const auto& [flag, direction] : {std::pair(FI_TRANSMIT, &transmit), std::pair(FI_RECV, &reception)}) {
    if ((flags & flag) == 0) continue;
    if (direction->queue) refuse(FI_EINVAL, "the endpoint has a completion queue for that direction already");
    direction->queue = use(queue);
    direction->forced = (flags & FI_SELECTIVE_COMPLETION) != 0 ? 0 : FI_COMPLETION;
  }
}

void ActiveEndpoint::bind_counter(Counter& counter, std::uint64_t flags) {
  constexpr std::array<std::uint64_t, kinds> flag_of{FI_SEND,  FI_RECV,        FI_READ,
                                                     FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE};
  check_flags("fi_ep_bind", flags, FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE);
  if (counter.domain != domain_) refuse(FI_EINVAL, "the counter belongs to another domain");
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    if ((flags & flag_of[kind]) == 0) continue;
    if (counters_[kind]) refuse(FI_EINVAL, "the endpoint has a counter for that kind of operation already");
    counters_[kind] = use(counter);
  }
  if ((flags & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0) domain_->counts_accesses = true;
}

int ActiveEndpoint::bind(struct fid* other, std::uint64_t flags) {
  if (enabled_) refuse(FI_EOPBADSTATE, "nothing can be bound to an endpoint once it is enabled");
  switch (other->fclass) {
    case FI_CLASS_CQ: bind_queue(behind<CompletionQueue>(other), flags); break;
    case FI_CLASS_CNTR: bind_counter(behind<Counter>(other), flags); break;
    case FI_CLASS_AV:
      if (behind<AddressVector>(other).domain != domain_) refuse(FI_EINVAL, "the address vector is another domain's");
      addresses_ = use(behind<AddressVector>(other));
      break;
    case FI_CLASS_EQ:
      if (!connection_) break;  // only connections have events
      if (&behind<EventQueue>(other).mutex != &mutex) refuse(FI_EINVAL, "the event queue belongs to another fabric");
      events_ = use(behind<EventQueue>(other));
      break;
    default: refuse(FI_EINVAL, "an object of class {} cannot be bound to an endpoint", other->fclass);
  }
  return 0;
}

void ActiveEndpoint::enable() {
  if (enabled_) return;
  if (connection_ && !events_) refuse(FI_ENOEQ, "a connected endpoint needs an event queue");
  if (!connection_ && !addresses_) refuse(FI_ENOAV, "an endpoint that is not connected needs an address vector");
  Engine& started = port_.start();
  if (transmit.queue) transmit.queue->attach(started);
  if (reception.queue) reception.queue->attach(started);
  if (events_) {
    events_->attach(started);
    events_->domains.insert(domain_.get());
  }
  domain_->add(*this);
  enabled_ = true;
  lockless_ = !mutex.needed();
  const Engine::Scope scope(started);
  started.subscribe_active({&active_listener, this});
  started.open_handler(static_cast<std::uint16_t>(Handler::written));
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
  Direction& direction = transmits ? transmit : reception;
  if (command == FI_GETOPSFLAG) {
    flags = direction.defaults;
  } else {
    check_flags("FI_SETOPSFLAG", flags, transmits ? FI_TRANSMIT | transmit_flags : FI_RECV | receive_flags);
    direction.defaults = flags & ~(FI_TRANSMIT | FI_RECV);
  }
  return 0;
}

int write_option(std::size_t option, void* value, std::size_t* size) {
  if (std::exchange(*size, sizeof option) < sizeof option) return -FI_ETOOSMALL;
  std::memcpy(value, &option, sizeof option);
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
  port_.set_name(address, size);
  return 0;
}

int ActiveEndpoint::get_name(void* address, std::size_t* size) {
  const bool shown = connection_ && connection_->shown_name;
  return port_.format.write(shown ? *connection_->shown_name : port_.name(), address, size);
}

void ActiveEndpoint::forget(const AddressVector& vector, fi_addr_t address) {
  if (&vector != addresses_.get() || connection_) return;
  if (address < peers_.size()) peers_[address] = {};
  sources_.clear();
}

Session& ActiveEndpoint::peer(fi_addr_t address) {
  if (Session* const known = known_peer(address)) return *known;
  if (connection_) refuse(FI_ENOTCONN, "the endpoint is not connected");
  const Contact contact = addresses_->format.contact(addresses_->at(address));
  // A peer may have sent and closed before it is first named here.
  Session* const sender = contact.worker != 0 ? engine().find(contact.worker) : nullptr;
  Session& session = sender != nullptr ? *sender : engine().connect(contact);
  if (address >= peers_.size()) peers_.resize(address + 1);
  peers_[address] = session.ref();
  return session;
}

Session& ActiveEndpoint::destination(const Post& post) {
  // A sockaddr names a place, and whoever listens there next is as good as the one that has gone.
  if (!connection_ && addresses_->format.id != own_format && peer(post.peer).state() == Session::State::ended) {
    peers_[post.peer] = {};
  }
  Session& session = peer(post.peer);
  if ((post.flags & FI_FENCE) != 0) session.fence();
  return session;
}

fi_addr_t ActiveEndpoint::address_of(PeerRef peer) {
  const Engine::Scope scope(engine());
  const Session& session = engine().resolve(peer);
  if (addresses_->format.id == own_format) return addresses_->find(session.profile.worker);
  for (fi_addr_t address = 0; address < peers_.size(); ++address) {
    if (known_peer(address) == &session) return address;
  }
  return FI_ADDR_NOTAVAIL;
}

fi_addr_t ActiveEndpoint::find_source(PeerRef peer) {
  if (const auto known = sources_.find(peer.id); known != sources_.end()) return known->second;
  const fi_addr_t address = address_of(peer);
  if (address != FI_ADDR_NOTAVAIL) sources_.emplace(peer.id, address);
  return address;
}

void ActiveEndpoint::transferred(const Operation& operation) {
  if (operation.error != no_error) return failed(operation, {});
  succeeded(reinterpret_cast<void*>(operation.user[context_field]), operation.user[flags_field]);
}

void ActiveEndpoint::failed(const Operation& operation, fi_cq_err_entry entry) {
  entry.op_context = reinterpret_cast<void*>(operation.user[context_field]);
  entry.flags |= operation.user[flags_field] & ~FI_COMPLETION;
  entry.err = fabric_errno(operation.error);
  entry.prov_errno = static_cast<int>(operation.error);
  if (const Use<Counter>& counter = counter_for(entry.flags)) counter->add_errors(1);
  const Use<CompletionQueue>& queue = (entry.flags & FI_RECV) != 0 ? reception.queue : transmit.queue;
  if (!queue) return;
  std::string text = make_error_code(operation.error).message();
  if (operation.peer.seat != nullptr) {
    const Engine::Scope scope(engine());
    const Session& session = engine().resolve(operation.peer);
    text = fmt::format("{}: {}", session.profile.name, session.error() == operation.error ? session.cause() : text);
  }
  queue->push_error(entry, std::move(text));
}

void ActiveEndpoint::on_active(const Operation& event) {
  const Arrival& message = *event.arrival;
  if (static_cast<Handler>(message.tag) != Handler::written) return connection_->on_message(message);
  const fi_cq_tagged_entry entry{.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, .data = message.data};
  if (reception.queue) reception.queue->push(entry, source_of(message.peer));
}

void ActiveEndpoint::count_accesses(std::uint64_t read, std::uint64_t written) {
  if (read != 0 && counters_[remote_reads]) counters_[remote_reads]->add(read);
  if (written != 0 && counters_[remote_writes]) counters_[remote_writes]->add(written);
}

bool ActiveEndpoint::cancel_transfers(void* context) {
  bool found = false;
  engine().cancel_if([&](const Operation& operation) {
    const CallbackType* const its = operation.listener;
    const bool posted =
        its == &transfer_listener || its == &receive_listener || its == &multi_listener || its == &scatter_listener;
    if (!posted || operation.reported || operation.kind == Operation::Kind::portion) return false;
    if (context == nullptr) return true;
    return operation.user[context_field] == reinterpret_cast<std::uintptr_t>(context) && !std::exchange(found, true);
  });
  return found;
}

ssize_t ActiveEndpoint::cancel(void* context) {
  if (context == nullptr || !enabled_) return -FI_ENOENT;
  const Engine::Scope scope(engine());
  return cancel_transfers(context) ? 0 : -FI_ENOENT;
}

}  // namespace weft::provider

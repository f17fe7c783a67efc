// Implements ScalableEndpoint.
#include "front/ofi/scalable_endpoint.hpp"

#include "front/ofi/endpoint.hpp"
#include "front/ofi/tables.hpp"

namespace weft::provider {
namespace {

fi_ops scalable_base_table = object_table(close_entry<ScalableEndpoint>, Entry<&ScalableEndpoint::bind>::call,
                                          Entry<&ScalableEndpoint::control>::call);
fi_ops_ep scalable_table = endpoint_table_with({
    .tx_ctx = Entry<&ScalableEndpoint::open_transmit_context>::call,
    .rx_ctx = Entry<&ScalableEndpoint::open_receive_context>::call,
});
fi_ops_cm scalable_connection_table = connection_table_with({
    .setname = Entry<&ScalableEndpoint::set_name>::call,
    .getname = Entry<&ScalableEndpoint::get_name>::call,
});

std::size_t context_count(const char* attribute, std::size_t wanted, std::size_t limit) {
  if (wanted == FI_SHARED_CONTEXT) refuse(FI_ENOSYS, "{}: a scalable endpoint cannot have a shared context", attribute);
  if (wanted > limit) refuse(FI_EINVAL, "{} is {}, and the most that is supported is {}", attribute, wanted, limit);
  return std::max<std::size_t>(wanted, 1);
}

// A context has its endpoint's attributes, but for these.
template <class Attributes>
void adopt(const Attributes* wanted, Attributes& attributes) {
  if (wanted == nullptr) return;
  attributes.op_flags = wanted->op_flags;
  attributes.msg_order |= wanted->msg_order;
}

}  // namespace

ScalableEndpoint::ScalableEndpoint(Domain& domain, const fi_info& info, void* context)
    : Object(domain.mutex, scalable_base_table, context),
      domain_(use(domain)),
      info_(copy_info(whole(&info))),
      transmit_count_(context_count("ep_attr->tx_ctx_cnt", info.ep_attr->tx_ctx_cnt, max_transmit_contexts)),
      receive_count_(context_count("ep_attr->rx_ctx_cnt", info.ep_attr->rx_ctx_cnt, max_receive_contexts)),
      port_(info, domain.secret) {
  if (info.ep_attr->type == FI_EP_MSG) refuse(FI_ENOSYS, "an FI_EP_MSG endpoint cannot be scalable");
  ops = &scalable_table;
  cm = &scalable_connection_table;
  set_transfer_tables(*this, Directions::none);
}

int ScalableEndpoint::bind(struct fid* other, std::uint64_t /*flags*/) {
  if (other->fclass == FI_CLASS_EQ) return 0;  // only connections have events
  if (other->fclass != FI_CLASS_AV || behind<AddressVector>(other).domain != domain_) {
    refuse(FI_EINVAL, "only an address vector of its domain can be bound to a scalable endpoint");
  }
  addresses_ = use(behind<AddressVector>(other));
  return 0;
}

int ScalableEndpoint::control(int command, void* /*argument*/) {
  if (command != FI_ENABLE) return -FI_ENOSYS;
  worker(0);
  return 0;
}

const SharedWorker& ScalableEndpoint::worker(std::size_t index) {
  if (workers_.empty()) {
    workers_ = domain_->open_workers(port_, receive_count_);
    port_.set_worker(workers_.front());
  }
  return workers_[index];
}

int ScalableEndpoint::set_name(void* address, std::size_t size) {
  port_.set_name(address, size);
  worker(0);
  return 0;
}

int ScalableEndpoint::get_name(void* address, std::size_t* size) {
  worker(0);
  return port_.format().write(port_.name(), address, size);
}

int ScalableEndpoint::open_transmit_context(int index, fi_tx_attr* attributes, fid_ep** result, void* context) {
  const Info info = copy_info(*info_);
  adopt(attributes, *info->tx_attr);
  *result = open_context(false, index, *info, context);
  return 0;
}

int ScalableEndpoint::open_receive_context(int index, fi_rx_attr* attributes, fid_ep** result, void* context) {
  const Info info = copy_info(*info_);
  adopt(attributes, *info->rx_attr);
  *result = open_context(true, index, *info, context);
  return 0;
}

fid_ep* ScalableEndpoint::open_context(bool receives, int index, const fi_info& info, void* context) {
  const std::size_t count = receives ? receive_count_ : transmit_count_;
  const auto number = static_cast<std::size_t>(index);
  if (number >= count) refuse(FI_EINVAL, "there is no context {}: the endpoint has {} of that kind", index, count);
  if (open_.contains({receives, number})) refuse(FI_EBUSY, "context {} is open already", index);
  auto slot = std::make_unique<ContextSlot>(*this, receives, number);
  open_.emplace(receives, number);
  return new ActiveEndpoint(*domain_, info, context, std::move(slot));
}

}  // namespace weft::provider

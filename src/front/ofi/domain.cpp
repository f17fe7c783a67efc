// Implements Domain, and opens the objects that belong to one.
#include "front/ofi/domain.hpp"

#include <algorithm>

#include "front/ofi/endpoint.hpp"
#include "front/ofi/region.hpp"

namespace weft::provider {
namespace {

template <class T, class Attributes, class Handle>
int open(fid_domain* handle, Attributes* attributes, Handle** result, void* context) {
  return attempt([&] {
    if (attributes == nullptr) refuse(FI_EINVAL, "the attributes are null");
    auto& domain = behind<Domain>(handle);
    const Lock lock(domain.mutex);
    *result = new T(domain, *attributes, context);
  });
}

int register_described(fid* handle, const fi_mr_attr* attributes, std::uint64_t flags, fid_mr** result) {
  return attempt([&] {
    auto& domain = behind<Domain>(handle);
    const Lock lock(domain.mutex);
    *result = new Region(domain, *attributes, flags);
  });
}

int register_vector(fid* handle, const iovec* pieces, std::size_t count, std::uint64_t access, std::uint64_t offset,
                    std::uint64_t key, std::uint64_t flags, fid_mr** result, void* context) {
  const fi_mr_attr attributes{pieces, count, access, offset, key, context};
  return register_described(handle, &attributes, flags, result);
}

int register_buffer(fid* handle, const void* buffer, std::size_t size, std::uint64_t access, std::uint64_t offset,
                    std::uint64_t key, std::uint64_t flags, fid_mr** result, void* context) {
  const iovec piece{const_cast<void*>(buffer), size};
  return register_vector(handle, &piece, 1, access, offset, key, flags, result, context);
}

// Registration is synchronous, so a domain has nothing to tell an event queue.
int bind_domain(fid* /*domain*/, fid* other, std::uint64_t flags) {
  return attempt([&] {
    if (other->fclass != FI_CLASS_EQ) refuse(FI_EINVAL, "only an event queue can be bound to a domain");
    check_flags("fi_domain_bind", flags, 0);
  });
}

fi_ops domain_base_table = object_table(close_unlocked<Domain>, bind_domain);
fi_ops_domain domain_table = {
    .size = sizeof(fi_ops_domain),
    .av_open = open<AddressVector>,
    .cq_open = open<CompletionQueue>,
    .endpoint = open<ActiveEndpoint>,
    .scalable_ep = absent,
    .cntr_open = open<Counter>,
    .poll_open = absent,
    .stx_ctx = absent,
    .srx_ctx = absent,
    .query_atomic = [](fid_domain* /*domain*/, fi_datatype type, fi_op operation, fi_atomic_attr* attributes,
                       std::uint64_t flags) { return query_atomic(type, operation, attributes, flags); },
    .query_collective = absent,
    .endpoint2 = absent,
};
fi_ops_mr registration_table = {sizeof(fi_ops_mr), register_buffer, register_vector, register_described};

}  // namespace

Domain::Domain(Fabric& owner, const fi_info& info, void* context)
    : OwnMutex{Mutex(info.domain_attr->threading != FI_THREAD_DOMAIN)},
      Object(info.ep_attr->type == FI_EP_RDM || info.ep_attr->type == FI_EP_DGRAM ? own_mutex : owner.mutex,
             domain_base_table, context),
      fabric(use(owner)),
      format(Format::of(info)),
      secret(key_of(*info.domain_attr)),
      access_counts_(&mutex == &owner.mutex ? owner.access_counts() : own_counts_),
      registry_(front::Registry::open(true)) {
  ops = &domain_table;
  mr = &registration_table;
}

SharedWorker Domain::open_worker(const Options& options) {
  if (!options.listen.empty() || options.secret != secret) return provider::open_worker(options, registry(), false);
  if (!context_) context_ = front::Owned(front::Context::open(options, registry()));
  return provider::open_worker(*context_, false);
}

void Domain::add(ActiveEndpoint& endpoint) {
  endpoints_.push_back(&endpoint);
  for (Counter* const counter : counters_) counter->workers().add(endpoint.worker());
  Reporter& reporter = endpoint.reporter();
  if (reporter.counts_served()) access_counts_.add(&endpoint, [&reporter] { reporter.count_served(); });
}

void Domain::remove(ActiveEndpoint& endpoint) {
  access_counts_.remove(&endpoint);
  if (std::erase(endpoints_, &endpoint) == 0) return;
  for (Counter* const counter : counters_) counter->workers().remove(endpoint.worker());
}

void Domain::add(Counter& counter) {
  for (ActiveEndpoint* const endpoint : endpoints_) counter.workers().add(endpoint->worker());
  counters_.push_back(&counter);
}

}  // namespace weft::provider

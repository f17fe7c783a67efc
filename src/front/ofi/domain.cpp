#include "front/ofi/domain.hpp"

#include <algorithm>

#include "front/ofi/endpoint.hpp"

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
fi_ops region_table = object_table(close_entry<Region>, Entry<&Region::bind>::call, Entry<&Region::control>::call);

}  // namespace

Domain::Domain(Fabric& owner, const fi_info& info, void* context)
    : OwnMutex{Mutex(info.domain_attr->threading != FI_THREAD_DOMAIN)},
      Object(info.ep_attr->type == FI_EP_RDM || info.ep_attr->type == FI_EP_DGRAM ? own_mutex : owner.mutex,
             domain_base_table, context),
      fabric(use(owner)),
      format(Format::of(info)),
      secret(key_of(*info.domain_attr)) {
  ops = &domain_table;
  mr = &registration_table;
}

void Domain::add(ActiveEndpoint& endpoint) {
  endpoints.push_back(&endpoint);
  for (const auto& [key, region] : regions) region->expose(endpoint);
  for (Counter* const counter : counters) counter->attach(endpoint.engine());
}

void Domain::remove(ActiveEndpoint& endpoint) {
  count_accesses();
  std::erase(endpoints, &endpoint);
  for (const auto& [key, region] : regions) region->withdraw(endpoint);
  for (Counter* const counter : counters) counter->detach(endpoint.engine());
}

void Domain::count_each_region() {
  for (const auto& [key, region] : regions) region->count_accesses();
}

Region::Region(Domain& domain, const fi_mr_attr& attributes, std::uint64_t flags)
    : Object(domain.mutex, region_table, attributes.context), domain_(use(domain)) {
  // First, since a flag of a newer libfabric changes what the attributes mean.
  check_flags("fi_mr_reg", flags, FI_RMA_EVENT);
  if (attributes.iov_count != 1) refuse(FI_EINVAL, "a region has {} pieces; mr_iov_limit is 1", attributes.iov_count);
  if (attributes.offset != 0) refuse(FI_EINVAL, "a region's offset must be 0");
  if (attributes.auth_key_size != 0 && key_of(attributes) != domain.secret) {
    refuse(FI_EINVAL, "fi_mr_attr.auth_key: a region cannot have another key than its domain");
  }
  window_ = {reinterpret_cast<std::uintptr_t>(attributes.mr_iov->iov_base), attributes.mr_iov->iov_len,
             static_cast<Rights>(((attributes.access & FI_REMOTE_READ) != 0 ? may_read : 0) |
                                 ((attributes.access & FI_REMOTE_WRITE) != 0 ? may_write : 0))};
  key = attributes.requested_key;
  if (window_.rights == 0) return;  // local buffers need no registration
  if (!domain.regions.emplace(key, this).second) refuse(FI_ENOKEY, "the key {:#x} is in use", key);
  try {
    for (ActiveEndpoint* const endpoint : domain.endpoints) expose(*endpoint);
  } catch (...) {
    retire();
    throw;
  }
}

Region::~Region() {
  if (window_.rights != 0) retire();
}

void Region::retire() {
  count_accesses();
  while (!exposures_.empty()) withdraw(*exposures_.back().endpoint);
  domain_->regions.erase(key);
}

void Region::expose(ActiveEndpoint& endpoint) {
  exposures_.reserve(exposures_.size() + 1);  // so that nothing is exposed and then forgotten
  const Engine::Scope scope(endpoint.engine());
  exposures_.push_back({&endpoint, endpoint.engine().expose(window_, key)});
}

void Region::withdraw(ActiveEndpoint& endpoint) {
  const auto found = std::ranges::find(exposures_, &endpoint, &Exposure::endpoint);
  if (found == exposures_.end()) return;
  endpoint.engine().let_go([&] { endpoint.engine().close(*found->exposed); });
  exposures_.erase(found);
}

void Region::count_accesses() {
  // Acquire: whoever sees the count then reads the memory, which the keeper may have written.
  const auto fresh = [](const std::atomic<std::uint64_t>& served, std::uint64_t& counted) {
    const std::uint64_t total = served.load(std::memory_order_acquire);
    return total - std::exchange(counted, total);
  };
  for (Exposure& exposure : exposures_) {
    const std::uint64_t reads = fresh(exposure.exposed->reads, exposure.reads);
    const std::uint64_t writes = fresh(exposure.exposed->writes, exposure.writes);
    exposure.endpoint->count_accesses(reads, writes);
    const std::uint64_t changes = writes + fresh(exposure.exposed->changing_reads, exposure.changing_reads);
    if (changes != 0 && write_counter_) write_counter_->add(changes);
  }
}

int Region::bind(struct fid* other, std::uint64_t flags) {
  if (other->fclass == FI_CLASS_EP) return 0;  // every endpoint of the domain serves it already
  if (other->fclass != FI_CLASS_CNTR || behind<Counter>(other).domain != domain_) {
    refuse(FI_EINVAL, "only an endpoint or a counter of its domain can be bound to a region");
  }
  check_flags("fi_mr_bind", flags, FI_REMOTE_WRITE);
  count_accesses();
  write_counter_ = use(behind<Counter>(other));
  domain_->counts_accesses = true;
  return 0;
}

// A region is usable at once, and holds addresses and no pages: there is nothing to enable or to refresh.
int Region::control(int command, void* /*argument*/) {
  return command == FI_ENABLE || command == FI_REFRESH ? 0 : -FI_ENOSYS;
}

}  // namespace weft::provider

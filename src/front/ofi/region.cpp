// Implements Region.
#include "front/ofi/region.hpp"

#include "front/ofi/info.hpp"

namespace weft::provider {
namespace {

fi_ops region_table = object_table(close_entry<Region>, Entry<&Region::bind>::call, Entry<&Region::control>::call);

}  // namespace

Region::Region(Domain& domain, const fi_mr_attr& attributes, std::uint64_t flags)
    : Object(domain.mutex, region_table, attributes.context), domain_(use(domain)) {
  // First, since a flag of a newer libfabric changes what the attributes mean.
  check_flags("fi_mr_reg", flags, FI_RMA_EVENT);
  if (attributes.iov_count != 1) refuse(FI_EINVAL, "a region has {} pieces; mr_iov_limit is 1", attributes.iov_count);
  if (attributes.offset != 0) refuse(FI_EINVAL, "a region's offset must be 0");
  if (attributes.auth_key_size != 0 && key_of(attributes) != domain.secret) {
    refuse(FI_EINVAL, "fi_mr_attr.auth_key: a region cannot have another key than its domain");
  }
  const Window window{reinterpret_cast<std::uintptr_t>(attributes.mr_iov->iov_base), attributes.mr_iov->iov_len,
                      static_cast<Rights>(((attributes.access & FI_REMOTE_READ) != 0 ? may_read : 0) |
                                          ((attributes.access & FI_REMOTE_WRITE) != 0 ? may_write : 0))};
  key = attributes.requested_key;
  if (window.rights == 0) return;
  exposed_ = front::Owned(domain.registry().expose(window, false, key));
  if (!exposed_) refuse(FI_ENOKEY, "the key {:#x} is in use", key);
}

Region::~Region() { domain_->access_counts().remove(this); }

void Region::count_changes() {
  const std::uint64_t changes = exposed_->changes();
  if (changes != counted_) write_counter_->add(changes - counted_);
  counted_ = changes;
}

int Region::bind(struct fid* other, std::uint64_t flags) {
  if (other->fclass == FI_CLASS_EP) return 0;  // every endpoint of the domain serves it already
  if (other->fclass != FI_CLASS_CNTR || behind<Counter>(other).domain != domain_) {
    refuse(FI_EINVAL, "only an endpoint or a counter of its domain can be bound to a region");
  }
  check_flags("fi_mr_bind", flags, FI_REMOTE_WRITE);
  domain_->access_counts().update();
  if (exposed_ && !write_counter_) {
    counted_ = exposed_->changes();
    domain_->access_counts().add(this, [this] { count_changes(); });
  }
  write_counter_ = use(behind<Counter>(other));
  return 0;
}

// A region is usable at once, and holds addresses and no pages: there is nothing to enable or to refresh.
int Region::control(int command, void* /*argument*/) {
  return command == FI_ENABLE || command == FI_REFRESH ? 0 : -FI_ENOSYS;
}

}  // namespace weft::provider

// Implements MemoryRegion.
#include "link/rc/memory_region.hpp"

namespace weft::rc {
namespace {

bool supports_odp(const ibv_device_attr_ex& device, bool atomics) {
  const unsigned needed = IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | (atomics ? IBV_ODP_SUPPORT_ATOMIC : 0);
  return (device.odp_caps.general_caps & IBV_ODP_SUPPORT) != 0 &&
         (device.odp_caps.per_transport_caps.rc_odp_caps & needed) == needed;
}

// Other links use the CPU's atomics, so the adapter's are allowed only if they are atomic with respect to those, or the
// user has opted in.
bool allows_atomics(const Adapter& adapter) {
  const ibv_atomic_cap scope = adapter.port->device().orig_attr.atomic_cap;
  return scope == IBV_ATOMIC_GLOB || (scope == IBV_ATOMIC_HCA && adapter.tuning.adapter_atomics);
}

}  // namespace

std::shared_ptr<MemoryRegion> MemoryRegion::make(const Adapter& adapter, Span memory, bool peers_read, bool peers_write,
                                                 bool lasting) {
  if (memory.empty()) return nullptr;
  auto registration = std::make_shared<MemoryRegion>();  // first, since a registration that leaked would stay open
  rdma::Port& port = *adapter.port;
  const bool atomics = lasting && peers_read && peers_write && allows_atomics(adapter);
  const unsigned access = (peers_read ? IBV_ACCESS_REMOTE_READ : 0) | (atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0) |
                          (peers_write ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0);
  const auto start = reinterpret_cast<std::uintptr_t>(memory.data());
  // Adapters reuse rkeys quickly. A random IOVA makes a late access to an earlier registration fall outside this one.
  // The offset takes bits 48 to 62, which are clear in user addresses.
  std::uint64_t address = start + (std::uint64_t{random_value<std::uint16_t>() & 0x7fffU} << 48);
  ibv_mr* region = ibv_reg_mr_iova2(port.domain(), memory.data(), memory.size(), address, access);
  const int error = errno;
  if (region == nullptr && lasting && adapter.tuning.on_demand_paging && supports_odp(port.device(), atomics)) {
    address = start;
    region = ibv_reg_mr_iova2(port.domain(), memory.data(), memory.size(), address, access | IBV_ACCESS_ON_DEMAND);
  }
  if (region == nullptr) {
    adapter.context.log.info("rc cannot pin {} bytes, and copies them: {} (the locked-memory limit is {})",
                             memory.size(), errno_text(error), rdma::locked_memory_limit());
    return nullptr;
  }
  registration->port_ = adapter.port;
  registration->region_.reset(region);
  registration->memory_ = memory;
  registration->writable_ = peers_write;
  registration->key_ = {address, region->rkey, atomics};
  return registration;
}

std::optional<ibv_sge> MemoryRegion::piece(Span bytes, bool to_write) const {
  const auto offset = reinterpret_cast<std::uintptr_t>(bytes.data()) - reinterpret_cast<std::uintptr_t>(memory_.data());
  if (offset > memory_.size() || bytes.size() > memory_.size() - offset || (to_write && !writable_)) {
    return std::nullopt;
  }
  return ibv_sge{key_.address + offset, static_cast<std::uint32_t>(bytes.size()), region_->lkey};
}

}  // namespace weft::rc

#include "link/rc/memory_region.hpp"

namespace weft::rc {
namespace {

bool pages_on_demand(const ibv_device_attr_ex& device, bool atomics) {
  const unsigned needed = IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | (atomics ? IBV_ODP_SUPPORT_ATOMIC : 0);
  return (device.odp_caps.general_caps & IBV_ODP_SUPPORT) != 0 &&
         (device.odp_caps.per_transport_caps.rc_odp_caps & needed) == needed;
}

// Atomics on one word must agree across links, and other links use the CPU's.
bool grants_atomics(const Adapter& adapter) {
  const ibv_atomic_cap reach = adapter.port->device().orig_attr.atomic_cap;
  return reach == IBV_ATOMIC_GLOB || (reach == IBV_ATOMIC_HCA && adapter.tuning.adapter_atomics);
}

}  // namespace

std::shared_ptr<MemoryRegion> MemoryRegion::make(const Adapter& adapter, Span memory, bool peers_read, bool peers_write,
                                                 bool lasting) {
  if (memory.empty()) return nullptr;
  rdma::Port& port = *adapter.port;
  const bool atomics = lasting && peers_read && peers_write && grants_atomics(adapter);
  const unsigned access = (peers_read ? IBV_ACCESS_REMOTE_READ : 0) | (atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0) |
                          (peers_write ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0);
  const auto start = reinterpret_cast<std::uintptr_t>(memory.data());
  // Adapters reuse keys soon. With an address range of its own, this is missed by a late access to an earlier pin.
  // The offset takes bits 48 to 62, which user addresses leave clear.
  std::uint64_t address = start + (std::uint64_t{random_value<std::uint16_t>() & 0x7fffU} << 48);
  ibv_mr* region = ibv_reg_mr_iova2(port.domain(), memory.data(), memory.size(), address, access);
  const int error = errno;
  if (region == nullptr && lasting && adapter.tuning.on_demand_paging && pages_on_demand(port.device(), atomics)) {
    address = start;
    region = ibv_reg_mr_iova2(port.domain(), memory.data(), memory.size(), address, access | IBV_ACCESS_ON_DEMAND);
  }
  if (region == nullptr) {
    adapter.context.log.info("rc cannot pin {} bytes, and copies them: {} (the locked-memory limit is {})",
                             memory.size(), errno_text(error), rdma::locked_memory_limit());
    return nullptr;
  }
  auto pin = std::make_shared<MemoryRegion>();
  pin->port_ = adapter.port;
  pin->region_.reset(region);
  pin->memory_ = memory;
  pin->writable_ = peers_write;
  pin->grant_ = {address, region->rkey, atomics};
  return pin;
}

std::optional<ibv_sge> MemoryRegion::piece(Span bytes, bool to_write) const {
  const auto offset = reinterpret_cast<std::uintptr_t>(bytes.data()) - reinterpret_cast<std::uintptr_t>(memory_.data());
  if (offset > memory_.size() || bytes.size() > memory_.size() - offset || (to_write && !writable_))
    return std::nullopt;
  return ibv_sge{grant_.address + offset, static_cast<std::uint32_t>(bytes.size()), region_->lkey};
}

}  // namespace weft::rc

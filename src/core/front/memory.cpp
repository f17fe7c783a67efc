// Implements front::Registry and front::Region of core/front.hpp, on memory/registry.hpp, which has its own lock.
#include "core/front.hpp"

namespace weft::front {

Registry Registry::open(bool serialized) {
  auto registry = std::make_shared<weft::Registry>(serialized);
  return Registry(new std::shared_ptr(std::move(registry)));
}

void Registry::close() const noexcept { delete &core::object(*this); }

Region Registry::expose(const Window& window, bool constant, Exposure exposure) const {
  return Region(core::object(*this)->expose(window, constant, std::move(exposure)));
}

const Window& Region::window() const noexcept { return core::object(*this).window; }

std::uint64_t Region::key() const noexcept { return core::object(*this).key; }

bool Region::mappable() const noexcept { return static_cast<bool>(core::object(*this).file); }

bool Region::constant() const noexcept { return core::object(*this).constant; }

std::uint64_t Region::changes() const noexcept {
  LocalRegion& region = core::object(*this);
  if (!region.counted.load(std::memory_order_relaxed)) region.counted = true;
  return region.changes.load(std::memory_order_acquire);
}

Region Region::grant(Extent range, Rights rights, Peer peer) const {
  std::optional<Grantee> only_for;
  if (peer) only_for = {peer.ref().slot->worker->serial(), peer.ref().id};
  return Region(&weft::Registry::grant(core::object(*this), range, rights, only_for));
}

void Region::revoke() const noexcept { weft::Registry::revoke(core::object(*this)); }

void Region::close() const noexcept { weft::Registry::close(core::object(*this)); }

}  // namespace weft::front

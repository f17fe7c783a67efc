// Implements Registry.
#include "memory/registry.hpp"

#include "base/fork.hpp"

namespace weft {
namespace {

// Far beyond any address space, and low enough that adding the preamble does not overflow.
constexpr std::size_t max_allocation = std::size_t{1} << 62;

}  // namespace

Registry::Registry(bool serialized) : serialized_(serialized), generation_(fork_generation()) {}

LocalRegion* Registry::expose(Window window, bool constant, std::optional<std::uint64_t> key) {
  return add(std::make_unique<LocalRegion>(window, constant), key);
}

LocalRegion& Registry::allocate(std::size_t size, Rights rights, const Log& log) {
  if (size > max_allocation) fail(Errc::out_of_resources, "allocate: {} bytes cannot be mapped", size);
  auto region = std::make_unique<LocalRegion>();
  try {
    SharedMemory shared("weft-region", region_preamble + size, (rights & may_write) != 0);
    region->memory = std::move(shared.mapping);
    region->file = std::move(shared.fd);
  } catch (const Error& error) {
    region->memory = Mapping(region_preamble + size);
    log.info("local peers will reach a region by frames, not by mapping it: {}", cause(error));
  }
  region->window = {reinterpret_cast<std::uintptr_t>(region->memory.data() + region_preamble), size, rights};
  return *add(std::move(region), {});
}

LocalRegion* Registry::add(std::unique_ptr<LocalRegion> region, std::optional<std::uint64_t> key) {
  region->registry = shared_from_this();
  region->registrable = !key;
  const std::lock_guard lock(mutex_);
  if (key && entries_.contains(*key)) return nullptr;
  do {
    region->key = key ? *key : random_value<std::uint64_t>();
  } while (entries_.contains(region->key));
  entries_.reserve(entries_.size() + 1);  // so that only one of the two insertions can fail
  LocalRegion* const added = region.get();
  if (added->registrable) registrable_.emplace(added->window.base, added);
  entries_.emplace(added->key, Entry{std::move(region)});
  return added;
}

Registry::Entry Registry::remove(const LocalRegion& region) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(region.key);
  Entry entry = std::move(found->second);
  entries_.erase(found);
  registrable_.erase({region.window.base, &region});
  return entry;
}

void Registry::close(LocalRegion& region) noexcept {
  Registry& registry = *region.registry;
  if (registry.generation_ != fork_generation()) return;
  // A peer that has not yet seen the flag writes into a file that nobody here will read again.
  if (region.file) revoked(region.memory).store(true);
  const Entry entry = registry.remove(region);
  for (const std::weak_ptr<RegionUser>& each : entry.users) {
    if (const std::shared_ptr<RegionUser> user = each.lock()) user->withdraw(region, registry.serialized_);
  }
}

LocalRegion* Registry::find(std::uint64_t key, const std::weak_ptr<RegionUser>& user) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  std::erase_if(found->second.users, [](const std::weak_ptr<RegionUser>& each) { return each.expired(); });
  found->second.users.push_back(user);
  return found->second.region.get();
}

std::optional<std::uint64_t> Registry::key_at(const std::byte* byte) const {
  const auto address = reinterpret_cast<std::uintptr_t>(byte);
  const std::lock_guard lock(mutex_);
  const auto later = registrable_.lower_bound({address + 1, nullptr});
  if (later == registrable_.begin()) return {};
  const LocalRegion& region = *std::prev(later)->second;
  return address - region.window.base < region.window.size ? std::optional(region.key) : std::nullopt;
}

}  // namespace weft

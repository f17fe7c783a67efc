// Opening and closing a worker's regions.
#include "protocol/session.hpp"

namespace weft {

LocalRegion* Hub::expose(Window window, std::optional<std::uint64_t> key) {
  while (true) {
    const std::uint64_t chosen = key ? *key : random_value<std::uint64_t>();
    if (!regions_.contains(chosen)) {
      LocalRegion* const region =
          regions_.emplace(chosen, std::make_unique<LocalRegion>(*this, chosen, window)).first->second.get();
      region->pinnable = !key;
      if (region->pinnable) pinnable_.emplace(window.base, region);
      return region;
    }
    if (key) return nullptr;
  }
}

LocalRegion& Hub::allocate(std::size_t size, Rights rights) {
  if (size > max_message) fail(Errc::out_of_resources, "allocate: {} bytes cannot be mapped", size);
  Mapping memory;
  Fd file;
  try {
    SharedMemory shared("weft-region", region_preamble + size, (rights & may_write) != 0);
    memory = std::move(shared.mapping);
    file = std::move(shared.fd);
  } catch (const Error& error) {
    memory = Mapping(region_preamble + size);
    log.info("local peers will reach a region by frames, not by mapping it: {}", cause(error));
  }
  LocalRegion& region = *expose({reinterpret_cast<std::uintptr_t>(memory.data() + region_preamble), size, rights});
  region.memory = std::move(memory);
  region.file = std::move(file);
  return region;
}

// Of regions that overlap, only the one that starts last is looked at.
LocalRegion* Hub::region_at(const std::byte* byte) const {
  const auto address = reinterpret_cast<std::uintptr_t>(byte);
  const auto after = pinnable_.lower_bound({address + 1, nullptr});
  if (after == pinnable_.begin()) return nullptr;
  LocalRegion* const region = std::prev(after)->second;
  return address - region->window.base < region->window.size ? region : nullptr;
}

void Hub::close(LocalRegion& region) {
  // A peer that has not yet seen the flag writes into a file that nobody here will read again.
  if (region.file) revoked(region.memory).store(true);
  for (const PeerRef mapper : region.mappers) resolve(mapper).control({.type = FrameType::unmap, .value = region.key});
  for (auto next = sessions_.begin(); region.streams != 0 && next != sessions_.end(); ++next) next->withdraw(region);
  pinnable_.erase({region.window.base, &region});
  regions_.erase(std::uint64_t{region.key});
}

}  // namespace weft

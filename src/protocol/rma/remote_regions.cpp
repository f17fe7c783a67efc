// Implements RemoteRegions.
#include "protocol/rma/remote_regions.hpp"

#include "base/thread.hpp"

namespace weft {
namespace {

constexpr std::size_t long_unmap = 256 * 1024 * 1024;

}  // namespace

// Unmapping a pool may free all its pages, which takes too long for a holder of the guard.
RemoteRegion::~RemoteRegion() {
  if (mapping.size() < long_unmap) return;
  try {
    Thread("weft-unmap", [doomed = std::make_shared<Mapping>(std::move(mapping))] {}).detach();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is unmapped here instead
  }
}

const Window* RemoteRegions::find_mapped(std::uint64_t key) {
  const RemoteRegion* const region = find(key);
  if (region == nullptr || region->mapping.size() == 0 || revoked(region->mapping).load(std::memory_order_relaxed)) {
    return nullptr;
  }
  last_ = region;
  last_key_ = key;
  return &region->window;
}

void RemoteRegions::ask(Outbox& outbox, ConversationNumber number, std::uint64_t key) {
  if (!asked_for_) outbox.control(number, {.type = FrameType::map, .value = asked_for_.emplace(key)});
}

bool RemoteRegions::on_mapped(Paths& paths, const Log& log, const FrameHeader& header, ConstSpan body) {
  if (std::exchange(asked_for_, {}) != header.value || body.size() < sizeof(std::uint64_t)) {
    protocol_error("an unasked mapping");
  }
  const auto error = static_cast<Errc>(header.aux);
  if (error == Errc::access_denied) return false;
  const auto size = load<std::uint64_t>(body.data());
  if (size > max_message) protocol_error("a region of an impossible size");
  RemoteRegion region;
  if (body.size() == sizeof size + sizeof(AdapterKey)) {
    region.window = {0, size, header.flags};
    region.adapter_key = load<AdapterKey>(body.data() + sizeof size);
  } else if (const Fd file = error == no_error ? paths.take_file() : Fd()) {
    try {
      region.mapping = Mapping(file.get(), region_preamble + size, (header.flags & may_write) != 0);
      region.window = {reinterpret_cast<std::uintptr_t>(region.mapping.data() + region_preamble), size, header.flags};
      if (const std::atomic<bool>* const flag = paths.revoked()) cut_off_ = flag;
    } catch (const Error& failure) {
      log.info("a local peer's region is reached by frames: {}", cause(failure));
    }
  }
  last_ = nullptr;
  regions_.insert_or_assign(header.value, std::move(region));
  return true;
}

void RemoteRegions::forget(std::uint64_t key) {
  last_ = nullptr;
  regions_.erase(key);
}

}  // namespace weft

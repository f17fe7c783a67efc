// Implements RemoteRegions.
#include "protocol/rma/remote_regions.hpp"

#include "base/thread.hpp"
#include "protocol/rma/rail_keys.hpp"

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

const RemoteRegion* RemoteRegions::find(RegionName name) const {
  if (name.conversation == 0) return find(name.key);
  const auto found = of_conversations_.find(name);
  return found != of_conversations_.end() ? &found->second : nullptr;
}

void RemoteRegions::ask(Outbox& outbox, ConversationNumber number, RegionName name) {
  if (!asked_for_) outbox.control(number, {.type = FrameType::map, .value = asked_for_.emplace(name).key});
}

std::optional<RegionName> RemoteRegions::on_mapped(Paths& paths, const Log& log, const FrameHeader& header,
                                                   ConstSpan body) {
  const std::optional<RegionName> name = std::exchange(asked_for_, {});
  if (!name || name->key != header.value || body.size() < sizeof(std::uint64_t)) protocol_error("an unasked mapping");
  const auto error = static_cast<Errc>(header.aux);
  if (error == Errc::access_denied) return name;
  const auto size = load<std::uint64_t>(body.data());
  if (size > max_message) protocol_error("a region of an impossible size");
  RemoteRegion region;
  body = body.subspan(sizeof size);
  region.adapter_keys = take_keys(paths, body);
  if (!region.adapter_keys.empty()) {
    region.window = {0, size, header.flags};
    if (body.size() == sizeof region.origin) region.origin = load<std::uint64_t>(body.data());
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
  if (name->conversation == 0) {
    regions_.insert_or_assign(name->key, std::move(region));
  } else {
    of_conversations_.insert_or_assign(*name, std::move(region));
  }
  return {};
}

void RemoteRegions::forget(std::uint64_t key) {
  last_ = nullptr;
  regions_.erase(key);
  of_conversations_.erase(of_conversations_.lower_bound({key, 0}), of_conversations_.upper_bound({key, UINT64_MAX}));
}

void RemoteRegions::forget_all() {
  last_ = nullptr;
  regions_.clear();
  of_conversations_.clear();
}

void RemoteRegions::forget_conversation(std::uint64_t id) {
  std::erase_if(of_conversations_, [id](const auto& each) { return each.first.conversation == id; });
}

}  // namespace weft

// What a session knows of its peer's regions: their mappings, or their adapter keys. It asks for one at a time. Every
// call needs the worker's guard.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <map>
#include <optional>

#include "base/log.hpp"
#include "memory/region.hpp"
#include "protocol/session/outbox.hpp"

namespace weft {

// Call it before writing to a mapping. The first write to each page would fault, but a read that faults has Linux map
// the 64 KiB around it, for writing too.
[[gnu::always_inline]] inline void fault_in(ConstSpan bytes) {
  constexpr std::size_t least = 8 * 1024, around = 64 * 1024;
  if (bytes.size() < least) [[likely]] {
    return;
  }
  const auto* const start = reinterpret_cast<const volatile char*>(bytes.data());
  for (std::size_t at = 0; at < bytes.size(); at += around - (reinterpret_cast<std::uintptr_t>(start + at) % around)) {
    [[maybe_unused]] const char read = start[at];
  }
}

// With neither a mapping nor an adapter key, it is reached by frames.
struct RemoteRegion {
  RemoteRegion() = default;
  RemoteRegion(RemoteRegion&&) noexcept = default;
  RemoteRegion& operator=(RemoteRegion&&) noexcept = default;
  ~RemoteRegion();

  Mapping mapping;
  Window window;
  RailKeys adapter_keys;
  std::uint64_t origin = 0;  // as in Exposure; only with an adapter key
};

// The endpoints of one worker may serve different registries, and programs that choose keys may choose the same in
// each. So what a numbered conversation has learnt of a region that cannot be mapped is kept for it alone.
struct RegionName {
  std::uint64_t key;
  std::uint64_t conversation = 0;  // the id of its PeerRef, or 0 for the whole session

  auto operator<=>(const RegionName&) const = default;
};

class RemoteRegions {
 public:
  bool empty() const { return regions_.empty(); }
  // So a later access either goes by frames, or first waits for an answer that follows all that has been sent.
  bool unused() const { return empty() && !asked_for_; }
  // Null until the peer has answered for that key.
  const RemoteRegion* find(std::uint64_t key) const {
    const auto found = regions_.find(key);
    return found != regions_.end() ? &found->second : nullptr;
  }
  const RemoteRegion* find(RegionName name) const;
  // The region's memory in this process, if it is mapped and open.
  const Window* mapped(std::uint64_t key) {
    if (last_ != nullptr && last_key_ == key && !revoked(last_->mapping).load(std::memory_order_relaxed)) {
      return &last_->window;
    }
    return find_mapped(key);
  }
  // The peer has ended the session, and may have given the mapped memory to others. This is asked before and after
  // each piece, and an access that finds it true waits for the session's end. It needs no fence: a piece that is
  // under way may land in any case, and the peer learns by other means when none is.
  bool cut_off() const {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return cut_off_->load(std::memory_order_relaxed);
  }

  // It does nothing while another question is open.
  void ask(Outbox& outbox, ConversationNumber number, RegionName name);
  // Returns the name if the peer knows no such key, for which nothing is kept. Throws ProtocolError.
  std::optional<RegionName> on_mapped(Paths& paths, const Log& log, const FrameHeader& header, ConstSpan body);
  void forget(std::uint64_t key);
  // Forgets all if the adapters have changed since it last did, so that the peer is asked for the new one's keys.
  void keep_up_with(Paths& paths) {
    if (!asked_for_ && paths.take_new_adapters()) forget_all();
  }
  // For a conversation that has ended.
  void forget_conversation(std::uint64_t id);

 private:
  const Window* find_mapped(std::uint64_t key);
  void forget_all();

  static inline const std::atomic<bool> never_cut_off = false;

  const std::atomic<bool>* cut_off_ = &never_cut_off;  // the channel's, once a region is mapped
  const RemoteRegion* last_ = nullptr;                 // the one that was mapped() last
  std::uint64_t last_key_ = 0;
  boost::unordered_flat_map<std::uint64_t, RemoteRegion> regions_;
  std::map<RegionName, RemoteRegion> of_conversations_;
  std::optional<RegionName> asked_for_;
};

}  // namespace weft

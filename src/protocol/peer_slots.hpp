// What a PeerRef points at. A worker's slots are used again and never freed, so a handle can always be checked.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>

#include "protocol/vocabulary.hpp"

namespace weft {

namespace core {
class Worker;
}
class Conversation;

struct PeerSlot {
  core::Worker* const worker;  // for front ends, which may read it without the guard
  std::uint64_t id = 0;        // 0 while the slot is free
  Conversation* conversation = nullptr;
  PeerSlot* next = nullptr;  // in its chain: that of one conversation, or that of the free slots
};

// Null if the peer has been forgotten.
inline Conversation* find_conversation(PeerRef peer) {
  return peer.slot->id == peer.id ? peer.slot->conversation : nullptr;
}

class PeerSlots {
 public:
  explicit PeerSlots(core::Worker* worker) : worker_(worker) {}

  // Tells these slots from those of any other worker that this process has had.
  std::uint64_t serial() const { return serial_; }

  // A slot with an id that the worker has never used.
  PeerSlot& take(Conversation& conversation) {
    if (free_ == nullptr) free_ = &slots_.emplace_back(PeerSlot{worker_});
    PeerSlot& slot = *free_;
    free_ = std::exchange(slot.next, nullptr);
    slot.id = ++last_id_;
    slot.conversation = &conversation;
    return slot;
  }

  void give_back(PeerSlot* chain) {
    while (chain != nullptr) {
      PeerSlot& slot = *std::exchange(chain, chain->next);
      slot.id = 0;
      slot.conversation = nullptr;
      slot.next = std::exchange(free_, &slot);
    }
  }

 private:
  static inline std::atomic<std::uint64_t> last_serial = 0;

  core::Worker* const worker_;
  const std::uint64_t serial_ = ++last_serial;
  std::deque<PeerSlot> slots_;
  PeerSlot* free_ = nullptr;
  std::uint64_t last_id_ = 0;
};

}  // namespace weft

// Counted objects without malloc(). A slot's memory is never given back or used for another type, so a thread that
// has read a stale pointer may still try to count itself in.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "sockets/libc.hpp"
#include "sockets/process.hpp"

namespace weft::sockets {

// Zeroed; null if there is no memory.
inline void* map_private(std::size_t size) {
  const KeepErrno keep;
  void* const at = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return at == MAP_FAILED ? nullptr : at;
}

template <class T>
struct alignas(64) Slot {
  std::atomic<unsigned> references = 0;
  Slot* next_free = nullptr;
  std::optional<T> object;
};

// One reference. The last destroys the object, under the process's lock.
template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(Ref&& other) noexcept : slot_(std::exchange(other.slot_, nullptr)) {}
  Ref& operator=(Ref&& other) noexcept {
    std::swap(slot_, other.slot_);
    return *this;
  }
  ~Ref() {
    if (slot_ != nullptr && --slot_->references == 0) recycle(slot_);
  }

  // Empty if there is no memory. The caller holds the process's lock.
  template <class... Args>
  static Ref make(Args... args) {
    if (free_ == nullptr && !grow()) return {};
    Slot<T>* const slot = std::exchange(free_, free_->next_free);
    slot->object.emplace(args...);
    slot->references = 1;
    return adopt(slot);
  }
  // Empty if the slot is free. It may hold another object than the one that the caller meant.
  static Ref acquire(Slot<T>* slot) {
    unsigned count = slot->references.load(std::memory_order_relaxed);
    while (count != 0 && !slot->references.compare_exchange_weak(count, count + 1)) continue;
    return count != 0 ? adopt(slot) : Ref();
  }
  // Takes over a reference that detach() has given up.
  static Ref adopt(Slot<T>* slot) {
    Ref ref;
    ref.slot_ = slot;
    return ref;
  }
  Slot<T>* detach() { return std::exchange(slot_, nullptr); }

  // For a forked child, in which the list may be torn.
  static void forget_free_slots() { free_ = nullptr; }

  Slot<T>* slot() const { return slot_; }
  T* operator->() const { return &**this; }
  T& operator*() const { return *slot_->object; }
  explicit operator bool() const { return slot_ != nullptr; }

 private:
  static bool grow() {
    constexpr std::size_t count = 16;
    auto* const slots = static_cast<Slot<T>*>(map_private(count * sizeof(Slot<T>)));
    if (slots == nullptr) return false;
    for (Slot<T>& slot : std::span(slots, count)) std::construct_at(&slot)->next_free = std::exchange(free_, &slot);
    return true;
  }
  [[gnu::noinline]] static void recycle(Slot<T>* slot) {
    const KeepErrno keep;
    const process::Lock lock;
    slot->object.reset();
    slot->next_free = std::exchange(free_, slot);
  }

  static inline constinit Slot<T>* free_ = nullptr;
  Slot<T>* slot_ = nullptr;
};

}  // namespace weft::sockets

// Storage for objects of one type that come and go at message rate. It has no lock.
#pragma once

#ifdef WEFT_SANITIZED
#include <sanitizer/asan_interface.h>
#endif

#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace weft {

// Grows by blocks and keeps them, so a warm pool never allocates. Every object must be destroyed before the pool.
template <class T>
class Pool {
 public:
  // Each object is followed by `trailer` bytes, which start as zeros and which the pool never touches again.
  explicit Pool(std::size_t trailer = 0) : lines_per_slot_((sizeof(T) + trailer + sizeof(Line) - 1) / sizeof(Line)) {}

  template <class... Args>
  T* make(Args&&... args) {
    if (free_ == nullptr) [[unlikely]] {
      grow();
    }
    return make_spare(std::forward<Args>(args)...);
  }

  // So many calls of make() will not throw.
  void reserve(std::size_t count) {
    while (blocks_.size() * slots_per_block < live_ + count) grow();
  }

  bool has_spare() const { return free_ != nullptr; }

  template <class... Args>
  T* make_spare(Args&&... args) {
    Slot* const slot = free_;
    allow(slot);
    free_ = slot->next;
    ++live_;
    return new (slot) T(std::forward<Args>(args)...);
  }

  void destroy(T* object) noexcept {
    object->~T();
    recycle(object);
  }

  // For an object whose destructor is known to have nothing to do.
  void recycle(T* object) noexcept {
    give(object);
    --live_;
  }

  std::size_t live() const { return live_; }

 private:
  static constexpr std::size_t slots_per_block = 64;

  struct alignas(64) Line {
    std::byte bytes[64];
  };
  struct Slot {
    Slot* next;
  };

  // So that AddressSanitizer sees the use of an object that has been given back.
#ifdef WEFT_SANITIZED
  static void allow(Slot* slot) { ASAN_UNPOISON_MEMORY_REGION(slot, sizeof(T)); }
  static void forbid(Slot* slot) { ASAN_POISON_MEMORY_REGION(slot, sizeof(T)); }
#else
  static void allow(Slot* /*slot*/) {}
  static void forbid(Slot* /*slot*/) {}
#endif

  void give(void* storage) noexcept {
    auto* const slot = new (storage) Slot;
    slot->next = std::exchange(free_, slot);
    forbid(slot);
  }

  [[gnu::noinline]] void grow() {
    Line* const block = blocks_.emplace_back(std::make_unique<Line[]>(slots_per_block * lines_per_slot_)).get();
    for (std::size_t i = slots_per_block; i-- > 0;) give(&block[i * lines_per_slot_]);
  }

  Slot* free_ = nullptr;
  std::size_t live_ = 0;
  const std::size_t lines_per_slot_;
  std::vector<std::unique_ptr<Line[]>> blocks_;
};

}  // namespace weft

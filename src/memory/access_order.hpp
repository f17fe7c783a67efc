// The barriers that go before and after an access to a region, so that every processor orders accesses at least as x86
// does, both among themselves and with the program's own loads and stores. x86 needs none. No state.
// tests/arm/mapped_order.cpp checks where they lie.
#pragma once

#include <atomic>

namespace weft {

template <std::memory_order order>
[[gnu::always_inline]] inline void fence_unless_x86() {
#ifndef __x86_64__
  std::atomic_thread_fence(order);
#endif
}

// No store passes an earlier load or store.
[[gnu::always_inline]] inline void order_put() { fence_unless_x86<std::memory_order_release>(); }
// Nothing passes an earlier load.
[[gnu::always_inline]] inline void order_get() { fence_unless_x86<std::memory_order_acquire>(); }
// Nothing passes anything. Sequential consistency alone would let a later plain load pass the atomic's store.
[[gnu::always_inline]] inline void order_atomic() { fence_unless_x86<std::memory_order_seq_cst>(); }

}  // namespace weft

// Copying the blocks of a transfer that is larger than the caches.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace weft {

// From this total on, a scattered transfer would only flush the caches by passing through them.
inline constexpr std::size_t streaming_threshold = 32 << 20;

#ifdef __x86_64__
// Copies all but the last few lines, and returns how much. Four parts at once keep more reads in flight.
[[gnu::target("avx2")]] inline std::size_t copy_past_caches(std::byte* to, const std::byte* from, std::size_t size) {
  constexpr std::size_t line = 64, step = 2 * line, ahead = 256, page = 4096, parts = 4, words = step / sizeof(__m256i);
  const auto address = reinterpret_cast<std::uintptr_t>(to);
  const std::size_t head = -address % line;
  const std::size_t part = (size - head) / (parts * step) * step;
  // A load waits for a streaming store to the same offset in any page. Where the target lies just past the source
  // by that measure, going forwards can be twenty times slower.
  const bool backwards = (address - reinterpret_cast<std::uintptr_t>(from) - 1) % page < step;
  std::memcpy(to, from, head);
  for (std::size_t moved = 0; moved < part; moved += step) {
    const std::size_t next = head + (backwards ? part - step - moved : moved);
    __m256i held[parts * words];
#pragma GCC unroll 16
    for (std::size_t i = 0; i < parts * words; ++i) {
      const std::size_t at = next + (i / words * part) + (i % words * sizeof(__m256i));
      const std::uintptr_t source = reinterpret_cast<std::uintptr_t>(from) + at;
      if (i % 2 == 0) __builtin_prefetch(reinterpret_cast<const void*>(backwards ? source - ahead : source + ahead));
      held[i] = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source));
    }
#pragma GCC unroll 16
    for (std::size_t i = 0; i < parts * words; ++i) {
      _mm256_stream_si256(reinterpret_cast<__m256i*>(to + next + (i / words * part)) + (i % words), held[i]);
    }
  }
  return head + (parts * part);
}
#endif

// memcpy bypasses the cache only for one huge block, and so spares reading what it overwrites. This does the same for
// a block of a few pages. Call end_streaming() after the last.
inline void streaming_copy(std::byte* to, const std::byte* from, std::size_t size) {
  std::size_t done = 0;
#ifdef __x86_64__
  if (size >= 4096 && __builtin_cpu_supports("avx2")) done = copy_past_caches(to, from, size);
#endif
  std::memcpy(to + done, from + done, size - done);
}

// A later release store does not order streaming stores.
inline void end_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace weft

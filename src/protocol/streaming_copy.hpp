// Copying the blocks of a transfer that is larger than the caches.
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>

namespace weft {

// From this total on, a scattered transfer would only flush the caches by passing through them.
inline constexpr std::size_t streaming_threshold = 32 << 20;

// memcpy bypasses the cache only for one huge block, and so spares reading what it overwrites. This does the same for
// a block of a few pages: about half as fast again for 32 KiB. Two halves at once keep more reads in flight.
inline void streaming_copy(std::byte* to, const std::byte* from, std::size_t size) {
#ifdef __SSE2__
  constexpr std::size_t line = 64, ahead = 1024, page = 4096;
  if (size >= page) {
    const auto address = reinterpret_cast<std::uintptr_t>(to);
    const std::size_t head = -address % line;
    const std::size_t half = (size - head) / (2 * line) * line;
    // A load waits for a streaming store to the same offset in any page. Where the target lies just past the source
    // by that measure, going forwards would be twenty times slower.
    const bool backwards = (address - reinterpret_cast<std::uintptr_t>(from) - 1) % page < 2 * line;
    std::memcpy(to, from, head);
    for (std::size_t moved = 0; moved < half; moved += line) {
      const std::size_t next = head + (backwards ? half - line - moved : moved);
      for (const std::size_t at : {next, next + half}) {
        const std::size_t soon = backwards ? at - ahead : at + ahead;
        if (soon < size) __builtin_prefetch(from + soon);
        const auto* const source = reinterpret_cast<const __m128i*>(from + at);
        auto* const target = reinterpret_cast<__m128i*>(to + at);
        const __m128i words[] = {_mm_loadu_si128(source), _mm_loadu_si128(source + 1), _mm_loadu_si128(source + 2),
                                 _mm_loadu_si128(source + 3)};
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) _mm_stream_si128(target + i, words[i]);
      }
    }
    _mm_sfence();  // a later release store does not order streaming stores
    const std::size_t done = head + (2 * half);
    to += done;
    from += done;
    size -= done;
  }
#endif
  std::memcpy(to, from, size);
}

}  // namespace weft

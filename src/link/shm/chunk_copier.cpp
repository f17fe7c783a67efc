// Implements the prefetching loop of chunk_copier.hpp.
#include "link/shm/chunk_copier.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace weft::shm {

#ifdef __x86_64__
namespace {

// It asks for nothing beyond the end, which the peer may be filling.
[[gnu::target("avx512f")]] void copy_ahead(std::byte* to, const std::byte* from, std::size_t size) {
  constexpr std::size_t ahead = 2048;
  for (std::size_t at = 0; at < size; at += sizeof(__m512i)) {
    if (at + ahead < size) __builtin_prefetch(from + at + ahead);
    _mm512_storeu_si512(to + at, _mm512_loadu_si512(from + at));
  }
}

}  // namespace

// Processors from before VBMI2 lower their clock for the program too, once 512-bit registers are used.
CopyMethod prefetching_copy() { return __builtin_cpu_supports("avx512vbmi2") ? copy_ahead : nullptr; }
#else
CopyMethod prefetching_copy() { return nullptr; }
#endif

}  // namespace weft::shm

#include "support/counting_malloc.hpp"

#include <cerrno>
#include <cstdlib>

namespace {

thread_local std::size_t allocations = 0;

}  // namespace

std::size_t weft::test::thread_allocations() { return allocations; }

#ifndef WEFT_SANITIZED
#pragma GCC visibility push(default)
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept { return ++allocations, __libc_malloc(size); }
void* calloc(std::size_t nmemb, std::size_t size) noexcept { return ++allocations, __libc_calloc(nmemb, size); }
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return ++allocations, __libc_memalign(alignment, size);
}
int posix_memalign(void** memptr, std::size_t alignment, std::size_t size) noexcept {
  *memptr = aligned_alloc(alignment, size);
  return *memptr != nullptr ? 0 : ENOMEM;
}
}
#pragma GCC visibility pop
#endif

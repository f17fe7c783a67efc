#include "support/data.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

namespace weft::test {
namespace {

constexpr std::size_t block_words = 512;
constexpr std::size_t block_size = block_words * sizeof(std::uint64_t);

// The pattern is made a block at a time, so that sanitizers see a few long accesses rather than many short ones.
struct Block {
  __attribute__((no_sanitize("address", "thread", "undefined"))) Block(std::uint64_t seed, std::size_t offset,
                                                                       std::size_t size) {
    std::uint64_t state = ((seed + 1) * 0xd1342543de82ef95) + (offset / 8 * 0x9e3779b97f4a7c15);
    for (std::size_t i = 0; i * 8 < size; ++i, state += 0x9e3779b97f4a7c15) words[i] = state ^ (state >> 29);
  }
  const std::byte* bytes() const { return reinterpret_cast<const std::byte*>(words); }

  std::uint64_t words[block_words];
};

std::byte* map(void* at, std::size_t size, int protection) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at != nullptr ? MAP_FIXED : 0);
  void* const pages = mmap(at, size, protection, flags, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return static_cast<std::byte*>(pages);
}

}  // namespace

void fill(std::span<std::byte> bytes, std::uint64_t seed) {
  for (std::size_t at = 0; at < bytes.size(); at += block_size) {
    const std::size_t size = std::min(block_size, bytes.size() - at);
    std::memcpy(&bytes[at], Block(seed, at, size).bytes(), size);
  }
}

Data pattern(std::size_t size, std::uint64_t seed) {
  Data data(size);
  fill(data, seed);
  return data;
}

std::size_t intact(std::span<const std::byte> bytes, std::uint64_t seed) {
  for (std::size_t at = 0; at < bytes.size(); at += block_size) {
    const std::size_t size = std::min(block_size, bytes.size() - at);
    const Block block(seed, at, size);
    if (std::memcmp(&bytes[at], block.bytes(), size) == 0) continue;
    return std::mismatch(&bytes[at], &bytes[at] + size, block.bytes()).first - bytes.data();
  }
  return bytes.size();
}

bool all_zero(std::span<const std::byte> bytes) {
  return bytes.empty() ||
         (bytes[0] == std::byte{} && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

Pages::Pages(std::size_t size) : bytes_(map(nullptr, size, PROT_READ | PROT_WRITE), size) {}

Pages::~Pages() { munmap(bytes_.data(), bytes_.size()); }

void Pages::revoke() const { map(bytes_.data(), bytes_.size(), PROT_NONE); }

void Pages::replace() const { map(bytes_.data(), bytes_.size(), PROT_READ | PROT_WRITE); }

}  // namespace weft::test

#include "rdma/replacements.hpp"

#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "support/data.hpp"
#include "support/pace.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

using Random = std::mt19937_64;
using Use = std::function<void(Memory)>;

constexpr int read_write = PROT_READ | PROT_WRITE;
constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;

Memory map(void* at, std::size_t size, int flags, int fd = -1) {
  void* const start = mmap(at, size, read_write, flags, fd, 0);
  checked(start == MAP_FAILED ? -1 : 0, "mmap");
  return {static_cast<std::byte*>(start), size};
}

// Whole pages: half of the time all of them.
Memory some_of(Memory buffer, Random& random) {
  const std::size_t page = getpagesize();
  const std::size_t pages = buffer.size() / page;
  const std::size_t first = random() % pages;
  return random() % 2 == 0 ? buffer : buffer.subspan(first * page, (1 + (random() % (pages - first))) * page);
}

template <void (*replace)(Memory part)>
void in_a_mapping(std::size_t size, Random& random, const Use& use) {
  const Pages pages(size);
  use(pages.bytes());
  replace(some_of(pages.bytes(), random));
  use(pages.bytes());
}

void map_over(Memory part) { map(part.data(), part.size(), anonymous | MAP_FIXED); }

void unmap_and_map(Memory part) {
  checked(munmap(part.data(), part.size()), "munmap");
  map(part.data(), part.size(), anonymous | MAP_FIXED_NOREPLACE);
}

void raw_calls(Memory part) {
  checked(syscall(SYS_munmap, part.data(), part.size()), "munmap");
  ASSERT_EQ(syscall(SYS_mmap, part.data(), part.size(), read_write, anonymous | MAP_FIXED_NOREPLACE, -1, 0),
            reinterpret_cast<long>(part.data()));
}

void move_onto(Memory part) {
  const Memory other = map(nullptr, part.size(), anonymous | MAP_POPULATE);
  ASSERT_EQ(mremap(other.data(), part.size(), part.size(), MREMAP_MAYMOVE | MREMAP_FIXED, part.data()), part.data());
}

// The mapping stays, and is empty.
void move_away(Memory part) {
  void* const moved = mremap(part.data(), part.size(), part.size(), MREMAP_MAYMOVE | MREMAP_DONTUNMAP, nullptr);
  ASSERT_NE(moved, MAP_FAILED);
  munmap(moved, part.size());
}

void discard(Memory part) { checked(madvise(part.data(), part.size(), MADV_DONTNEED), "madvise"); }

void free_lazily(Memory part) {
  checked(madvise(part.data(), part.size(), MADV_FREE), "madvise");
  checked(madvise(part.data(), part.size(), MADV_PAGEOUT), "madvise");
}

// The kernel sends no event for this.
void attach_over(Memory part) {
  const int id = checked(shmget(IPC_PRIVATE, part.size(), 0600), "shmget");
  EXPECT_EQ(shmat(id, part.data(), SHM_REMAP), part.data());
  shmctl(id, IPC_RMID, nullptr);
}

void attach_and_detach(Memory part) {
  attach_over(part);
  checked(shmdt(part.data()), "shmdt");
  map(part.data(), part.size(), anonymous | MAP_FIXED_NOREPLACE);
}

void in_another_thread(Memory part) { std::thread(map_over, part).join(); }

// The buffer is used before the other thread's call has returned, as soon as its new pages are there.
void while_another_thread_is_at_it(std::size_t size, Random& /*random*/, const Use& use) {
  const Pages pages(size);
  const Memory buffer = pages.bytes();
  use(buffer);
  std::atomic_ref first(*reinterpret_cast<std::uint64_t*>(buffer.data()));
  first = 1;
  const std::jthread other(map_over, buffer);
  while (first != 0) {
  }
  use(buffer);
}

// A mapping that is in use must stay one piece, or mremap() would refuse it.
void shrink_and_grow(std::size_t size, Random& /*random*/, const Use& use) {
  const std::size_t page = getpagesize();
  const Pages pages(size + (2 * page));
  const Memory all = pages.bytes();
  use(all.subspan(page, size));
  ASSERT_EQ(mremap(all.data(), all.size(), page, 0), all.data());
  ASSERT_EQ(mremap(all.data(), page, all.size(), 0), all.data());
  use(all.subspan(page, size));
}

void grow_and_move(std::size_t size, Random& /*random*/, const Use& use) {
  const std::size_t page = getpagesize();
  const Pages from(size + page), to(2 * size);
  use(from.bytes().last(size));
  use(to.bytes());
  ASSERT_EQ(mremap(from.bytes().data(), size + page, 2 * size, MREMAP_MAYMOVE | MREMAP_FIXED, to.bytes().data()),
            to.bytes().data());
  map(from.bytes().data(), size + page, anonymous | MAP_FIXED_NOREPLACE);
  use(from.bytes().last(size));
  use(to.bytes());
}

// malloc may move the break too, and then what lies below its part has to stay.
void move_the_break(std::size_t size, Random& /*random*/, const Use& use) {
  const auto length = static_cast<std::intptr_t>(size);
  const Memory buffer(static_cast<std::byte*>(sbrk(length)), size);
  const auto is_last = [&] { return sbrk(0) == buffer.data() + size; };
  use(buffer);
  if (is_last()) {
    sbrk(-length);
    ASSERT_EQ(sbrk(length), buffer.data());
  }
  use(buffer);
  if (is_last()) sbrk(-length);
}

template <int mmap_threshold>
void free_and_allocate(std::size_t size, Random& /*random*/, const Use& use) {
  mallopt(M_MMAP_THRESHOLD, mmap_threshold);
  for (int round = 0; round < 2; ++round) {
    {
      Data buffer(size);
      use(buffer);
    }
    malloc_trim(0);
  }
}

// While the child lives, a write gives the parent a copy of any page that they share.
void fork_a_child(std::size_t size, Random& /*random*/, const Use& use) {
  const Pages pages(size);
  use(pages.bytes());
  const pid_t child = checked(fork(), "fork");
  if (child == 0) sleep_until_killed();
  use(pages.bytes());
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  use(pages.bytes());
}

// Nothing happens in this process's address space.
template <int sharing>
void truncate_a_file(std::size_t size, Random& /*random*/, const Use& use) {
  const int file = checked(memfd_create("replaced", 0), "memfd_create");
  checked(ftruncate(file, static_cast<off_t>(size)), "ftruncate");
  const Pages pages(size);
  map(pages.bytes().data(), size, sharing | MAP_FIXED, file);
  use(pages.bytes());
  checked(ftruncate(file, 0), "ftruncate");
  checked(ftruncate(file, static_cast<off_t>(size)), "ftruncate");
  use(pages.bytes());
  close(file);
}

// More events than a watch remembers between two looks.
void amid_a_storm(Memory part) {
  for (int i = 0; i < 300; ++i) discard(part.first(getpagesize()));
  discard(part);
}

constexpr Replacement all_replacements[] = {
    {"munmap", in_a_mapping<unmap_and_map>},
    {"mmap over it", in_a_mapping<map_over>},
    {"raw system calls", in_a_mapping<raw_calls>},
    {"mremap onto it", in_a_mapping<move_onto>},
    {"mremap away", in_a_mapping<move_away>},
    {"mremap in place", shrink_and_grow},
    {"mremap between two buffers", grow_and_move},
    {"MADV_DONTNEED", in_a_mapping<discard>},
    {"MADV_FREE", in_a_mapping<free_lazily>},
    {"many madvise calls", in_a_mapping<amid_a_storm>},
    {"shmat over it", in_a_mapping<attach_over>},
    {"shmat and shmdt", in_a_mapping<attach_and_detach>},
    {"brk", move_the_break},
    {"free of a mapped block", free_and_allocate<16 * kib>},
    {"free and trim", free_and_allocate<16 * mib>},
    {"fork", fork_a_child},
    {"another thread", in_a_mapping<in_another_thread>},
    {"another thread, racing", while_another_thread_is_at_it},
    {"truncating a shared file", truncate_a_file<MAP_SHARED>},
    {"truncating a private file", truncate_a_file<MAP_PRIVATE>},
};

}  // namespace

std::span<const Replacement> replacements() { return all_replacements; }

}  // namespace weft::test

// Implements Mapping and SharedMemory.
#include "base/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/quiet_writes.hpp"

namespace weft {
namespace {

Span map(std::size_t size, int protection, int flags, int fd, void* fixed = nullptr) {
  void* const at = mmap(fixed, size, protection, flags | (fixed != nullptr ? MAP_FIXED : 0), fd, 0);
  if (at != MAP_FAILED) return {static_cast<std::byte*>(at), size};
  if (errno == EAGAIN) {
    fail(Errc::out_of_resources,
         "mapping {} bytes: the process locks its memory, and has reached RLIMIT_MEMLOCK; raise it with `ulimit -l`",
         size);
  }
  fail_errno(fmt::format("mapping {} bytes", size));
}

// A memfd is a file, so the limit on the size of files holds for it.
void grow(int fd, std::size_t size) {
  if (write_quietly([&] { return ftruncate(fd, static_cast<off_t>(size)); }) == 0) return;
  if (rlimit limit{}; errno == EFBIG && getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size) {
    fail(Errc::out_of_resources, "reserving {} shared bytes: RLIMIT_FSIZE is {} bytes; raise it with `ulimit -f`", size,
         limit.rlim_cur);
  }
  fail_errno(fmt::format("reserving {} shared bytes", size));
}

}  // namespace

void prefer_huge_pages(Span memory) noexcept {
  constexpr std::size_t two_huge_pages = 4 << 20;
  if (memory.size() < two_huge_pages) return;
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  const Span pages = memory.subspan(round_up(address, static_cast<std::size_t>(getpagesize())) - address);
  madvise(pages.data(), pages.size(), MADV_HUGEPAGE);  // only advice, so a refusal does no harm
}

Mapping::Mapping(std::size_t size, int flags, void* at)
    : bytes_(map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, at)) {}

Mapping::Mapping(int fd, std::size_t size, bool writable) {
  struct stat status{};
  const int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(fd, &status) != 0 ||
      static_cast<std::size_t>(status.st_size) < size) {
    fail(Errc::peer_failed, "the peer's shared memory is unsealed or too short");
  }
  bytes_ = map(size, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, fd);
}

// With an old size of 0, mremap() leaves the old mapping in place. It is called directly, since the memory hooks of
// UCX 1.13 replace libc's with one that loses the last argument.
Mapping Mapping::alias(std::size_t offset, void* at) const {
  const long flags = MREMAP_MAYMOVE | (at != nullptr ? MREMAP_FIXED : 0);
  void* const made = reinterpret_cast<void*>(syscall(SYS_mremap, data() + offset, 0UL, size() - offset, flags, at));
  if (made == MAP_FAILED) fail_errno(fmt::format("mapping {} shared bytes once more", size() - offset));
  Mapping second;
  second.bytes_ = {static_cast<std::byte*>(made), size() - offset};
  return second;
}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  Mapping taken(std::move(other));
  std::swap(bytes_, taken.bytes_);
  return *this;
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

SharedMemory::SharedMemory(const char* name, std::size_t size, bool peers_may_write)
    : fd("memfd_create", [name] { return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING); }) {
  grow(fd.get(), size);
  if (fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) fail_errno("sealing shared memory");
  mapping = Mapping(fd.get(), size, true);
  // F_SEAL_FUTURE_WRITE does not affect the writable mapping that was just made.
  if (fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SEAL | (peers_may_write ? 0 : F_SEAL_FUTURE_WRITE)) != 0) {
    fail_errno("sealing shared memory");
  }
}

}  // namespace weft

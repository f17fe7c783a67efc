// One object in a sealed memfd, and the mapping of it, which a forked child inherits. Zeros are its first state.
#pragma once

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "sockets/plain_fd.hpp"

namespace weft::sockets {

template <class T>
class Shared {
 public:
  static PlainFd make_file(const char* name) {
    // Growing a file beyond this limit would raise SIGXFSZ.
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < sizeof(T)) return PlainFd();
    PlainFd file(sys(SYS_memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (sys(SYS_ftruncate, file.get(), sizeof(T)) != 0 || sys(SYS_fcntl, file.get(), F_ADD_SEALS, seals) != 0) {
      return PlainFd();
    }
    return file;
  }
  // Whether touching a mapping of the file can never raise SIGBUS, whatever its maker does. It could with huge pages.
  static bool fits(int fd) {
    const long found = sys(SYS_fcntl, fd, F_GET_SEALS);
    struct stat status{};
    struct statfs system{};
    return found >= 0 && (found & seals) == seals && sys(SYS_fstat, fd, &status) == 0 && status.st_size == sizeof(T) &&
           sys(SYS_fstatfs, fd, &system) == 0 && system.f_type == TMPFS_MAGIC;
  }

  Shared() = default;
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  ~Shared() {
    if (get() != nullptr) munmap(get(), sizeof(T));
  }

  // Once at most. Other threads may be calling get().
  bool map(int fd) {
    const KeepErrno keep;
    void* const at = fits(fd) ? mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    if (at != MAP_FAILED) object_.store(static_cast<T*>(at), std::memory_order_release);
    return at != MAP_FAILED;
  }

  T* get() const { return object_.load(std::memory_order_acquire); }
  T* operator->() const { return get(); }
  T& operator*() const { return *get(); }
  explicit operator bool() const { return get() != nullptr; }

 private:
  static constexpr long seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

  std::atomic<T*> object_ = nullptr;
};

}  // namespace weft::sockets

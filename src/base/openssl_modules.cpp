// Implements openssl_modules.hpp.
#include "base/openssl_modules.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "base/quiet_writes.hpp"

namespace weft {
namespace {

using ModuleText = std::array<char, PATH_MAX>;

ModuleText module_failure{};

// Not an Fd, which would take the ForkLock again.
class ModuleFile {
 public:
  explicit ModuleFile(int fd) : fd_(fd) {}
  ModuleFile(const ModuleFile&) = delete;
  ModuleFile& operator=(const ModuleFile&) = delete;
  ~ModuleFile() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }

 private:
  int fd_;
};

void* refuse_module(const char* path, const char* step, const char* reason = strerrordesc_np(errno)) {
  module_failure = {};
  fmt::format_to_n(module_failure.data(), module_failure.size() - 1, "{}: {}: {}", path, step, reason);
  return nullptr;
}

// The whole loop is quiet, since a sendfile() that reaches the limit raises SIGXFSZ even as it returns a count.
bool copy_module(int from, int to) {
  const auto copy = [&] {
    ssize_t sent = 1;
    while (sent > 0) sent = sendfile(to, from, nullptr, std::size_t{1} << 30);
    return sent;
  };
  return write_quietly(copy) == 0;
}

// The loader takes a name that it has seen for the same object, and the numbers of descriptors are used again. So the
// path spells out the file's inode number, in steps that lead nowhere: "/." for a one and "/" for a zero.
bool name_uniquely(int fd, ModuleText& name) {
  struct stat status{};
  // Without the link, since a debugger would take it to mean itself.
  if (fstat(fd, &status) != 0 || realpath("/proc/thread-self/fd", name.data()) == nullptr) return false;
  char* end = name.data() + std::strlen(name.data());
  for (auto bits = status.st_ino; bits != 0; bits >>= 1) end = stpcpy(end, (bits & 1) != 0 ? "/." : "/");
  *fmt::format_to(end, "/{}", fd) = 0;
  return true;
}

void* load_module_copy(const char* path, int flags) {
  const ModuleFile file(open(path, O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) return refuse_module(path, "open");
  const ModuleFile copy(memfd_create("weft-openssl-module", MFD_CLOEXEC));
  if (copy.get() < 0) return refuse_module(path, "memfd_create");
  if (!copy_module(file.get(), copy.get())) {
    if (errno == EFBIG) return refuse_module(path, "it is larger than RLIMIT_FSIZE", "raise that with `ulimit -f`");
    return refuse_module(path, "sendfile");
  }
  ModuleText name{};
  if (!name_uniquely(copy.get(), name)) return refuse_module(path, "/proc/thread-self/fd");
  void* const module = dlopen(name.data(), flags);
  return module != nullptr ? module : refuse_module(path, "dlopen", dlerror());
}

}  // namespace

std::string_view openssl_module_failure() { return module_failure.data(); }

}  // namespace weft

void* weft_open_openssl_module(const char* name, int flags) noexcept {
  if (name == nullptr) return dlopen(nullptr, flags);
  flags &= ~RTLD_GLOBAL;
  // The loader finds the file and the libraries that it needs, or fails as it would for any program. Loading the
  // original does not start it.
  void* const original = dlopen(name, flags);
  if (original == nullptr) return nullptr;
  const link_map* loaded = nullptr;
  void* const copy = dlinfo(original, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0
                         ? weft::load_module_copy(loaded->l_name, flags)
                         : weft::refuse_module(name, "dlinfo", dlerror());
  dlclose(original);
  return copy;
}

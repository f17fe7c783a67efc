#include "sockets/hidden_fd.hpp"

#include <sys/resource.h>

#include "sockets/table.hpp"

namespace weft::sockets {
namespace {

// fork() copies the table of descriptors up to the highest, so they go no higher than they must.
constexpr rlim_t high_enough = 4096;

// Where the soft limit is low, the copy lies above it, so that the program can open as many files as ever. Otherwise it
// lies in the last eighth, or from high_enough on.
long copy_out_of_the_way(int fd) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlim_t soft = limit.rlim_cur;
  const rlimit raised{std::min(limit.rlim_max, 2 * high_enough), limit.rlim_max};
  if (soft > high_enough || raised.rlim_cur <= soft || sys(SYS_prlimit64, 0, RLIMIT_NOFILE, &raised, nullptr) != 0) {
    return sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, std::min(high_enough, soft - soft / 8));
  }
  const long copy = sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, soft);
  rlimit meanwhile{};
  sys(SYS_prlimit64, 0, RLIMIT_NOFILE, &limit, &meanwhile);
  // Another thread has set a limit of its own.
  if (meanwhile.rlim_cur != raised.rlim_cur) sys(SYS_prlimit64, 0, RLIMIT_NOFILE, &meanwhile, nullptr);
  return copy;
}

}  // namespace

bool HiddenFd::keep(PlainFd fd) {
  close();
  if (!fd) return false;
  const int copy = static_cast<int>(copy_out_of_the_way(fd.get()));
  if (copy < 0) return false;
  fd_ = copy;
  if (table.at(copy).kind() == Kind::other && table.set(copy, {Kind::hidden, this})) return true;
  sys(SYS_close, std::exchange(fd_, -1));
  return false;
}

void HiddenFd::close() {
  if (fd_ < 0) return;
  table.set(fd_, {});
  sys(SYS_close, std::exchange(fd_, -1));
}

void HiddenFd::move_away() {
  table.set(fd_, {});
  keep(PlainFd(std::exchange(fd_, -1)));
}

}  // namespace weft::sockets

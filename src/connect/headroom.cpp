// Implements headroom.hpp.
#include "connect/headroom.hpp"

#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <climits>
#include <span>

namespace weft {

std::size_t descriptor_limit() noexcept {
  rlimit files{.rlim_cur = RLIM_INFINITY, .rlim_max = RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::min<rlim_t>(files.rlim_cur, INT_MAX);
}

// The kernel gives out the lowest free number, so the highest are the last to go. One call of poll() says which of them
// are not open, and takes none away from the program.
bool has_spare_descriptors(std::size_t count) noexcept {
  std::array<pollfd, 256> room{};
  std::size_t number = descriptor_limit();
  const std::span highest = std::span(room).first(std::min(room.size(), number));
  for (pollfd& each : highest) each.fd = static_cast<int>(--number);
  if (poll(highest.data(), highest.size(), 0) < 0) return true;  // not knowing must not stop anything
  return static_cast<std::size_t>(std::ranges::count(highest, POLLNVAL, &pollfd::revents)) >= count;
}

}  // namespace weft

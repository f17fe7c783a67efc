// Implements keepalive_time() and TcpProbes.
#include "link/idle_probes.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <climits>

namespace weft {
namespace {

constexpr Duration longest_auto_keepalive = 30s;
constexpr Duration::rep min_probes = 3;  // one lost packet must not end a connection
// The kernel's limits.
constexpr Duration::rep max_probes = 127;
constexpr std::chrono::seconds max_idle{32767};

}  // namespace

Duration keepalive_time(const Settings& settings) {
  if (settings.text("keepalive") != "auto") return settings.duration("keepalive");
  return std::min(settings.duration("peer_timeout"), longest_auto_keepalive);
}

bool TcpProbes::gave_up(int error) { return error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH; }

TcpProbes::TcpProbes(const Settings& settings) {
  using std::chrono::floor, std::chrono::seconds;
  const Duration keepalive = keepalive_time(settings);
  if (keepalive == forever) return;
  const Duration timeout = settings.duration("peer_timeout");
  idle_ = std::clamp(floor<seconds>(keepalive), 1s, max_idle);
  // The kernel waits this long even after a probe that was answered, so it must not exceed the idle time.
  interval_ = std::clamp(floor<seconds>(timeout / 8), 1s, idle_);
  count_ = std::max(min_probes, ((timeout - 1ns) / interval_) + 1);
  if (timeout != forever) limit_ = idle_ + count_ * interval_;
}

void TcpProbes::enable(int socket) const noexcept {
  const auto set = [socket](int level, int option, Duration::rep value) {
    const int clamped = static_cast<int>(std::min<Duration::rep>(value, INT_MAX));
    return setsockopt(socket, level, option, &clamped, sizeof clamped) == 0;
  };
  if (idle_ == 0s || !set(IPPROTO_TCP, TCP_KEEPIDLE, idle_.count())) return;
  set(IPPROTO_TCP, TCP_KEEPINTVL, interval_.count());
  set(IPPROTO_TCP, TCP_KEEPCNT, std::min(count_, max_probes));
  adapt(socket, false);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

// The user timeout replaces a count that the kernel cannot hold; a longer interval would let firewalls forget. It also
// limits how long a peer may keep its window closed, so it is lifted for that time, in which no keepalive is sent.
void TcpProbes::adapt(int socket, bool window_closed) const noexcept {
  if (count_ <= max_probes) return;
  const int timeout = window_closed ? 0 : static_cast<int>(std::min<Duration::rep>(limit_ / 1ms, INT_MAX));
  setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout, sizeof timeout);
}

// A lifted user timeout must be back before the kernel's count runs out.
Duration TcpProbes::check_period() const {
  return idle_ == 0s ? forever : std::min<Duration>(limit_ / 8, interval_ * (max_probes / 4));
}

void TcpProbes::release(int socket) const noexcept {
  const int kernel_default = 0;
  if (count_ > max_probes) setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &kernel_default, sizeof kernel_default);
}

}  // namespace weft

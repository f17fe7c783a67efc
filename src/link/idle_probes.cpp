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
  // This replaces the count. It is used only where that is too small, since it also limits how long a stopped peer may
  // keep its window closed.
  if (count_ > max_probes) set(IPPROTO_TCP, TCP_USER_TIMEOUT, limit_ / 1ms);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

}  // namespace weft

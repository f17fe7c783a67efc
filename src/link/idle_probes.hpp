// The `keepalive` setting, and how the kernel applies it to a TCP socket. Probes keep a firewall from forgetting an
// idle connection. The peer's kernel answers those of TCP, so a stopped process survives them and a dead host does not.
#pragma once

#include <string_view>

#include "base/clock.hpp"
#include "base/settings.hpp"

namespace weft {

// How long a connection may be idle before it is probed; `forever` if it never is.
Duration keepalive_time(const Settings& settings);

class TcpProbes {
 public:
  static constexpr std::string_view unanswered =
      "its host no longer answers, not even TCP's probes (WEFT_KEEPALIVE): that host or the path to it is down";
  // Whether this is an errno with which the kernel gives up on a host.
  static bool gave_up(int error);

  explicit TcpProbes(const Settings& settings);

  // It does nothing to a socket that is not TCP, or where the host denies the options.
  void enable(int socket) const noexcept;
  // Call it every check_period() on a socket that carries data, or a stopped peer's closed window may end it.
  void adapt(int socket, bool window_closed) const noexcept;
  // Before closing it, so that the kernel does not go on retransmitting to a dead host for as long as limit().
  void release(int socket) const noexcept;
  // For how long a host may answer nothing; `forever` if there is no limit.
  Duration limit() const { return limit_; }
  Duration check_period() const;

 private:
  std::chrono::seconds idle_{};  // 0 if probes are off
  std::chrono::seconds interval_{};
  Duration::rep count_ = 0;
  Duration limit_ = forever;
};

}  // namespace weft

// Implements tcp::CongestionControl.
#include "link/tcp/congestion_control.hpp"

#include <linux/tcp.h>

#include <boost/algorithm/string/case_conv.hpp>

#include "base/socket.hpp"
#include "base/text.hpp"
#include "base/warn_once.hpp"

namespace weft::tcp {
namespace {

bool set_algorithm(int socket, std::string_view name) {
  return setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(), static_cast<socklen_t>(name.size())) == 0;
}

bool stays_on_this_host(int socket) {
  const SocketAddress remote = SocketAddress::remote_end(socket);
  return remote.loopback() || remote.with_port(0) == SocketAddress::local_end(socket).with_port(0);
}

}  // namespace

CongestionControl::CongestionControl(const Settings& settings, const Log& log)
    : log_(log), name_(boost::to_lower_copy(settings.text("tcp_congestion"), std::locale::classic())) {}

void CongestionControl::apply(int socket) const {
  if (name_ == "auto" || name_.empty()) {
    // Within a host there is no bottleneck to share, and an algorithm that paces, such as BBR, only spends time on
    // timers. Every kernel has Reno.
    if (stays_on_this_host(socket)) set_algorithm(socket, "reno");
  } else if (name_ != "system" && !set_algorithm(socket, name_)) {
    const int error = errno;
    static WarnOnce warn;
    warn(log_, fmt::format("WEFT_TCP_CONGESTION={} is ignored, since the kernel refuses it: {}; see "
                           "net.ipv4.tcp_allowed_congestion_control",
                           printable(name_), errno_text(error)));
  }
}

}  // namespace weft::tcp

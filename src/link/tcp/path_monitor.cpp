// Implements tcp::PathMonitor.
#include "link/tcp/path_monitor.hpp"

#include <linux/sockios.h>
#include <linux/tcp.h>  // libc's tcp_info lacks the counts of bytes
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <limits>

namespace weft::tcp {
namespace {

constexpr unsigned loopback_mtu = 65535;
constexpr unsigned repeated = 2;  // one retransmission or probe may simply be under way

// Fields that the kernel does not have stay 0.
tcp_info info_of(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

// Bytes that were written and are not yet acknowledged.
std::size_t queued_in(int socket) {
  int size = 0;
  return ioctl(socket, SIOCOUTQ, &size) == 0 ? static_cast<std::size_t>(size) : 0;
}

}  // namespace

Headway PathMonitor::headway(int socket) {
  // An acknowledgement between the two calls would be counted twice. The loop ends, since the queue only shrinks.
  for (std::size_t queued = queued_in(socket);;) {
    const tcp_info info = info_of(socket);
    if (const std::size_t before = std::exchange(queued, queued_in(socket)); queued < before) continue;
    return {.written = info.tcpi_bytes_acked + queued,
            .acknowledged = info.tcpi_bytes_acked,
            .received = info.tcpi_bytes_received,
            .retransmissions = info.tcpi_total_retrans};
  }
}

void PathMonitor::on_large_write(int socket, std::size_t size) {
  largest_at_ = std::max<std::uint64_t>(headway(socket).written, size) - size;
  const tcp_info info = info_of(socket);
  const bool fills_a_packet = size >= info.tcpi_snd_mss || info.tcpi_pmtu >= loopback_mtu;
  largest_write_ = fills_a_packet ? std::numeric_limits<ssize_t>::max() : size + (size / 64);
}

bool PathMonitor::stalled(int socket, Duration limit) {
  const tcp_info info = info_of(socket);
  // On an end that only receives, the kernel does not note the time of acknowledgements.
  const std::chrono::milliseconds silence(std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv));
  return (info.tcpi_retransmits >= repeated || info.tcpi_probes >= repeated) && silence >= limit;
}

bool PathMonitor::window_closed(int socket) {
  const tcp_info info = info_of(socket);
  return queued_in(socket) != 0 && (info.tcpi_unacked == 0 || info.tcpi_snd_wnd == 0);
}

bool PathMonitor::loses_large_packets(int socket) const {
  const tcp_info info = info_of(socket);
  if (info.tcpi_retransmits == 0 || info.tcpi_pmtu >= loopback_mtu) return false;
  if (largest_at_ != 0 && info.tcpi_bytes_acked <= largest_at_) return true;  // none so large has ever passed
  // The timeout doubles, so the retransmissions have gone on for more than half of it.
  const bool answers = info.tcpi_last_ack_recv < info.tcpi_rto / 2000;
  return info.tcpi_retransmits >= repeated && (answers || info.tcpi_sacked != 0) &&
         queued_in(socket) >= info.tcpi_snd_mss;
}

std::string_view PathMonitor::explain_silence(int socket) const {
  if (loses_large_packets(socket)) return black_hole_text;
  // This end cannot see the peer's retransmissions, only that nothing large has come.
  const tcp_info info = info_of(socket);
  if (info.tcpi_pmtu >= loopback_mtu || queued_in(socket) != 0 || info.tcpi_rcv_mss >= info.tcpi_snd_mss) return {};
  return "its host still answers; if it is not stopped, the path's MTU may be too small for its large packets, of "
         "which none has arrived";
}

}  // namespace weft::tcp

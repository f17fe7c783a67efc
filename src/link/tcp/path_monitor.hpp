// Reads what the kernel knows of a TCP connection's path, and says what that means. It owns no socket, and remembers
// only where the largest write began. On a socket that is not TCP it knows nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "link/link.hpp"

namespace weft::tcp {

inline constexpr std::string_view black_hole_text =
    "small packets have reached it and large packets have not; unless its host or the path has just gone down, the "
    "path's MTU may be smaller than the interface's, with no ICMP to say so";

class PathMonitor {
 public:
  // A write that is longer than this must be passed to on_large_write(). That happens a bounded number of times.
  std::size_t largest_write() const { return largest_write_; }
  void on_large_write(int socket, std::size_t size);

  // In bytes of the socket.
  static Headway headway(int socket);
  // Whether bytes wait for a host that has answered nothing for `limit`. The kernel's keepalive does not run then. A
  // stopped peer's host answers the probes of its closed window.
  static bool stalled(int socket, Duration limit);
  // Whether bytes wait for the peer to make room.
  static bool window_closed(int socket);
  // Whether this end keeps retransmitting a large packet, although small ones have passed.
  bool loses_large_packets(int socket) const;
  // As in Channel. The text is a literal.
  std::string_view explain_silence(int socket) const;

 private:
  std::size_t largest_write_ = 1200;  // hardly any path carries less
  std::uint64_t largest_at_ = 0;      // its offset in the stream; 0, where the handshake lies, if there was none
};

}  // namespace weft::tcp

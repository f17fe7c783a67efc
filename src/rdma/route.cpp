// Implements kernel_has_route(): asks the kernel's routing tables over rtnetlink(7).
#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/fd.hpp"
#include "rdma/reach.hpp"

namespace weft::rdma {
namespace {

// The RTN_* type of the route to `to` through `netdev`, or through any interface if that is 0.
unsigned route_type(const Fd& socket, unsigned netdev, const Gid& to) {
  struct {
    nlmsghdr header;
    rtmsg route;
    rtattr netdev_header;
    std::uint32_t netdev;
    rtattr to_header;
    std::array<std::byte, 16> to;
  } message{};
  const ConstSpan ip = to.ip();
  const auto size = static_cast<std::uint32_t>(sizeof message - message.to.size() + ip.size());
  message.header = {.nlmsg_len = size, .nlmsg_type = RTM_GETROUTE, .nlmsg_flags = NLM_F_REQUEST};
  message.route.rtm_family = to.ipv4() ? AF_INET : AF_INET6;
  message.route.rtm_flags = RTM_F_FIB_MATCH;  // else IPv4 takes any address to be on the link of a named interface
  message.netdev_header = {RTA_LENGTH(sizeof message.netdev), RTA_OIF};
  message.netdev = netdev;
  message.to_header = {static_cast<std::uint16_t>(RTA_LENGTH(ip.size())), RTA_DST};
  std::ranges::copy(ip, message.to.begin());
  // The answer is queued before send() returns. Only its first two fields matter; the rest is cut off.
  if (send(socket.get(), &message, size, 0) < 0 || recv(socket.get(), &message, sizeof message, MSG_DONTWAIT) < 0) {
    fail_errno("asking for a route");
  }
  return message.header.nlmsg_type == RTM_NEWROUTE ? message.route.rtm_type : unsigned{RTN_UNREACHABLE};
}

}  // namespace

bool kernel_has_route(unsigned netdev, const Gid& to) {
  const Fd socket("opening rtnetlink", [] { return ::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE); });
  const unsigned type = route_type(socket, netdev, to);
  return type == RTN_UNICAST || type == RTN_LOCAL || route_type(socket, 0, to) == RTN_LOCAL;
}

}  // namespace weft::rdma

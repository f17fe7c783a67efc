#include "sockets/owner.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include <cstring>

#include "sockets/proc_file.hpp"
#include "sockets/sys.hpp"

namespace weft::sockets {
namespace {

constexpr std::uint8_t listening = 10;  // TCP_LISTEN

// A user namespace shows all users that it cannot map as one, who is otherwise the ordinary user `nobody`.
bool may_be_anyone(uid_t user) {
  const unsigned long overflow = numbers_in<1>("/proc/sys/kernel/overflowuid")[0];
  return user == (overflow != 0 ? overflow : 65534) && numbers_in<3>("/proc/self/uid_map")[2] != 0xffffffff;
}

}  // namespace

Owner owner_of(const tcp::Ends& ends) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } query{{sizeof query, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST}, {}};
  // An IPv4 query also finds an IPv6 socket with mapped addresses.
  const std::size_t skipped = ends.own.is_ipv4() ? 12 : 0;
  query.body.sdiag_family = ends.own.is_ipv4() ? AF_INET : AF_INET6;
  query.body.sdiag_protocol = IPPROTO_TCP;
  query.body.idiag_states = ~0U;
  query.body.id = {ends.own.port, ends.peer.port, {}, {}, ends.scope, {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
  std::memcpy(query.body.id.idiag_src, &ends.own.ip.s6_addr[skipped], sizeof(in6_addr) - skipped);
  std::memcpy(query.body.id.idiag_dst, &ends.peer.ip.s6_addr[skipped], sizeof(in6_addr) - skipped);

  struct {
    nlmsghdr header;
    union {
      inet_diag_msg found;
      nlmsgerr failure;
    };
  } answer{};
  const PlainFd netlink(sys(SYS_socket, AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG));
  if (netlink.get() == -EMFILE) return {Reason::resources};
  if (sys(SYS_write, netlink.get(), &query, sizeof query) < 0 ||
      sys(SYS_read, netlink.get(), &answer, sizeof answer) < 0) {
    return {Reason::no_diagnosis};
  }
  if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return {answer.failure.error == -ENOENT ? Reason::remote : Reason::no_diagnosis};
  }
  // Where no connection matches, the kernel answers with a listener on that port.
  if (answer.found.idiag_state == listening) return {Reason::remote};
  if (answer.found.idiag_inode == 0) return {Reason::unanswered};
  if (may_be_anyone(answer.found.idiag_uid)) return {Reason::unmapped_user};
  return {Reason::none, answer.found.idiag_uid};
}

}  // namespace weft::sockets

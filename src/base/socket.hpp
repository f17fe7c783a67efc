// Socket addresses, this host's interfaces, and non-blocking stream sockets that can carry descriptors.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "base/fd.hpp"

namespace weft {

// An IPv4 or IPv6 address with a port. IPv4-mapped addresses are kept as IPv4.
class SocketAddress {
 public:
  SocketAddress() = default;  // AF_UNSPEC, like one made from a sockaddr that is not IP
  explicit SocketAddress(const sockaddr* address);
  SocketAddress(ConstSpan ip, std::uint16_t port);  // 4 or 16 bytes, in network order
  static SocketAddress local_end(int socket);       // throws Error
  static SocketAddress remote_end(int socket);      // AF_UNSPEC if it is not connected

  int family() const { return v6_.sin6_family; }
  ConstSpan ip() const;
  std::uint16_t port() const { return ntohs(v6_.sin6_port); }
  std::uint32_t scope() const { return family() == AF_INET6 ? v6_.sin6_scope_id : 0; }
  SocketAddress with_port(std::uint16_t port) const;
  SocketAddress with_scope(std::uint32_t interface_index) const;
  bool loopback() const;
  bool link_local() const;  // IPv6 only: it means nothing without a scope
  bool routable() const { return !loopback() && !link_local(); }
  bool wildcard() const;
  bool shares_prefix(const SocketAddress& other, std::size_t bits) const;  // of at most its own length

  const sockaddr* raw() const { return reinterpret_cast<const sockaddr*>(&v6_); }
  socklen_t raw_size() const { return family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6); }
  std::string host() const;  // numeric, and without brackets
  std::string str() const;
  bool operator==(const SocketAddress& other) const;  // address and port

 private:
  sockaddr_in6 v6_{};  // or a sockaddr_in, whose family and port lie at the same offsets
};

// Asks the resolver, which may take long unless `numeric_only`. Throws Error.
std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port, bool numeric_only);

struct Interface {
  std::string device() const { return name.substr(0, name.find(':')); }  // without an alias's label

  std::string name{};
  SocketAddress address;
  bool running = true;     // has a carrier
  bool bridge = false;     // one with no default route, which usually reaches only this host's containers
  bool asked_for = false;  // the user chose it, and did not merely leave it in
  std::size_t prefix = 0;  // the bits of its subnet; 0 if that is not known
};

// One entry for each address of an interface that is up, best first. With `names`, only those that they pick (see
// Selection), in that order. Throws Error if they pick none, or if one is missing. It does not need netlink.
std::vector<Interface> interfaces(std::span<const std::string> names = {});

// A socket that never blocks. Throws Error: `unsupported` if the kernel lacks the family or a sandbox denies it.
Fd open_socket(int family, int type);
void set_option(int socket, int level, int option, int value);

// These begin a connection or start to listen, and throw Error. `name` lies in the abstract Unix namespace.
Fd dial_tcp(const SocketAddress& remote, const SocketAddress& source = {});  // AF_UNSPEC: the kernel chooses
Fd dial_unix(std::string_view name);                                         // would_block while the backlog is full
Fd bind_tcp(const SocketAddress& local, bool also_ipv4);                     // what listen_tcp() does first
Fd listen_tcp(const SocketAddress& local, bool also_ipv4);
Fd listen_unix(std::string_view name);
Fd claim_unix_name(std::string_view name);  // nothing can connect to it; empty if the name cannot be had

// The address from which this host would reach `remote`, or AF_UNSPEC if it has no route, or no descriptor to ask
// with. Nothing is sent.
SocketAddress source_for(const SocketAddress& remote);

// Whether the other end of a Unix socket runs as this user.
bool same_user(int socket);

// send() and recv() with descriptors alongside, which only a Unix socket can carry. Received ones are appended to
// `fds`; if the process may open no more, the call fails with EMFILE.
ssize_t send_with_fds(int socket, ConstSpan bytes, std::span<const int> fds);
ssize_t receive_with_fds(int socket, Span bytes, std::vector<Fd>& fds);

}  // namespace weft

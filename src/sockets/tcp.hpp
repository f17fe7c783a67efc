// What the kernel knows of a TCP socket. No state; errno is kept.
#pragma once

#include <netinet/in.h>
#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>

namespace weft::sockets::tcp {

struct Address {
  using Text = std::array<char, INET6_ADDRSTRLEN + 8>;

  bool is_ipv4() const { return IN6_IS_ADDR_V4MAPPED(&ip); }
  bool has_ip_of(const Address& other) const { return IN6_ARE_ADDR_EQUAL(&ip, &other.ip); }
  bool operator==(const Address& other) const { return has_ip_of(other) && port == other.port; }
  Text text() const;

  in6_addr ip;         // IPv4 is mapped, so that sockets of both families agree
  std::uint16_t port;  // in network order
  std::uint16_t unused;
};

struct Ends {
  Ends mirrored() const { return {peer, own, scope}; }
  // A cheap guess, which misses a peer at another of this host's addresses.
  bool look_local() const;

  Address own;
  Address peer;
  std::uint32_t scope;  // of a link-local address
};

bool is_tcp(int fd);
bool is_nonblocking(int fd);
bool is_at_urgent_mark(int fd);
// Of any descriptor; 0 if it is closed.
ino_t inode(int fd);
// Nothing unless it is connected.
std::optional<Ends> ends(int fd);
// The events of poll() that it has now.
int events(int fd, short wanted);

// The bytes that all holders have read from it, and written to it. Nothing once that direction has ended.
std::optional<std::uint64_t> bytes_read(int fd);
std::optional<std::uint64_t> bytes_written(int fd);

// Whether it has been asked for something that a ring cannot give, such as SIGIO, a low-water mark or timestamps.
bool needs_kernel(int fd);
// Whether setting this option can change that.
bool may_need_kernel(int level, int option);

// Sends the ACK that the kernel is holding back for an answer to carry.
void acknowledge(int fd);

// Both ends get ECONNRESET.
void reset(int fd);
void reset_at_close(int fd);

}  // namespace weft::sockets::tcp

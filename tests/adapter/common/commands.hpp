// What a process and the fabric tell each other.
#pragma once

#pragma GCC visibility push(default)  // the model defines and exports these
#include <infiniband/verbs.h>
#pragma GCC visibility pop

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>

namespace weft::test::adapter {

using Id = std::uint64_t;  // names an object within its process, and is never reused

constexpr std::size_t most_inline = 512;

struct Address {
  std::uint64_t fabric;
  std::uint64_t port;  // the LID, or else the lower half of the GID
  auto operator<=>(const Address&) const = default;
};

// What comes through the pipe of a context or a completion channel.
struct Event {
  Id object;
  ibv_event_type type;
};

// A packet is a Kind and then records of that kind. Each but Send and Receive is answered with an int.
enum class Kind : std::uint64_t { pipe, cq, qp, modify, region, deregister, destroy, raise, hold, send, receive };
constexpr std::size_t most_records = 32;

// With the pipe's end to write.
struct AddPipe {
  static constexpr Kind kind = Kind::pipe;
  Id id;
};

// With the ring's memory.
struct AddCq {
  static constexpr Kind kind = Kind::cq;
  Id id;
  Id channel;
  std::size_t capacity;
};

// The answer is its number.
struct AddQp {
  static constexpr Kind kind = Kind::qp;
  Id id;
  Id context;
  Id domain;
  Id send_cq;
  Id receive_cq;
  Id receive_queue;  // its own id, or a shared queue's
  Address address;
  bool datagrams;
  bool unordered;  // its sends complete in any order
};

// The answer is an error number.
struct Modify {
  static constexpr Kind kind = Kind::modify;
  Id id;
  ibv_qp_attr attributes;
  int mask;
  std::uint64_t peer_port;
};

struct Region {
  static constexpr Kind kind = Kind::region;
  std::uint32_t key;
  unsigned access;
  Id domain;
  std::uint64_t start;
  std::uint64_t size;
  std::uint64_t local_base;  // what local buffers call its start
  std::uint64_t remote_base;

  // The virtual address of `piece`, or 0 if this does not allow the access.
  std::uint64_t find(Id user, const ibv_sge& piece, unsigned needed) const {
    const bool remote = (needed & ~unsigned{IBV_ACCESS_LOCAL_WRITE}) != 0;
    const std::uint64_t offset = piece.addr - (remote ? remote_base : local_base);
    const bool inside = offset <= size && piece.length <= size - offset;
    return user == domain && inside && (access & needed) == needed ? start + offset : 0;
  }
};

struct Deregister {
  static constexpr Kind kind = Kind::deregister;
  std::uint32_t key;
};

struct Destroy {
  static constexpr Kind kind = Kind::destroy;
  Id id;
};

struct Raise {
  static constexpr Kind kind = Kind::raise;
  Id context;
  Event event;
};

struct Hold {
  static constexpr Kind kind = Kind::hold;
  bool held;
};

struct Send {
  static constexpr Kind kind = Kind::send;
  Id qp;
  ibv_send_wr request;  // its pointers mean nothing to the fabric
  ibv_sge piece;
  std::uint64_t peer_port;  // of a datagram
  bool global;              // the datagram has a GRH
  std::array<std::byte, most_inline> inlined;
};

struct Receive {
  static constexpr Kind kind = Kind::receive;
  Id queue;
  Id domain;
  std::uint64_t request;
  ibv_sge piece;
};

inline sockaddr_un fabric_socket(const std::string& directory) {
  sockaddr_un address{.sun_family = AF_UNIX};
  (directory + "/socket").copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

}  // namespace weft::test::adapter

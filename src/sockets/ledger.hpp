// What the processes that hold one end of a connection share among themselves. The peer never sees it. It passes
// through exec as a memfd, so its layout is versioned like the page's.
#pragma once

#include <sys/types.h>

#include "sockets/clock.hpp"
#include "sockets/inbound.hpp"
#include "sockets/outbound.hpp"
#include "sockets/reason.hpp"

namespace weft::sockets {

enum Directions : std::uint8_t { incoming = 1, outgoing = 2, both_ways = incoming | outgoing };

struct Ledger {
  static constexpr std::uint64_t expected_magic = 0x7765'6674'6c64'0000 | layout_version;
  // In `writers`: the try-lock of the one who writes to the ring, and a step for each reason not to.
  static constexpr std::uint32_t ring_writer = 1;
  static constexpr std::uint32_t writers_hold = 2;

  std::uint64_t magic;
  ino_t socket_inode;
  ino_t page_inode;
  bool accepted;  // as opposed to connected

  std::atomic<std::uint8_t> pinned;  // the Directions that are the kernel's for good
  std::atomic<Reason> pinned_because;
  std::atomic<bool> given;        // the peer, or the relay, has the page
  std::atomic<bool> shared;       // another process has had the socket
  std::atomic<bool> nonblocking;  // O_NONBLOCK
  std::atomic<bool> end_seen;     // a call has reported the end of the connection, or its failure
  std::atomic<int> kept_error;    // one that the kernel gave to a call that had bytes to return
  std::atomic<pid_t> heir;        // the process that is in exec, and whose hold on both directions is to pass on

  // This grows whenever bytes may have passed uncounted. A direction clears the doubt, before it uses its ring again,
  // by comparing its count with the kernel's.
  std::atomic<std::uint32_t> doubts;
  std::atomic<std::uint32_t> doubts_cleared_in;

  alignas(64) Inbound::State in;

  alignas(64) std::atomic<std::uint32_t> writers;
  // The rest belongs to the ring_writer.
  std::uint32_t doubts_cleared_out;
  std::uint32_t misses;  // writes in a row that needed TCP
  Outbound::State out;
  std::uint64_t acknowledged;  // the page's tcp_read at the last write to the ring
  Nanoseconds checked_at;      // when it last looked whether the reader lives
  std::uint64_t checked_tail;
};

}  // namespace weft::sockets

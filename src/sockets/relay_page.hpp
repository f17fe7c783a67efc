// What a program and this host's relay say to each other about a connection to another host.
//
// The relay at the reader's host is the writer of its ring, by the same rules as a local peer. A write offers its piece
// to that relay and waits for the verdict. So once a write has returned, its bytes are in the reader's memory or in
// TCP, and no death can lose them.
//
// On a Unix socket, the program sends an Introduction. The relay answers with a Reason: `none` once it has met the far
// relay. The program then sends its Page and a RelayPage. Any later message only wakes the relay.
#pragma once

#include "sockets/outbound.hpp"
#include "sockets/tcp.hpp"

namespace weft::sockets {

struct Introduction {
  tcp::Ends ends;
  std::uint32_t accepted;  // as opposed to connected
};

// The relay trusts nothing in it.
struct RelayPage {
  // The program goes from `idle` to `offered`, and may go back. The relay goes on to `claimed`, and then to `idle`.
  enum Stage : std::uint32_t { idle, offered, claimed };

  alignas(128) std::atomic<std::uint32_t> stage;  // a futex
  std::atomic<std::uint32_t> size;
  std::atomic<std::uint64_t> tcp_written;
  std::atomic<Verdict> verdict;
  std::atomic<std::uint32_t> program_sleeps;
  std::atomic<std::uint32_t> relay_sleeps;
  std::atomic<std::uint32_t> saw_fin;  // so the program waits for is_final
  std::atomic<std::uint32_t> is_mute;  // the program may not wake the relay, which must look at saw_fin unasked

  // Copies of the far page's fields, as last heard.
  alignas(128) std::atomic<std::uint64_t> consumed;
  std::atomic<std::uint32_t> end_declared;
  std::atomic<std::uint32_t> is_final;  // a futex: those two explain the far end's FIN

  // The most that the handler of an active message gets in place.
  alignas(128) std::array<std::byte, 64 * 1024> piece;
};

}  // namespace weft::sockets

// The memory that one end of a connection shares with the other: the ring into which its peer writes, and its counts
// of the bytes that went through TCP. The peer may store anything here at any time. So nothing here is waited for, and
// a false value can spoil only the peer's own stream.
//
// The rule that all else rests on: unread bytes in the ring always precede those in TCP. The writer uses the ring only
// while the gate is open and the reader has read all that TCP carried. The reader shuts the gate, and empties the ring,
// before it reads from TCP or sleeps.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace weft::sockets {

// Part of every name under which ends meet, so ends with different layouts never do.
inline constexpr unsigned layout_version = 1;

inline constexpr std::size_t ring_size = 256 * 1024;
// A write of up to this size enters the ring whole, so no other thread's bytes can come between its own.
inline constexpr std::size_t largest_piece = ring_size / 2;

// One word, so that a single compare-and-swap publishes bytes only if the gate has stayed open. From the lowest bit:
// open, 40 bits of the ring's tail, and a count of shuttings.
struct Gate {
  static constexpr std::uint64_t open = 1;
  static constexpr std::uint64_t positions = (std::uint64_t{1} << 40) - 1;
  static constexpr std::uint64_t one_shutting = std::uint64_t{1} << 41;

  bool is_open() const { return (word & open) != 0; }
  std::uint64_t bytes_after(std::uint64_t position) const { return ((word >> 1) - position) & positions; }
  Gate with_tail(std::uint64_t tail) const { return {(word & ~(positions << 1)) | (tail & positions) << 1}; }

  std::uint64_t word;
};

// Processors fetch cache lines in pairs, so fields with different writers or rhythms lie 128 bytes apart.
struct Page {
  alignas(128) std::atomic<std::uint64_t> gate;
  alignas(128) std::atomic<std::uint64_t> consumed;  // from the ring
  alignas(128) std::atomic<std::uint64_t> tcp_read;
  // A write to TCP adds its whole size beforehand, and takes back what the kernel refused. So this is never too low.
  alignas(128) std::atomic<std::uint64_t> tcp_written;
  std::atomic<std::uint32_t> uncounted_writers;  // unless this is 0, tcp_written may be too low after all
  std::atomic<std::uint32_t> end_declared;       // the FIN or reset that follows is deliberate, and tells all
  std::atomic<std::uint32_t> page_requests;      // grows when a holder that lost the peer's page in an exec listens
  alignas(128) std::array<std::byte, ring_size> ring;
};

static_assert(std::atomic<std::uint64_t>::is_always_lock_free);
static_assert(sizeof(Page) == 512 + ring_size, "a new layout needs a new layout_version");

}  // namespace weft::sockets

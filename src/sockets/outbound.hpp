// The writer's side of a ring, which lies in the reader's page. One thread at a time uses it. It never waits.
#pragma once

#include "sockets/cursor.hpp"
#include "sockets/page.hpp"

namespace weft::sockets {

// What became of a piece that was meant for the ring. Only `taken` has any effect.
enum class Verdict : std::uint8_t {
  taken,
  shut,    // the reader sleeps, or reads from TCP
  behind,  // the reader has not read all that TCP carried
  full,
  overrun,  // the reader has read more from TCP than was counted
  gone,     // the reader has ended, or cannot be reached
  unknown,  // a relay did not answer, so the piece may or may not have been taken
};

class Outbound {
 public:
  // Out of the reader's reach.
  struct State {
    std::atomic<std::uint64_t> tail;
    std::uint64_t consumed;  // as last seen, which spares a cache miss for each write
  };

  Outbound(Page& readers, State& state) : page_(readers), state_(state) {}

  // Moves `size` bytes, at most largest_piece, or none. `tcp_written` counts what the writer has given to TCP.
  Verdict push(Cursor& from, std::size_t size, const std::atomic<std::uint64_t>& tcp_written) const {
    // The counts hold for as long as the gate is unchanged, so it is loaded first. The writer's count is never too
    // low, so in this order the reader's cannot be the greater.
    Gate gate{page_.gate.load()};
    const std::uint64_t read = page_.tcp_read;
    const std::uint64_t written = tcp_written;
    if (read != written) return read < written ? Verdict::behind : Verdict::overrun;
    const std::uint64_t tail = state_.tail.load(std::memory_order_relaxed);
    if (!gate.is_open() || gate.bytes_after(tail) != 0) return Verdict::shut;
    if (!has_room(tail, size)) state_.consumed = page_.consumed;
    if (!has_room(tail, size)) return Verdict::full;

    Cursor rest = from;
    const std::size_t at = tail % ring_size;
    const std::size_t first = std::min(size, ring_size - at);
    rest.drain(&page_.ring[at], first);
    rest.drain(page_.ring.data(), size - first);
    if (!page_.gate.compare_exchange_strong(gate.word, gate.with_tail(tail + size).word)) return Verdict::shut;
    state_.tail.store(tail + size, std::memory_order_relaxed);
    from = rest;
    return Verdict::taken;
  }

 private:
  bool has_room(std::uint64_t tail, std::size_t size) const { return tail - state_.consumed <= ring_size - size; }

  Page& page_;
  State& state_;
};

}  // namespace weft::sockets

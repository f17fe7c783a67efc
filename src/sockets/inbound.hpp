// The reader's side of a ring. Any thread of any process that holds the socket may use it, with no lock. One that is
// killed, or jumps away, at any point leaves the gate shut at worst.
#pragma once

#include <optional>

#include "sockets/cursor.hpp"
#include "sockets/page.hpp"

namespace weft::sockets {

class Inbound {
 public:
  // Unless the ring is sound it counts as empty. A corrupt one is discarded when the connection has been reset.
  enum class Health : std::uint8_t { sound, corrupt, discarded };
  // Shared by the socket's holders, and out of the peer's reach.
  struct State {
    std::atomic<std::uint64_t> head;
    std::atomic<std::uint64_t> promised;  // the program has been told of the bytes up to here
    std::atomic<std::uint32_t> holds;     // each keeps the gate shut
    std::atomic<Health> health;
  };
  struct Unread {
    std::uint64_t end() const { return head + size; }

    std::uint64_t head = 0;
    std::size_t size = 0;
  };
  enum class Take : std::uint8_t { read, peek, discard };

  Inbound(Page& page, State& state) : page_(page), state_(state) {}

  // A tail that is out of range, or takes back what was promised, makes the ring corrupt.
  Unread unread() const {
    for (;;) {
      const std::uint64_t promised = state_.promised.load(std::memory_order_acquire);
      const std::uint64_t head = state_.head.load(std::memory_order_acquire);
      if (health() != Health::sound) return {head, 0};
      const std::uint64_t size = gate().bytes_after(head);
      if (size <= ring_size && head + size >= promised) return {head, size};
      // Only another reader's progress makes this loop, never the peer.
      Health sound = Health::sound;
      if (state_.head == head) state_.health.compare_exchange_strong(sound, Health::corrupt);
    }
  }
  // A corrupt ring counts as input, so that a read comes and reports it.
  bool has_input(Unread bytes) const { return bytes.size != 0 || health() == Health::corrupt; }
  bool has_input() const { return has_input(unread()); }
  void promise(Unread bytes) const { state_.promised.store(bytes.end(), std::memory_order_release); }

  // Copies first and claims afterwards, so that of two readers only one gets each byte.
  void take(Cursor& into, Take how) const {
    for (;;) {
      Unread bytes = unread();
      const std::size_t size = std::min(bytes.size, into.left());
      if (size == 0) return;
      Cursor filled = into;
      if (how == Take::discard) {
        filled.skip(size);
      } else {
        const std::size_t at = bytes.head % ring_size;
        const std::size_t first = std::min(size, ring_size - at);
        filled.fill(&page_.ring[at], first);
        filled.fill(page_.ring.data(), size - first);
      }
      const std::uint64_t next = bytes.head + (how == Take::peek ? 0 : size);
      if (!state_.head.compare_exchange_strong(bytes.head, next)) continue;
      if (how == Take::peek) {
        promise(bytes);
      } else {
        page_.consumed += size;
      }
      into = filled;
      return;
    }
  }

  // From its return until release(), nothing enters the ring. The count of shuttings grows first, which defeats an
  // open() that has already seen no holds. Neither step can be made to repeat by the peer.
  void hold() const {
    ++state_.holds;
    page_.gate += Gate::one_shutting;
    page_.gate &= ~Gate::open;
  }
  void release() const { --state_.holds; }

  // What open() needs; nothing while there is a hold.
  std::optional<Gate> unheld() const {
    const Gate seen = gate();
    return state_.holds == 0 && health() == Health::sound ? std::optional(seen) : std::nullopt;
  }
  // Fails if there has been a hold since `seen`.
  bool open(Gate seen) const { return page_.gate.compare_exchange_strong(seen.word, seen.word | Gate::open); }

  Gate gate() const { return {page_.gate.load()}; }
  Health health() const { return state_.health.load(std::memory_order_relaxed); }

 private:
  Page& page_;
  State& state_;
};

}  // namespace weft::sockets

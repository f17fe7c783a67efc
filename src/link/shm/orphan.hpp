// What is left of a destroyed channel while its peer may still read chunks, or write to regions that it has mapped. It
// owns the ring and the socket, and removes itself from its list. Every call needs the worker's guard.
//
// The peer does both only under its own guard, and hangs up under that guard too, or by ending. So once the socket
// reports a hang-up, it has stopped for good. A peer that is stopped keeps its orphan until it goes on or is killed.
#pragma once

#include <sys/socket.h>

#include <list>
#include <optional>

#include "link/shm/chunks.hpp"

namespace weft::shm {

class Orphan {
 public:
  using Place = std::list<Orphan>::iterator;

  Orphan(Reactor& reactor, Chunks& chunks, std::list<Orphan>& all)
      : reactor_(reactor), chunks_(chunks), all_(all), retry_(reactor, [this] { watch(); }) {}

  // It lies at `place` in the list. `sink`, unless it is null, is told when the peer has hung up.
  void adopt(Place place, RingWriter& ring, Fd socket, Sink* sink) noexcept {
    shutdown(socket.get(), SHUT_WR);
    chunks_.transfer_loans(ring, &ring_);
    place_ = place;
    ring_ = std::move(ring);
    socket_ = std::move(socket);
    sink_ = sink;
    watch();
  }

 private:
  void watch() noexcept {
    try {
      watch_.emplace(reactor_, socket_.get(), EPOLLRDHUP, [this](std::uint32_t) { on_hang_up(); });
    } catch (const std::exception&) {
      retry_.set(after(100ms));
    }
  }

  void on_hang_up() {
    chunks_.transfer_loans(ring_, nullptr);
    if (sink_ != nullptr) sink_->on_quiesced();
    all_.erase(place_);
  }

  Reactor& reactor_;
  Chunks& chunks_;
  std::list<Orphan>& all_;
  Place place_;
  RingWriter ring_;
  Fd socket_;
  Sink* sink_ = nullptr;
  std::optional<Watch> watch_;
  Timer retry_;
};

}  // namespace weft::shm

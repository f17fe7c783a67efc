// What the files of the public API share: the way from its handles to the engine's objects.
#pragma once

#include <boost/container/small_vector.hpp>

#include "core/engine.hpp"
#include "weft/weft.hpp"

namespace weft {

inline Operation& operation_of(detail::Result* result) { return static_cast<Operation&>(*result); }

[[noreturn]] inline void fail_empty_peer() {
  fail(Errc::invalid_argument, "this Peer is empty; take one from Worker::connect() or from an Outcome");
}

// Holds the guard of a peer's worker, and leads to its session.
class PeerScope {
 public:
  explicit PeerScope(detail::PeerRef peer) : scope_(engine_of(peer)), session_(peer.seat->hub.resolve(peer)) {}
  Session* operator->() const { return &session_; }
  Session& operator*() const { return session_; }

 private:
  static Engine& engine_of(detail::PeerRef peer) {
    if (peer.seat == nullptr) [[unlikely]] {
      fail_empty_peer();
    }
    return Engine::of(peer.seat->hub);
  }

  Engine::Scope scope_;
  Session& session_;
};

inline iovec piece_of(Bytes bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

using PieceList = boost::container::small_vector<iovec, 8>;

template <class View>
PieceList pieces_of(std::span<const View> views) {
  PieceList pieces;
  for (const View& view : views) pieces.push_back(piece_of(view));
  return pieces;
}

inline Outcome outcome_of(const Arrival& message) {
  const bool has_data = (message.flags & message_flag::has_data) != 0;
  return {.size = message.size,
          .tag = Tag{message.tag},
          .data = has_data ? std::optional(message.data) : std::nullopt,
          .peer = Peer(message.peer)};
}

inline std::error_code code_of(Errc error) { return error == no_error ? std::error_code() : make_error_code(error); }

}  // namespace weft

// The translation between the values of the C++ API and those of core/front.hpp. The C API uses it too.
#pragma once

#include <boost/container/small_vector.hpp>

#include "core/front.hpp"
#include "weft/weft.hpp"

namespace weft {

// The request of a post, or null if that is done. A post that could not even make one throws.
inline detail::Result* result_of(front::Posted posted) {
  if (!posted.request && posted.error != no_error) front::throw_refusal(posted.error);
  return static_cast<detail::Result*>(posted.request.raw());
}

[[noreturn]] inline void fail_empty_peer() {
  fail(Errc::invalid_argument, "this Peer is empty; take one from Worker::connect() or from an Outcome");
}

inline front::Peer checked(detail::PeerRef peer) {
  if (peer.slot == nullptr) [[unlikely]] {
    fail_empty_peer();
  }
  return front::Peer(peer);
}

inline iovec piece_of(Bytes bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

using PieceList = boost::container::small_vector<iovec, 8>;

template <class View>
PieceList pieces_of(std::span<const View> views) {
  PieceList pieces;
  for (const View& view : views) pieces.push_back(piece_of(view));
  return pieces;
}

[[gnu::always_inline]] inline Errc try_send_tagged(front::Peer peer, std::uint64_t tag, ConstSpan payload,
                                                   const std::uint64_t* data) {
  if (peer.send_now(Space::tagged, tag, data, payload)) return no_error;
  return peer.try_send({.tag = tag, .options = {.data = data != nullptr ? std::optional(*data) : std::nullopt}},
                       payload);
}

inline Rights rights_for(Access access) {
  if (access == Access::write) return may_write | no_atomics;
  return access == Access::read ? may_read : may_read | may_write;
}

inline Window window_of(Bytes memory, Access access) {
  return {reinterpret_cast<std::uintptr_t>(memory.data()), memory.size(), rights_for(access)};
}

inline Outcome outcome_of(const front::MessageInfo& message) {
  return {.size = message.size, .tag = Tag{message.tag}, .data = message.data, .peer = Peer(message.peer)};
}

inline std::error_code code_of(Errc error) { return error == no_error ? std::error_code() : make_error_code(error); }

inline std::string ip_text(const SocketAddress& address) { return address.family() != AF_UNSPEC ? address.host() : ""; }

// `size` is that of the program's Statistics, which may be older and shorter.
inline void copy_statistics(const Statistics& from, Statistics* to, std::size_t size) {
  std::memcpy(static_cast<void*>(to), &from, std::min(size, sizeof from));
}

inline Time deadline_after(Duration limit) { return limit == forever ? never : after(limit); }

// Hands a callable of the user's to the core, which owns it from then on. `Call` translates its arguments.
template <auto Call, class Callable>
CompletionCallback callback_of(std::unique_ptr<Callable> callable) {
  static constexpr CallbackType type{
      .call = [](front::Outcome& outcome, void* context) { Call(*static_cast<Callable*>(context), outcome); },
      .drop = [](void* context) { delete static_cast<Callable*>(context); }};
  return {&type, callable.release()};
}

}  // namespace weft

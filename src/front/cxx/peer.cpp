// Peer: messages, order and parting. Its remote memory is in memory.cpp.
#include "front/cxx/bridge.hpp"

namespace weft {
namespace {

// False for no peer, and in a forked child, where the calls that cannot throw do nothing.
bool usable(detail::PeerRef peer) { return peer.seat != nullptr && !Engine::of(peer.seat->hub).inherited(); }

[[gnu::noinline]] Operation* send_slowly(detail::PeerRef peer, Tag tag, Bytes payload) {
  const iovec piece = piece_of(payload);
  return PeerScope(peer)->send({.tag = static_cast<std::uint64_t>(tag)}, {&piece, 1});
}

}  // namespace

detail::Result* Peer::post_plain(detail::PeerRef peer, Tag tag, Bytes payload) {
  const auto fast = [&]() __attribute__((always_inline)) {
    // A session that has been merged into another refuses.
    Session& session = *peer.seat->session;
    return session.ref().id == peer.id &&
           session.send_now(Space::tagged, static_cast<std::uint64_t>(tag), nullptr, {payload.data(), payload.size()});
  };
  if (peer.seat != nullptr && Engine::of(peer.seat->hub).quickly(fast)) return nullptr;
  return send_slowly(peer, tag, payload);
}

Request Peer::send_vector(Tag tag, std::span<const Bytes> pieces, SendOptions options) const {
  const PieceList list = pieces_of(pieces);
  const Envelope envelope{.tag = static_cast<std::uint64_t>(tag), .options = options};
  const Pieces payload(list.data(), list.size());
  return Request(PeerScope(ref_)->send(envelope, payload), ref_, Cursor(payload).left(), tag);
}

Request Peer::send_active(HandlerId handler, Bytes header, Bytes payload, SendOptions options) const {
  const Envelope envelope{Space::active, static_cast<std::uint64_t>(handler), options, {header.data(), header.size()}};
  const iovec piece = piece_of(payload);
  return Request(PeerScope(ref_)->send(envelope, {&piece, 1}), ref_, payload.size(), Tag{envelope.tag});
}

std::error_code Peer::try_send(Tag tag, Bytes payload, std::optional<std::uint64_t> data) const {
  const ConstSpan bytes(payload.data(), payload.size());
  const auto number = static_cast<std::uint64_t>(tag);
  const PeerScope session(ref_);
  if (session->send_now(Space::tagged, number, data ? &*data : nullptr, bytes)) return {};
  return code_of(session->try_send({.tag = number, .options = {.data = data}}, bytes));
}

std::error_code Peer::try_send_active(HandlerId handler, Bytes header, Bytes payload) const {
  const Envelope envelope{Space::active, static_cast<std::uint64_t>(handler), {}, {header.data(), header.size()}};
  return code_of(PeerScope(ref_)->try_send(envelope, {payload.data(), payload.size()}));
}

std::error_code Peer::try_pack(HandlerId handler, Packer packer, void* pack) const {
  return code_of(PeerScope(ref_)->try_pack(static_cast<std::uint16_t>(handler), packer, pack));
}

std::size_t Peer::max_packed() const noexcept { return max_inline; }

Request Peer::writable() const { return Request(PeerScope(ref_)->writable(), ref_); }

void Peer::fence() const { PeerScope(ref_)->fence(); }

Request Peer::flush() const { return Request(PeerScope(ref_)->flush(), ref_); }

void Peer::purge() const { PeerScope(ref_)->purge(); }

Request Peer::close() const { return Request(PeerScope(ref_)->close(), ref_); }

void Peer::abort() const noexcept {
  if (usable(ref_)) PeerScope(ref_)->end(Errc::peer_closed, "it was aborted from this side");
}

std::uint64_t Peer::id() const noexcept { return usable(ref_) ? PeerScope(ref_)->ref().id : ref_.id; }

std::error_code Peer::error() const noexcept {
  return code_of(usable(ref_) ? PeerScope(ref_)->error() : Errc::invalid_argument);
}

std::string_view Peer::link() const noexcept { return usable(ref_) ? PeerScope(ref_)->profile.link : ""; }

std::string Peer::explain() const {
  if (ref_.seat == nullptr) return "no peer";
  const PeerScope session(ref_);
  const Profile& profile = session->profile;
  std::string text = profile.name + ": ";
  if (session->error() != no_error) {
    text += fmt::format("{}: {}", make_error_code(session->error()).message(), session->cause());
  } else if (session->state() == Session::State::open) {
    text += fmt::format("connected over {}", profile.link);
  } else {
    text += session->state() == Session::State::idle ? "not dialled yet; its first operation will" : "being dialled";
  }
  return profile.history.empty() ? text : text + "\n" + profile.history;
}

Counters Peer::counters() const { return PeerScope(ref_)->counters(); }

}  // namespace weft

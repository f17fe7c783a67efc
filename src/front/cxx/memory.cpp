// Region, and Peer's puts, gets and atomics.
#include "front/cxx/bridge.hpp"

namespace weft {
namespace {

// The layout of RemoteKey::opaque. Peers of different releases exchange it, so it is part of the wire format.
struct KeyFields {
  std::uint64_t size;
  std::uint64_t key;
  std::uint64_t flags;
  std::uint64_t reserved;
};
constexpr std::uint64_t mappable = 1;

KeyFields fields_of(const RemoteKey& key) { return std::bit_cast<KeyFields>(key); }

// A put or get, by whichever way the session finds.
[[gnu::noinline]] Operation* transfer(Session& session, bool put, const RemoteKey& key, std::span<const Extent> extents,
                                      Pieces local, const AccessOptions& options) {
  const KeyFields fields = fields_of(key);
  const Notice notice{.tag = static_cast<std::uint64_t>(options.notify.value_or(Tag{})), .data = options.data};
  const Target target{fields.key, extents, (fields.flags & mappable) != 0, options.notify ? &notice : nullptr, true};
  if (!put) return session.get(target, local);
  return session.put(target, local, options.until == Until::buffer_free ? PutMode::buffer_free : PutMode::delivered);
}

Operation* transfer(Session& session, bool put, const RemoteKey& key, std::uint64_t offset, Bytes local,
                    const AccessOptions& options) {
  const Extent extent{offset, local.size()};
  const iovec piece = piece_of(local);
  return transfer(session, put, key, {&extent, 1}, {&piece, 1}, options);
}

// Returns the operation, and the number of bytes in all.
std::pair<Operation*, std::size_t> transfer(detail::PeerRef peer, bool put, const RemoteKey& key,
                                            const LocalRegion* local, std::span<const Segment> segments,
                                            const AccessOptions& options) {
  if (local == nullptr) fail(Errc::invalid_argument, "the local Region has been moved from");
  // Only memory that was exposed as const is certain not to be writable.
  Errc error = !put && local->constant ? Errc::access_denied : no_error;
  if (segments.size() > max_extents) {
    error = Errc::too_large;
    segments = {};
  }
  std::vector<Extent> extents;
  std::vector<iovec> pieces;
  extents.reserve(segments.size());
  pieces.reserve(segments.size());
  std::size_t size = 0;
  for (const Segment& segment : segments) {
    const Extent here{segment.local_offset, segment.size};
    if (local->window.check({&here, 1}, 0) != no_error) error = Errc::out_of_range;
    extents.push_back({segment.remote_offset, segment.size});
    pieces.push_back({local->window.at(segment.local_offset), segment.size});
    size += segment.size;
  }
  const PeerScope session(peer);
  if (error != no_error) return {session->refused(put ? Operation::Kind::put : Operation::Kind::get, error), 0};
  return {transfer(*session, put, key, extents, pieces, options), size};
}

}  // namespace

Region::Region(Region&& other) noexcept : exposed_(std::exchange(other.exposed_, nullptr)) {}

Region& Region::operator=(Region&& other) noexcept {
  Region taken(std::move(other));
  std::swap(exposed_, taken.exposed_);
  return *this;
}

Region::~Region() {
  if (exposed_ != nullptr) Engine::of(exposed_->hub).let_go([this] { exposed_->hub.close(*exposed_); });
}

std::span<std::byte> Region::bytes() const noexcept {
  return exposed_ != nullptr ? Span(exposed_->window.at(0), exposed_->window.size) : Span();
}

RemoteKey Region::key() const noexcept {
  if (exposed_ == nullptr) return {};
  return std::bit_cast<RemoteKey>(KeyFields{exposed_->window.size, exposed_->key, exposed_->file ? mappable : 0, 0});
}

Request Peer::put(const RemoteKey& key, std::uint64_t offset, Bytes source, AccessOptions options) const {
  const PeerScope session(ref_);
  const bool done = !options.notify && session->put_mapped(fields_of(key).key, offset, {source.data(), source.size()});
  return Request(done ? nullptr : transfer(*session, true, key, offset, source, options), ref_, source.size());
}

Request Peer::get(const RemoteKey& key, std::uint64_t offset, MutableBytes target, AccessOptions options) const {
  const PeerScope session(ref_);
  const bool done = !options.notify && session->get_mapped(fields_of(key).key, offset, {target.data(), target.size()});
  return Request(done ? nullptr : transfer(*session, false, key, offset, target, options), ref_, target.size());
}

Request Peer::put(const RemoteKey& key, const Region& local, std::span<const Segment> segments,
                  AccessOptions options) const {
  const auto [operation, size] = transfer(ref_, true, key, local.exposed_, segments, options);
  return Request(operation, ref_, size);
}

Request Peer::get(const RemoteKey& key, const Region& local, std::span<const Segment> segments,
                  AccessOptions options) const {
  const auto [operation, size] = transfer(ref_, false, key, local.exposed_, segments, options);
  return Request(operation, ref_, size);
}

Request Peer::post_atomic(std::optional<AtomicOp> op, detail::WordType type, const RemoteKey& key, std::uint64_t offset,
                          const void* operand, const void* expected, void* before) const {
  const AtomicCall call{op ? static_cast<Opcode>(*op) : Opcode::swap_same_bits, type, 1, operand, expected, before};
  const KeyFields fields = fields_of(key);
  const PeerScope session(ref_);
  if (op && (*op < AtomicOp::load || *op > AtomicOp::exchange)) {
    return Request(session->refused(Operation::Kind::atomic, Errc::invalid_argument));
  }
  const bool done = session->atomic_mapped(fields.key, offset, call);
  return Request(done ? nullptr : session->atomic(fields.key, (fields.flags & mappable) != 0, offset, call, true), ref_,
                 call.size());
}

}  // namespace weft

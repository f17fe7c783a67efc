// weft::Region, and weft::Peer's puts, gets and atomics, translated onto core/front.hpp.
#include <algorithm>

#include "front/cxx/bridge.hpp"

namespace weft {
namespace {

using PeerAccess = front::Peer::Access;

// The layout of RemoteKey::opaque. Peers of different releases exchange it, so it is part of the wire format.
struct KeyFields {
  std::uint64_t size;
  std::uint64_t key;
  std::uint64_t flags;
  std::uint64_t reserved;
};
constexpr std::uint64_t mappable = 1;

KeyFields fields_of(const RemoteKey& key) { return std::bit_cast<KeyFields>(key); }

Target target_of(const RemoteKey& key, std::span<const Extent> extents, const Notice* notice = nullptr) {
  return {fields_of(key).key, extents, (fields_of(key).flags & mappable) != 0, notice, true};
}

// With no `op` it is a compare-and-exchange. Empty for a value that is no AtomicOp.
std::optional<Opcode> opcode_of(std::optional<AtomicOp> op) {
  if (!op) return Opcode::swap_same_bits;
  switch (*op) {
    case AtomicOp::load: return Opcode::load;
    case AtomicOp::add: return Opcode::add;
    case AtomicOp::min: return Opcode::min;
    case AtomicOp::max: return Opcode::max;
    case AtomicOp::bit_and: return Opcode::bit_and;
    case AtomicOp::bit_or: return Opcode::bit_or;
    case AtomicOp::bit_xor: return Opcode::bit_xor;
    case AtomicOp::exchange: return Opcode::exchange;
  }
  return {};
}

detail::Result* transfer(front::Peer peer, PeerAccess access, const RemoteKey& key, std::span<const Extent> extents,
                         Pieces local, const AccessOptions& options) {
  const Notice notice{.tag = static_cast<std::uint64_t>(options.notify.value_or(Tag{})), .data = options.data};
  const Target target = target_of(key, extents, options.notify ? &notice : nullptr);
  const PutMode mode = options.until == Until::buffer_free ? PutMode::buffer_free : PutMode::delivered;
  return result_of(access == PeerAccess::put ? peer.put(target, local, mode) : peer.get(target, local));
}

[[gnu::noinline]] detail::Result* transfer(front::Peer peer, PeerAccess access, const RemoteKey& key,
                                           std::uint64_t offset, Bytes local, const AccessOptions& options) {
  const Extent extent{offset, local.size()};
  const iovec piece = piece_of(local);
  return transfer(peer, access, key, {&extent, 1}, {&piece, 1}, options);
}

// Returns the request, and the number of bytes in all.
std::pair<detail::Result*, std::size_t> transfer(detail::PeerRef peer, PeerAccess access, const RemoteKey& key,
                                                 front::Region local, std::span<const Segment> segments,
                                                 const AccessOptions& options) {
  if (!local) fail(Errc::invalid_argument, "the local Region has been moved from");
  // Only memory that was exposed as const is certain not to be writable.
  Errc error = access == PeerAccess::get && local.constant() ? Errc::access_denied : no_error;
  if (segments.size() > max_extents) {
    error = Errc::too_large;
    segments = {};
  }
  const Window window = local.window();
  std::vector<Extent> extents;
  std::vector<iovec> pieces;
  extents.reserve(segments.size());
  pieces.reserve(segments.size());
  std::size_t size = 0;
  for (const Segment& segment : segments) {
    const Extent here{segment.local_offset, segment.size};
    if (window.check({&here, 1}, 0) != no_error) error = Errc::out_of_range;
    extents.push_back({segment.remote_offset, segment.size});
    pieces.push_back({window.at(segment.local_offset), segment.size});
    size += segment.size;
  }
  if (error != no_error) return {&checked(peer).refused(access, error).outcome(), 0};
  return {transfer(checked(peer), access, key, extents, pieces, options), size};
}

Bytes local_of(const PutBlock& block) { return block.source; }
Bytes local_of(const GetBlock& block) { return block.target; }

Notice notice_of(const Notification& notification) {
  const Tag* const tag = std::get_if<Tag>(&notification.to);
  return {tag != nullptr ? Space::tagged : Space::active,
          std::visit([](auto to) { return static_cast<std::uint64_t>(to); }, notification.to),
          notification.data,
          {notification.body.data(), notification.body.size()}};
}

// The blocks in one region become one part. Returns the request, and the number of bytes in all.
template <class Block>
std::pair<detail::Result*, std::size_t> transfer_blocks(front::Peer peer, std::span<const Block> blocks,
                                                        const std::optional<Notification>& notification) {
  constexpr bool put = std::is_same_v<Block, PutBlock>;
  if (blocks.size() > max_extents)
    return {&peer.refused(put ? PeerAccess::put : PeerAccess::get, Errc::too_large).outcome(), 0};
  std::vector<Extent> extents;
  std::vector<iovec> pieces;
  extents.reserve(blocks.size());
  pieces.reserve(blocks.size());
  std::size_t size = 0;
  const auto key_of = [](const Block* block) { return fields_of(block->key).key; };
  std::vector<const Block*> sorted;
  sorted.reserve(blocks.size());
  for (const Block& block : blocks) sorted.push_back(&block);
  std::ranges::sort(sorted, {}, [&](const Block* block) { return std::pair(key_of(block), block); });
  for (const Block* const block : sorted) {
    extents.push_back({block->offset, local_of(*block).size()});
    pieces.push_back(piece_of(local_of(*block)));
    size += extents.back().size;
  }
  std::vector<BatchPart> parts;
  for (std::size_t first = 0, end = 0; first < sorted.size(); first = end) {
    while (end < sorted.size() && key_of(sorted[end]) == key_of(sorted[first])) ++end;
    parts.push_back({target_of(sorted[first]->key, std::span(extents).subspan(first, end - first)),
                     std::span(pieces).subspan(first, end - first)});
  }
  const Notice notice = notification ? notice_of(*notification) : Notice();
  const Notice* const sent = notification ? &notice : nullptr;
  return {result_of(put ? peer.put(parts, sent) : peer.get(parts, sent)), size};
}

}  // namespace

Region::Region(Region&& other) noexcept : region_(std::exchange(other.region_, nullptr)) {}

Region& Region::operator=(Region&& other) noexcept {
  Region taken(std::move(other));
  std::swap(region_, taken.region_);
  return *this;
}

Region::~Region() {
  if (region_ != nullptr) front::Region(region_).close();
}

std::span<std::byte> Region::bytes() const noexcept {
  const front::Region region(region_);
  return region ? Span(region.window().at(0), region.window().size) : Span();
}

RemoteKey Region::key() const noexcept {
  const front::Region region(region_);
  if (!region) return {};
  return std::bit_cast<RemoteKey>(KeyFields{region.window().size, region.key(), region.mappable() ? mappable : 0, 0});
}

Region Region::grant(Peer peer, std::uint64_t offset, std::uint64_t size, std::optional<Access> access) const {
  const front::Region whole(region_);
  if (!whole) fail(Errc::invalid_argument, "this Region has been moved from");
  const Rights rights = access ? rights_for(*access) : whole.window().rights;
  return Region(whole.grant({offset, size}, rights, front::Peer(peer.ref_)).raw());
}

void Region::revoke() noexcept {
  if (region_ != nullptr) front::Region(region_).revoke();
}

Request Peer::put(const RemoteKey& key, std::uint64_t offset, Bytes source, AccessOptions options) const {
  const front::Peer peer = checked(ref_);
  const bool done = !options.notify && peer.put_now(fields_of(key).key, offset, {source.data(), source.size()});
  return Request(done ? nullptr : transfer(peer, PeerAccess::put, key, offset, source, options), ref_, source.size());
}

Request Peer::get(const RemoteKey& key, std::uint64_t offset, MutableBytes target, AccessOptions options) const {
  const front::Peer peer = checked(ref_);
  const bool done = !options.notify && peer.get_now(fields_of(key).key, offset, {target.data(), target.size()});
  return Request(done ? nullptr : transfer(peer, PeerAccess::get, key, offset, target, options), ref_, target.size());
}

Request Peer::put(const RemoteKey& key, const Region& local, std::span<const Segment> segments,
                  AccessOptions options) const {
  const auto [result, size] = transfer(ref_, PeerAccess::put, key, front::Region(local.region_), segments, options);
  return Request(result, ref_, size);
}

Request Peer::get(const RemoteKey& key, const Region& local, std::span<const Segment> segments,
                  AccessOptions options) const {
  const auto [result, size] = transfer(ref_, PeerAccess::get, key, front::Region(local.region_), segments, options);
  return Request(result, ref_, size);
}

Request Peer::put(std::span<const PutBlock> blocks, const std::optional<Notification>& notification) const {
  const auto [result, size] = transfer_blocks(checked(ref_), blocks, notification);
  return Request(result, ref_, size);
}

Request Peer::get(std::span<const GetBlock> blocks, const std::optional<Notification>& notification) const {
  const auto [result, size] = transfer_blocks(checked(ref_), blocks, notification);
  return Request(result, ref_, size);
}

Request Peer::post_atomic(std::optional<AtomicOp> op, detail::WordType type, const RemoteKey& key, std::uint64_t offset,
                          const void* operand, const void* expected, void* before) const {
  const front::Peer peer = checked(ref_);
  const std::optional<Opcode> opcode = opcode_of(op);
  if (!opcode) return Request(&peer.refused(PeerAccess::atomic, Errc::invalid_argument).outcome());
  const AtomicCall call{*opcode, type, 1, operand, expected, before};
  if (peer.atomic_now(fields_of(key).key, offset, call)) return Request(nullptr, ref_, call.size());
  const Extent word{offset, call.size()};
  return Request(result_of(peer.atomic(target_of(key, {&word, 1}), call)), ref_, call.size());
}

}  // namespace weft

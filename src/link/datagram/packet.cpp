// Implements parse_packet().
#include "link/datagram/packet.hpp"

namespace weft::datagram {
namespace {

bool ranges_ascend(const Packet& packet) {
  std::uint32_t end = 0;
  for (std::size_t i = 0; i < packet.range_count(); ++i) {
    const Range range = packet.range(i);
    if (range.begin <= end || range.end <= range.begin || (range.begin | range.end) % alignment != 0) return false;
    end = range.end;
  }
  return true;
}

bool body_suits_kind(const Packet& packet) {
  switch (packet.header.kind) {
    case Kind::data: return !packet.body.empty();
    case Kind::ack: return ranges_ascend(packet);
    case Kind::ping: return true;
    case Kind::reset: return packet.body.empty();
  }
  return false;
}

}  // namespace

std::optional<Packet> parse_packet(ConstSpan bytes) {
  if (bytes.size() < sizeof(Header) || bytes.size() % alignment != 0) return std::nullopt;
  const Packet packet{load<Header>(bytes.data()), bytes.subspan(sizeof(Header))};
  const Header& header = packet.header;
  if ((header.flags & ~(flag_urgent | flag_unlisted)) != 0 || (header.offset | header.received) % alignment != 0 ||
      !body_suits_kind(packet)) {
    return std::nullopt;
  }
  return packet;
}

}  // namespace weft::datagram

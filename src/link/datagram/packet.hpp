// The wire format of the datagram links: packets, and the records of the byte stream that they carry. See
// docs/datagram.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/bytes.hpp"

namespace weft::datagram {

// Records and packets are padded to a multiple of this, so a record header never spans two packets.
inline constexpr std::size_t alignment = 8;
inline constexpr std::size_t room_unit = 256;

enum class Kind : std::uint8_t {
  data = 1,   // the body is the stream from `offset` on
  ack = 2,    // the body lists Ranges
  ping = 3,   // asks for an ack; the body is padding
  reset = 4,  // the sender does not know this connection, or has closed it
};

inline constexpr std::uint8_t flag_urgent = 1;    // acknowledge this without delay
inline constexpr std::uint8_t flag_unlisted = 2;  // more has arrived, beyond `received` and the listed ranges

struct Header {
  std::uint64_t connection = 0;  // the addressee's id, which differs from the sender's in the lowest bit
  std::uint64_t number = 0;      // counts from 1 and is never reused, not even by a retransmission
  // The next three are the low halves of 64-bit counts.
  std::uint32_t offset = 0;
  std::uint32_t received = 0;  // the opposite stream has arrived up to here
  std::uint32_t echo = 0;      // the highest number among the data and pings that have arrived
  std::uint16_t room = 0;      // what may be sent beyond `received`, in room_units
  Kind kind{};
  std::uint8_t flags = 0;
};
static_assert(sizeof(Header) == 32 && std::has_unique_object_representations_v<Header>);

// A selective acknowledgement: bytes that arrived after a gap, as offsets from Header::received.
struct Range {
  std::uint32_t begin;
  std::uint32_t end;
};

struct Packet {
  Header header;
  ConstSpan body;

  std::size_t range_count() const { return header.kind == Kind::ack ? body.size() / sizeof(Range) : 0; }
  Range range(std::size_t index) const { return load<Range>(body.data() + index * sizeof(Range)); }
};

// Checks all that can be checked without a connection's state. The result points into `bytes`.
std::optional<Packet> parse_packet(ConstSpan bytes);

// Expands a truncated counter to the value closest to `near` that has these low bits. A negative result wraps around,
// and so lies outside any window.
constexpr std::uint64_t widen(std::uint32_t low, std::uint64_t near) {
  return near + static_cast<std::int32_t>(low - static_cast<std::uint32_t>(near));
}

// In the stream, this precedes `size` bytes and their padding.
struct Record {
  std::uint32_t size : 31;
  std::uint32_t bulk : 1;  // the top bit: bulk bytes of `stream` follow, not a frame
  std::uint32_t stream;
};
static_assert(sizeof(Record) == alignment);

}  // namespace weft::datagram

// The frames of wire version 1, and the limits that both ends rely on. docs/wire.md describes them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "link/link.hpp"

namespace weft {

enum class FrameType : std::uint8_t {
  message = 1,  // a whole message
  announce,     // a message whose payload follows as a stream
  clear,        // asks for the payload of an announced message
  data,         // the next bytes of a stream, on a link with no bulk path
  abort,        // the initiator has cancelled
  done,         // the one final answer to an id
  credit,
  ping,
  pong,
  goodbye,
  extents,  // the start of a long list, for the put or get that follows
  put,
  get,
  atomic,
  map,      // asks for a region's descriptor, or its grant
  mapped,   // the answer
  unmap,    // a region that was asked for has closed
  written,  // an adapter has written the whole of a stream
};

// Starts every frame. What `flags`, `aux` and `value` hold depends on the type.
struct FrameHeader {
  FrameType type{};
  std::uint8_t flags = 0;
  std::uint16_t aux = 0;
  std::uint32_t id = 0;  // chosen by an operation's initiator, and free again after its last frame
  std::uint64_t value = 0;
};
static_assert(sizeof(FrameHeader) == 16);

// Messages in different spaces never meet. `untagged` is a second matched queue, for libfabric's FI_MSG.
enum class Space : std::uint8_t { tagged, untagged, active };

// In `message` and `announce` frames.
namespace message_flag {
inline constexpr std::uint8_t space = 0x03;
inline constexpr std::uint8_t has_data = 0x04;
inline constexpr std::uint8_t ack_delivered = 0x08;
inline constexpr std::uint8_t ack_matched = 0x10;
inline constexpr std::uint8_t pushed = 0x20;  // the stream follows unasked, against credit
inline constexpr std::uint8_t pull = 0x40;    // only credit was lacking: ask for it now, if there is room
inline constexpr std::uint8_t ack = ack_delivered | ack_matched;
}  // namespace message_flag

// In `extents`, `put`, `get` and `atomic` frames.
namespace access_flag {
inline constexpr std::uint8_t continued = 0x01;  // the list began in an earlier frame
inline constexpr std::uint8_t whole = 0x02;      // a put's payload is in the frame
inline constexpr std::uint8_t no_hurry = 0x04;   // the answer may wait for other traffic
inline constexpr std::uint8_t fetch = 0x08;      // an atomic's answer carries the former values
}  // namespace access_flag

// Set in the stream that answers a get, whose id belongs to the receiving end.
inline constexpr StreamId reply_stream = 1U << 31;

// Header and payload of a one-frame message; also the largest header.
inline constexpr std::size_t max_inline = 8192;
static_assert(sizeof(FrameHeader) + (2 * sizeof(std::uint64_t)) + max_inline <= max_frame);

// A message, a put or a get. Sums of such sizes do not overflow.
inline constexpr std::size_t max_message = std::size_t{1} << 62;

// An active message's payload up to this size is handed to its handler whole.
inline constexpr std::size_t max_active_payload = 64 * 1024;

// Ids in use at once, which bounds the announcements that one peer can make this end hold.
inline constexpr std::uint32_t max_ids = 1U << 18;

// Puts, gets and atomics that may be unanswered at once. A list of extents counts once more for each full frame.
inline constexpr std::uint32_t access_window = 4096;
inline constexpr std::size_t extents_per_frame = 256;
inline constexpr std::size_t max_extents = 1'000'000;
constexpr std::uint32_t access_weight(std::size_t extents) {
  return static_cast<std::uint32_t>(1 + (extents / extents_per_frame));
}
static_assert(access_weight(max_extents) <= access_window);

// Each of an atomic's operand vectors.
inline constexpr std::size_t max_atomic_bytes = 4096;

// What a message costs in credit beyond its bytes: about the record that the receiver keeps.
inline constexpr std::uint64_t message_overhead = 320;
// The credit that each end starts with, in each account.
inline constexpr std::uint64_t credit_floor = 128 * 1024;

}  // namespace weft

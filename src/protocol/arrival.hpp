// The record of a message that could not be handed over at once, and the pool of such records.
#pragma once

#include <array>
#include <cstdint>

#include "base/byte_pool.hpp"
#include "base/list.hpp"
#include "base/pool.hpp"
#include "protocol/operation.hpp"

namespace weft {

class Inbox;

// It lives while it has holders, or its id is open; its inbox decides that. Its envelope and the bytes of a whole
// message never change, so a holder may read them without the guard.
struct Arrival : Hook<> {
  enum class Payload : std::uint8_t {
    here,
    remote,   // announced; the sender keeps it
    flowing,  // `missing` bytes are still to come
    lost,     // for the reason in `error`
  };
  static constexpr std::size_t index_count = 4;  // MPI needs this many: any source or one, any tag or one

  Arrival(Inbox& owner, Conversation& from) : inbox(owner), conversation(from) {}

  ConstSpan header() const { return {storage, header_size}; }
  std::byte* bytes() const { return storage + round_up(header_size, 16); }
  bool has_data() const { return (flags & message_flag::has_data) != 0; }

  Inbox& inbox;
  Conversation& conversation;
  PeerRef peer;
  std::uint64_t tag = 0;
  std::uint64_t data = 0;
  std::size_t size = 0;
  std::size_t header_size = 0;
  Space space = Space::tagged;
  std::uint8_t flags = 0;  // message_flag
  Payload payload = Payload::here;
  std::uint8_t holders = 0;  // a queue, a claim, a handler
  bool unexpected = false;   // it is in a queue of unexpected messages
  bool claimed = false;
  bool open = false;  // its id is still in use
  Errc error = no_error;
  Errc refusal = no_error;  // what its sender is told, if that still waits when nobody holds it
  std::uint32_t id = 0;
  std::uint32_t held_since = 0;  // a HoldClock::Stamp, while it waits for a receive or a handler
  std::uint64_t cost = 0;        // credit that it holds
  std::uint64_t borrowed = 0;    // memory that it holds in place of credit
  std::uint64_t age = 0;         // in its queue of unexpected messages
  std::byte* storage = nullptr;
  std::size_t storage_size = 0;
  Cursor cursor;  // where the stream lands
  std::uint64_t missing = 0;
  Operation* receive = nullptr;
  std::array<Chain<Arrival>, index_count> chains;
  alignas(16) std::array<std::byte, 64> small;  // the storage, if that is enough
};
static_assert(sizeof(Arrival) <= message_overhead);

// Tells a receive or a watch of its message.
inline void describe(Operation& receive, const Arrival& message) {
  receive.has_data = message.has_data();
  receive.size = message.size;
  receive.tag = message.tag;
  receive.data = message.data;
  receive.peer = message.peer;
}

class Arrivals {
 public:
  Arrival& make(Inbox& inbox, Conversation& from) { return *records_.make(inbox, from); }
  void destroy(Arrival& message) { records_.destroy(&message); }
  bool any_alive() const { return records_.live() != 0; }

  // Throws std::bad_alloc.
  void give_storage(Arrival& message, std::size_t size) {
    message.storage = size <= message.small.size() ? message.small.data() : storage_.allocate(size);
    message.storage_size = size;
  }
  void free_storage(Arrival& message) {
    if (message.storage_size > message.small.size()) storage_.deallocate(message.storage, message.storage_size);
    message.storage_size = 0;
  }

 private:
  Pool<Arrival> records_;
  BytePool storage_;
};

}  // namespace weft

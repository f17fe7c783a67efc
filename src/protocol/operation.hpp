// The two records that the protocols work on: an operation that was posted here, and a message that has arrived.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/list.hpp"
#include "base/reactor.hpp"
#include "link/cursor.hpp"
#include "memory/atomics.hpp"
#include "protocol/frames.hpp"
#include "weft/detail.hpp"

namespace weft {

class Hub;
class Session;
struct Operation;
using detail::PeerRef;

// User buffers. The list is copied by the call that takes it; the buffers are not.
using Pieces = std::span<const iovec>;

// A place in a ring of records that share one key of a matching index.
template <class T>
struct Chain {
  T* previous;
  T* next;
};

// What to run when an operation has finished. `call` runs inside progress on the driving thread, never the keeper,
// one at a time, with the guard released; the operation stays valid until it returns. If it will never run,
// `drop` (which may be null) runs in its place, also without the guard.
struct CallbackType {
  void (*call)(Operation& operation, void* context);
  void (*drop)(void* context);
  // Optional, and for no user code: does the work of `call` with the guard held, or returns false and does nothing.
  bool (*call_guarded)(Operation& operation, void* context) = nullptr;
};

// The empty message that tells the peer of a put or get that has succeeded.
struct Notice {
  Space space = Space::tagged;
  std::uint64_t tag = 0;
  std::optional<std::uint64_t> data{};
};

// What few operations need. Keeping it apart keeps the common ones small and free of allocation.
struct Extras {
  std::vector<iovec> pieces;
  std::vector<Extent> extents;
  std::size_t extents_sent = 0;
  Buffer bytes;                       // an active message's header, or an atomic's operands
  std::unique_ptr<std::byte[]> copy;  // of the payload
  std::size_t copy_size = 0;
  std::optional<Notice> notice;
  std::optional<Timer> timeout;
};

// In a receive, `tag` and `peer` hold what it asks for until it is matched.
struct Operation : detail::Result, Hook<> {
  enum class Kind : std::uint8_t {
    receive,
    receive_many,  // takes messages one after another until its buffer runs low; each finishes as a `portion`
    portion,
    watch,  // Worker::arrival()
    send,
    notice,
    put,
    get,
    atomic,
    reply,  // the stream that answers a peer's get
    flush,
    fence,
    close,
    writable,
    flush_all,
    event,  // only carries a listener to the ready list
  };

  // Where it is, and so which list its hook is in.
  enum class Stage : std::uint8_t {
    fresh,      // inside its posting call
    posted,     // in a queue of receives
    landing,    // matched to `arrival`, whose payload is on its way
    queued,     // not yet started
    announced,  // waiting for the peer to ask for its payload
    streaming,
    transferring,  // an adapter moves its bytes
    awaiting,      // sent; waiting for `done`
    waiting,       // for a barrier, for room, for the goodbye, or for its parts
    finished,      // perhaps in the ready list
  };

  Operation(Hub& owner, Kind of_kind) : hub(owner), kind(of_kind) {}

  Extras& more() {
    if (!extras) extras = std::make_unique<Extras>();
    return *extras;
  }
  void set_buffers(Pieces pieces) {
    if (pieces.size() == 1) [[likely]] {
      cursor = Cursor(pieces[0].iov_base, pieces[0].iov_len);
    } else if (!pieces.empty()) {
      more().pieces.assign(pieces.begin(), pieces.end());
      cursor = Cursor(extras->pieces);
    }
  }
  std::span<const Extent> extents() const {
    return extras && !extras->extents.empty() ? std::span<const Extent>(extras->extents) : std::span(&access.extent, 1);
  }

  Hub& hub;
  Kind kind;
  Stage stage = Stage::fresh;
  Space space = Space::tagged;
  std::uint8_t flags = 0;  // for its frame
  bool held = true;        // a caller has it, and will release() or abandon() it
  bool running = false;    // its listener is
  bool indexed = false;    // a posted receive: it is in its queue's index
  bool reported = false;   // the caller was told that it has been sent, so it must go out even at shutdown
  bool unsettled = false;  // a barrier after it must wait for it
  bool repeated = false;   // an adapter has lost it, and it goes by frames
  Cursor cursor;
  const CallbackType* listener = nullptr;
  std::unique_ptr<Extras> extras;

  // The rest is not initialised, since receives are made at message rate. Whoever needs a field sets it. What
  // matching reads comes first, to touch fewer cache lines.
  std::uint64_t order;  // an indexed receive: its age. Outbound: the number of the next barrier
  union {
    struct {
      std::uint64_t ignore;
      std::array<Chain<Operation>, 1> chains;
      std::size_t min_free;  // receive_many
      std::byte* start;      // portion: where its bytes lie
      std::size_t capacity;  // portion: how many of them fitted
    } match;
    struct {
      const std::byte* data;
      std::size_t size;
    } header;  // send
    struct {
      std::uint64_t key;
      Extent extent;  // unless there are several
      bool mappable;
      bool unordered;
      Opcode opcode;
      WordType type;
      std::array<std::byte, 16> words;  // an atomic's operands, if they fit
    } access;
    LocalRegion* region;  // reply
  };
  void* context;                      // the listener's
  std::array<std::uint64_t, 3> user;  // the poster's own; a portion starts with those of its whole
  std::uint32_t id;                   // on the wire
  std::uint32_t parts;                // unfinished portions or flushes; a reply's share of the access window
  Arrival* arrival;                   // a landing receive's message, or the one that an event hands to a handler
  Operation* whole;                   // what a portion, or a flush, is part of
};

// A message that could not be handed over at once, or the stream of a put. It lives while it has holders, or its id
// is open. Its envelope and the bytes of a whole message never change, so a holder may read them without the guard.
struct Arrival : Hook<> {
  enum class Body : std::uint8_t {
    here,
    remote,   // announced; the sender keeps the payload
    flowing,  // `missing` bytes are still to come
    lost,     // for the reason in `error`
  };
  static constexpr std::size_t index_count = 4;  // MPI needs this many: any source or one, any tag or one

  explicit Arrival(Session& from) : session(from) {}

  ConstSpan header() const { return {storage, header_size}; }
  std::byte* payload() const { return storage + round_up(header_size, 16); }

  Session& session;
  PeerRef peer;
  std::uint64_t tag = 0;
  std::uint64_t data = 0;
  std::size_t size = 0;
  std::size_t header_size = 0;
  Space space = Space::tagged;
  std::uint8_t flags = 0;  // message_flag
  Body body = Body::here;
  Errc error = no_error;
  std::uint8_t holders = 0;  // a queue, a claim, a handler
  bool unexpected = false;   // it is in a queue of unexpected messages
  bool claimed = false;
  bool open = false;  // its id is still in use
  bool put = false;
  std::uint32_t id = 0;
  std::uint32_t weight = 0;    // a put: its share of the access window
  std::uint64_t cost = 0;      // credit that it holds
  std::uint64_t borrowed = 0;  // or memory in place of credit
  std::uint64_t order = 0;
  std::byte* storage = nullptr;
  std::size_t storage_size = 0;
  Cursor cursor;  // where the stream lands
  std::uint64_t missing = 0;
  Operation* receive = nullptr;
  LocalRegion* region = nullptr;
  std::array<Chain<Arrival>, index_count> chains;
  alignas(16) std::array<std::byte, 64> small;  // the storage, if that is enough
};
static_assert(sizeof(Arrival) <= message_overhead);

}  // namespace weft

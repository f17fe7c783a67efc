// The seam. A link gives each peer a reliable, ordered channel of frames, and knows nothing of what they mean.
//
// Every call is made under the worker's guard, by its owner or its keeper. Setting up may throw Error, whose text
// becomes the reason that the link was not taken. After start() nothing throws: a failure goes to Sink::on_closed().
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "base/fd.hpp"
#include "base/log.hpp"
#include "base/reactor.hpp"
#include "base/settings.hpp"
#include "base/socket.hpp"
#include "base/tls.hpp"
#include "link/cursor.hpp"
#include "link/remote.hpp"

namespace weft {

// Every channel carries frames up to this size: 8 KiB of payload, and room for the protocol's headers.
inline constexpr std::size_t max_frame = 8192 + 64;

// Names a flow of bulk bytes within a channel. The link only carries the number.
using StreamId = std::uint32_t;

// Where a channel delivers. A channel calls it only from Link::poll() or a Reactor callback. The sink may send from
// inside these calls, and never destroys a channel there.
class Sink {
 public:
  // `frame` is valid during the call. False asks the link to leave further frames for its next poll.
  virtual bool on_frame(ConstSpan frame) = 0;
  // The same for several at once, which is cheaper. Those beyond `count` have not been looked at.
  struct Taken {
    std::size_t count;
    bool more;
  };
  virtual Taken on_frames(std::span<const ConstSpan> frames) {
    Taken taken{0, true};
    while (taken.more && taken.count < frames.size()) taken.more = on_frame(frames[taken.count++]);
    return taken;
  }
  // Where the next bytes of `stream` go. The link advances the cursor, drops what does not fit, and then calls
  // on_bulk() with the count of both. It keeps no pointer afterwards, since the buffer may be withdrawn.
  virtual Cursor& bulk_target(StreamId stream) = 0;
  virtual bool on_bulk(StreamId stream, std::size_t size) = 0;
  // The peer is gone, and all that came before has been delivered. The channel's last call.
  virtual void on_closed(std::string_view why) = 0;
  // A transfer of RemoteAccess has ended. If it is not `done`, some part of it may have happened, and it should be
  // repeated by frames; of an atomic, nothing has.
  virtual void on_transferred(std::uint32_t /*id*/, bool /*done*/) {}

  // For bulk bytes that are in memory already.
  bool deliver_bulk(StreamId stream, ConstSpan bytes) {
    Cursor& target = bulk_target(stream);
    target.copy_in(bytes.data(), std::min(bytes.size(), target.left()));
    return on_bulk(stream, bytes.size());
  }

 protected:
  ~Sink() = default;
};

// What one end tells the other to set a channel up. Descriptors travel only over Path::local.
struct Offer {
  Buffer bytes;
  std::vector<Fd> fds;
};

// The socket over which two workers met, with nothing left unread in it.
struct ControlSocket {
  Fd socket;
  std::unique_ptr<Tls> tls;  // only if the channel must encrypt
};

// How soon a committed frame leaves. Links that gain nothing by merging frames send all of them at once.
enum class Push : std::uint8_t {
  first,    // at once if it is the first since the last poll; the rest of a burst as `later`
  later,    // with the next flush() or poll(); the link calls Reactor::left_tail() in case neither comes
  flushed,  // the caller calls flush() before it gives up the guard
};

enum class BulkResult : std::uint8_t {
  moved,       // some bytes were taken
  blocked,     // none were; as for a failed reserve()
  use_frames,  // the protocol should carry the next bytes in an ordinary frame
};

// One peer's channel. Each end calls offer(), then accept() with the other's offer, then start(). The peer may
// send before this end has started; those frames must wait. Destroying a channel parts from the peer at once.
class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  // Shows the end that was dialled the other's offer before it makes its own, so that it can choose for both.
  virtual void preview(const Offer& /*theirs*/) {}
  virtual Offer offer() { return {}; }
  virtual void accept(Offer /*theirs*/) {}  // NOLINT(performance-unnecessary-value-param): overriders keep it
  // Asked of the dialling end after both have accepted, again and again while the link is being polled: true once
  // the path is known to carry traffic. The next link is tried if this throws, or stays false for two seconds.
  virtual bool probe() { return true; }
  virtual void start(Sink& sink, ControlSocket control) = 0;

  // Room for a frame of 1 to max_frame bytes, aligned to 8; null if there is none now. After a null, an armed link
  // wakes its sleeper when room comes. A reservation that is not committed lapses.
  virtual std::byte* reserve(std::size_t size) = 0;
  // Sends the first `size` bytes of the reservation.
  virtual void commit(std::size_t size, Push push) = 0;
  // Sends what was held back, as far as there is room. The link goes on with the rest when it is polled.
  virtual void flush() {}

  // Optional: moves the next bytes of `source` without a frame, in order with the frames, and advances it. The caller
  // flushes afterwards.
  virtual BulkResult write_bulk(StreamId /*stream*/, Cursor& /*source*/) { return BulkResult::use_frames; }
  // Whether the last write_bulk() promised the peer more than it took. Until it has those bytes, the only bulk calls
  // allowed are write_bulk() for the same stream, and settle_bulk(), which copies them.
  virtual bool owes_bulk() const { return false; }
  virtual void settle_bulk(Cursor& /*source*/) {}

  // Optional: lets the peer map a region. share_file() hands over a descriptor, and says whether it could. Once a
  // frame that was sent after it has arrived, the peer's take_file() has the descriptors in order.
  virtual bool can_share_files() const { return false; }
  virtual bool share_file(int /*fd*/) { return false; }
  virtual Fd take_file() { return {}; }

  // Optional: reads and writes the peer's memory. Valid from start() for as long as the channel.
  virtual RemoteAccess* remote_access() { return nullptr; }
};

// What a link knows of the worker that owns it. All of it outlives the link.
struct LinkContext {
  const Settings& settings;
  const Log& log;
  Reactor& reactor;
  std::uint64_t& drops;  // counts input that belongs to no peer or fails a check
};

// What the handshake has established about a peer. Valid only during Link::open().
struct HandshakeInfo {
  bool dialled;          // by this end
  bool encrypt;          // both ends asked for it
  SocketAddress local;   // the two ends of the handshake socket; AF_UNSPEC if that is a Unix socket
  SocketAddress remote;  //
  const Tls* tls;        // for Tls::export_key()
};

// One worker's use of one transport. It is made when a handshake first considers it, and outlives its channels.
class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  virtual std::unique_ptr<Channel> open(const HandshakeInfo& handshake) = 0;

  // Sends what was held back and delivers a bounded batch of what has come. Returns how much it did: 0 only if
  // calling again at once would do nothing.
  virtual std::size_t poll() = 0;
  // From now on, input, or room after a failed reserve(), must make one of the link's Watches ready or a Timer due.
  // The worker polls once more before it sleeps, and arms again after any poll that did something.
  virtual void arm() {}
  // The owner is polling again; wake-ups are no longer needed.
  virtual void disarm() {}

  // One line for `weft info`.
  virtual std::string describe() const = 0;
};

// The kind of socket over which a link's handshake must run.
enum class Path : std::uint8_t {
  local,    // a Unix socket, to the same user
  network,  // TCP
  any,
};

struct LinkType {
  std::string_view name;
  Path path;
  bool confidential;  // may be used with `encrypt`: it encrypts, or never leaves the host
  std::unique_ptr<Link> (*make)(const LinkContext& context);  // throws Error that says why it is unusable here
  bool datagram = false;  // its channels need no descriptor or queue pair of their own
};

// Every link between workers, fastest first.
std::span<const LinkType> link_table();
// The link from a worker to itself, which is always there and needs no handshake.
const LinkType& self_link();
// The links that the `links` setting allows, in its order. Throws Error for an unknown name.
std::vector<const LinkType*> allowed_links(const Settings& settings);

}  // namespace weft

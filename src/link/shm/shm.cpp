// The shm link: a ring in each direction, chunks for bulk data, and the handshake's Unix socket, which carries wake-ups
// and descriptors, and tells of the peer's death.
#include "link/shm/shm.hpp"

#include <fcntl.h>

#include <bit>
#include <list>

#include "base/list.hpp"
#include "link/shm/chunks.hpp"
#include "link/shm/ring.hpp"

namespace weft {
namespace {

using namespace shm;

// The first few peers get large rings. 64 processes that all talk to each other then need 178 MiB of rings in all.
constexpr std::size_t large_ring = 128 * 1024;
constexpr std::size_t small_ring = 32 * 1024;
constexpr std::size_t large_rings = 6;
static_assert(2 * record_span(max_frame) + line <= small_ring * 3 / 4);

// Below this, bulk bytes travel in the ring itself.
constexpr std::size_t least_chunk = 2048;
// Records that one channel may deliver in one poll. A chunk counts as several.
constexpr std::size_t poll_budget = 64;
constexpr std::size_t chunk_weight = 8;
constexpr std::size_t max_batch = 32;
// Each poll looks at every active ring and at this many idle ones, so its cost does not grow with idle peers.
constexpr std::size_t idle_per_poll = 2;
// A ring is active while it has delivered something within this many polls, and always if there are few.
constexpr std::uint32_t idle_after = 4096;
constexpr std::size_t always_active = 4;
// Polls without sleep after which the peers need no longer fence.
constexpr std::uint32_t awake_after = 1024;

class ShmLink;

class ShmChannel final : public Channel, public Hook<> {
 public:
  ShmChannel(ShmLink& link, std::size_t ring_size);
  ~ShmChannel() override;

  Offer offer() override;
  void accept(Offer theirs) override;
  void start(Sink& sink, ControlSocket control) override;

  std::byte* reserve(std::size_t size) override {
    std::byte* const room = out_.reserve(size);
    if (room == nullptr) [[unlikely]] {
      wants_room_ = true;
    }
    return room;
  }
  void commit(std::size_t size, Push /*push*/) override {
    out_.commit(size, RecordType::frame);
    rouse(out_.control().reader);
  }
  BulkResult write_bulk(StreamId stream, Cursor& source) override;

  bool can_share_files() const override { return true; }
  bool share_file(int fd) override { return ring_bell({&fd, 1}); }
  Fd take_file() override;

  bool has_input() const { return in_.peek() != 0; }
  std::size_t deliver();
  bool arm();
  void set_vigil(Vigil vigil);

  std::uint32_t last_active = 0;  // the link's poll count

 private:
  void rouse(std::atomic<Vigil>& other) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (other.load(std::memory_order_relaxed) != Vigil::awake) [[unlikely]] {
      rouse_slowly(other);
    }
  }
  [[gnu::noinline]] void rouse_slowly(std::atomic<Vigil>& other);
  bool ring_bell(std::span<const int> fds);
  [[gnu::noinline]] bool deliver_other(const RingReader::Record& record);
  void give_back();
  bool read_socket();
  void on_socket();
  void close(std::string_view why);

  RingWriter out_;
  RingReader in_;
  Sink* sink_ = nullptr;  // null before start() and after close()
  bool wants_room_ = false;
  std::size_t batch_ = 1;  // frames to look for at once. Looking beyond the last one would delay it by a cache miss
  ShmLink& link_;
  Fd out_file_;
  Mapping their_chunks_;
  Fd socket_;
  std::optional<Watch> watch_;
  std::vector<Fd> files_;
};

class ShmLink final : public Link {
 public:
  explicit ShmLink(const LinkContext& context) : reactor(context.reactor) {}

  std::unique_ptr<Channel> open(const HandshakeInfo& /*handshake*/) override {
    return std::make_unique<ShmChannel>(*this, channels < large_rings ? large_ring : small_ring);
  }

  std::size_t poll() override {
    ++polls_;
    if (!idle_.empty()) poll_idle();
    std::size_t work = 0;
    for (auto next = active_.begin(); next != active_.end();) {
      ShmChannel& channel = *next++;
      if (channel.has_input()) {
        channel.last_active = polls_;
        work += channel.deliver();
      } else if (channels > always_active && polls_ - channel.last_active > idle_after) [[unlikely]] {
        move_to(idle_, channel);
      }
    }
    return work;
  }

  // A writer stores its record and then loads the reader's flag; the reader stores the flag and then looks for a
  // record. Writers fence in between only while the flag is not `awake`. One that has just read `awake` may still have
  // its record in its store buffer, so the first sleep after a spell awake waits that out. Processors give no bound on
  // it, so the worker never sleeps long without looking again.
  void arm() override {
    bool was_awake = false;
    for_each([&](ShmChannel& channel) { was_awake |= channel.arm(); });
    full_fence();
    if (was_awake) {
      for (const Time settled = after(2us); Clock::now() < settled;) {
      }
    }
    for (auto next = idle_.begin(); next != idle_.end();) {
      if (ShmChannel& channel = *next++; channel.has_input()) activate(channel);
    }
    drowsy_ = true;
  }

  void disarm() override {
    for_each([](ShmChannel& channel) { channel.set_vigil(Vigil::drowsy); });
    woke_at_ = polls_;
  }

  std::string describe() const override {
    return fmt::format("shared memory: rings of {} to {}, {} chunks of {}", size_text(small_ring),
                       size_text(large_ring), chunk_count, size_text(chunk_size));
  }

  void activate(ShmChannel& channel) {
    channel.last_active = polls_;
    move_to(active_, channel);
  }

  // Called when a channel delivers: a worker that has stopped sleeping spares its peers their fences.
  void note_traffic() {
    if (drowsy_ && polls_ - woke_at_ > awake_after) [[unlikely]] {
      wake_fully();
    }
  }

  // A peer that was cut off may still be reading chunks, which must not be filled for others until it has gone too.
  void await_departure(RingWriter& ring, Fd socket) {
    shutdown(socket.get(), SHUT_WR);
    const auto place = orphans_.emplace(orphans_.end());
    chunks.bequeath(ring, &place->ring);
    place->ring = std::move(ring);
    place->socket = std::move(socket);
    try {
      place->watch.emplace(reactor, place->socket.get(), EPOLLRDHUP, [this, place](std::uint32_t) {
        chunks.bequeath(place->ring, nullptr);
        orphans_.erase(place);
      });
    } catch (const Error&) {
      place->socket = {};  // its chunks come back only if it reads them, which is safe
    }
  }

  Reactor& reactor;
  Chunks chunks;
  std::size_t channels = 0;

 private:
  struct Orphan {
    RingWriter ring;
    Fd socket;
    std::optional<Watch> watch;
  };

  static void move_to(List<ShmChannel>& list, ShmChannel& channel) {
    channel.unlink();
    list.push_back(channel);
  }

  void for_each(auto visit) {
    for (ShmChannel& channel : active_) visit(channel);
    for (ShmChannel& channel : idle_) visit(channel);
  }

  [[gnu::noinline]] void poll_idle() {
    for (std::size_t i = 0; i < idle_per_poll && !idle_.empty(); ++i) {
      ShmChannel& channel = idle_.front();
      if (channel.has_input()) {
        activate(channel);
      } else {
        move_to(idle_, channel);
      }
    }
  }

  [[gnu::noinline]] void wake_fully() {
    for_each([](ShmChannel& channel) { channel.set_vigil(Vigil::awake); });
    drowsy_ = false;
  }

  List<ShmChannel> active_;
  List<ShmChannel> idle_;
  std::uint32_t polls_ = 0;
  std::uint32_t woke_at_ = 0;
  bool drowsy_ = false;
  std::list<Orphan> orphans_;
};

ShmChannel::ShmChannel(ShmLink& link, std::size_t ring_size) : link_(link) {
  SharedMemory ring("weft-ring", control_size + ring_size, true);
  out_ = RingWriter(std::move(ring.mapping));
  out_file_ = std::move(ring.fd);
  ++link_.channels;
}

ShmChannel::~ShmChannel() {
  --link_.channels;
  watch_.reset();
  if (sink_ != nullptr && link_.chunks.any_lent(out_)) link_.await_departure(out_, std::move(socket_));
  link_.chunks.bequeath(out_, nullptr);
}

Offer ShmChannel::offer() {
  Offer mine{.bytes = Writer().put<std::uint64_t>(out_.size()).take()};
  mine.fds.push_back(std::move(out_file_));
  mine.fds.emplace_back("duplicating a descriptor", [&] { return fcntl(link_.chunks.fd(), F_DUPFD_CLOEXEC, 0); });
  return mine;
}

void ShmChannel::accept(Offer theirs) {
  const auto size = Reader(theirs.bytes).get<std::uint64_t>();
  if (theirs.fds.size() != 2 || !std::has_single_bit(size) || size < small_ring || size > (1U << 24)) {
    fail(Errc::peer_failed, "its offer of shared memory is malformed");
  }
  in_ = RingReader(Mapping(theirs.fds[0].get(), control_size + size, true));
  their_chunks_ = Mapping(theirs.fds[1].get(), chunk_count * chunk_size, false);
}

void ShmChannel::start(Sink& sink, ControlSocket control) {
  socket_ = std::move(control.socket);
  watch_.emplace(link_.reactor, socket_.get(), EPOLLIN, [this](std::uint32_t) { on_socket(); });
  sink_ = &sink;
  link_.activate(*this);
}

BulkResult ShmChannel::write_bulk(StreamId stream, Cursor& source) {
  if (source.left() < least_chunk) return BulkResult::use_frames;
  const Chunks::Choice choice = link_.chunks.choose(out_);
  // If other peers hold them all, nothing would wake this end when one comes back.
  if (!choice.chunk && choice.lent == 0) return BulkResult::use_frames;
  std::byte* const room = choice.chunk ? out_.reserve(sizeof(ChunkRecord)) : nullptr;
  if (room == nullptr) {
    wants_room_ = true;
    return BulkResult::blocked;
  }
  const std::size_t size = std::min(source.left(), chunk_size);
  source.copy_out(link_.chunks.data(*choice.chunk), size);
  store(room, ChunkRecord{stream, *choice.chunk, static_cast<std::uint32_t>(size)});
  out_.commit(sizeof(ChunkRecord), RecordType::chunk);
  link_.chunks.lend(*choice.chunk, out_);
  rouse(out_.control().reader);
  return BulkResult::moved;
}

[[gnu::always_inline]] inline std::size_t ShmChannel::deliver() {
  // Not zeroed, which would cost more than a message.
  union Frames {
    Frames() {}  // NOLINT(modernize-use-equals-default)
    std::array<ConstSpan, max_batch> list;
  } frames;
  std::size_t work = 0;
  for (bool more = true; more && work < poll_budget;) {
    if (const std::size_t ready = in_.peek_frames(std::span(frames.list).first(batch_)); ready != 0) {
      const Sink::Taken taken = sink_->on_frames(std::span(frames.list).first(ready));
      in_.pass(frames.list[taken.count - 1]);
      more = taken.more;
      work += taken.count;
      batch_ = more ? std::min(2 * taken.count, max_batch) : taken.count;
    } else if (const std::uint64_t word = in_.peek(); word != 0) {
      more = deliver_other(in_.take(word));
      work += chunk_weight;
    } else {
      break;
    }
    if (in_.owes_room()) [[unlikely]] {
      give_back();
    }
  }
  link_.note_traffic();
  return work;
}

bool ShmChannel::deliver_other(const RingReader::Record& record) {
  if (record.type == RecordType::skip) return true;
  // A frame here has come just now, or is malformed.
  if (record.type == RecordType::frame) return sink_->on_frame(record.payload);
  const bool named = record.type == RecordType::chunk && record.payload.size() == sizeof(ChunkRecord);
  const ChunkRecord chunk = named ? load<ChunkRecord>(record.payload.data()) : ChunkRecord{};
  if (chunk.size == 0 || chunk.size > chunk_size || chunk.chunk >= chunk_count) {
    close("it wrote a malformed record into shared memory");
    return false;
  }
  const bool more = sink_->deliver_bulk(chunk.stream, {their_chunks_.data() + (chunk.chunk * chunk_size), chunk.size});
  give_back();
  return more;
}

void ShmChannel::give_back() {
  in_.give_back();
  rouse(in_.control().writer);
}

void ShmChannel::rouse_slowly(std::atomic<Vigil>& other) {
  full_fence();
  Vigil asleep = Vigil::asleep;
  if (other.load(std::memory_order_relaxed) == asleep && other.compare_exchange_strong(asleep, Vigil::drowsy)) {
    ring_bell({});  // if the socket is full, the peer has bells enough
  }
}

bool ShmChannel::ring_bell(std::span<const int> fds) {
  return send_with_fds(socket_.get(), bytes_of(std::byte{0}), fds) == 1;
}

// Returns whether a flag has left `awake`.
bool ShmChannel::arm() {
  const auto sleep = [](std::atomic<Vigil>& flag) {
    const Vigil before = flag.load(std::memory_order_relaxed);
    if (before != Vigil::asleep) flag.store(Vigil::asleep, std::memory_order_relaxed);
    return before == Vigil::awake;
  };
  const bool reader_was_awake = sleep(in_.control().reader);
  return (std::exchange(wants_room_, false) && sleep(out_.control().writer)) || reader_was_awake;
}

void ShmChannel::set_vigil(Vigil vigil) {
  for (std::atomic<Vigil>* const flag : {&in_.control().reader, &out_.control().writer}) {
    if (flag->load(std::memory_order_relaxed) > vigil) flag->store(vigil, std::memory_order_relaxed);
  }
}

// Takes bells and descriptors, up to a bound. False if the peer has hung up.
bool ShmChannel::read_socket() {
  std::array<std::byte, 256> bells;
  const std::size_t files_before = files_.size();
  const ssize_t got = receive_with_fds(socket_.get(), bells, files_);
  // One descriptor is asked for at a time. The kernel dropped it if this process may open no more.
  if (got < 0 && errno == EMFILE && files_.size() == files_before) files_.emplace_back();
  if (files_.size() > 1) files_.resize(1);
  return got > 0 || (got < 0 && (errno == EAGAIN || errno == EMFILE));
}

Fd ShmChannel::take_file() {
  // It was sent before the frame that tells of it, so at most a socket's worth of bells lies ahead of it.
  for (int reads = 0; files_.empty() && reads < 16 && read_socket(); ++reads) {
  }
  Fd file = files_.empty() ? Fd() : std::move(files_.front());
  files_.clear();
  return file;
}

void ShmChannel::on_socket() {
  if (read_socket()) return link_.activate(*this);
  // What it sent before it went still counts. That is at most one ring's worth, whatever it writes meanwhile.
  for (const std::uint64_t end = in_.position() + in_.size();
       sink_ != nullptr && has_input() && in_.position() < end;) {
    deliver();
  }
  close("its process ended, or it aborted the connection");
}

void ShmChannel::close(std::string_view why) {
  unlink();
  watch_.reset();
  if (sink_ != nullptr) std::exchange(sink_, nullptr)->on_closed(why);
}

}  // namespace

std::unique_ptr<Link> make_shm_link(const LinkContext& context) { return std::make_unique<ShmLink>(context); }

}  // namespace weft

// The tcp link. Each channel owns a socket and its two buffers. The byte stream holds records: frames, padded to 8
// bytes, and bulk bytes, which go straight between user buffers and the socket. A burst of frames leaves in one write,
// and busy ("hot") sockets are read without asking epoll.
#include "link/tcp/tcp.hpp"

#include <array>

#include "base/list.hpp"
#include "link/idle_probes.hpp"
#include "link/sweep.hpp"
#include "link/tcp/congestion_control.hpp"
#include "link/tcp/stream.hpp"
#include "link/write_through.hpp"

namespace weft {
namespace {

struct RecordHeader {
  std::uint32_t size : 31;
  std::uint32_t bulk : 1;  // the top bit: bulk bytes of `stream` follow, not a frame
  StreamId stream;
};
static_assert(sizeof(RecordHeader) == 8);
constexpr std::size_t header_size = sizeof(RecordHeader);

constexpr std::size_t buffer_size = 128 * 1024;
// The largest bulk record. Frames wait behind one, and cancelling its send copies what is left of it.
constexpr std::size_t max_bulk = 1024 * 1024;
// Smaller payloads go in frames: copying them is cheaper, and lets them share a write.
constexpr std::size_t min_bulk = 4096;
constexpr std::size_t max_pieces = 64;
// A large bulk record is usually followed by another. Reading only a little ahead keeps most of its bytes out of in_.
constexpr std::size_t least_large_bulk = 32 * 1024;
constexpr std::size_t peek_after_bulk = 256;

// How many sockets may be hot, that is, read in every poll. Each costs a system call per poll. If there are no more
// than that, they stay hot: input on a cold one also wakes the keeper, which delays it by about 10 us.
constexpr std::size_t max_hot = 3;
constexpr std::uint32_t cool_after = 2048;  // empty reads after which a socket stops being hot
// A socket that stays hot for this many reads leaves epoll, whose wake-up call costs every packet about 0.2 us.
constexpr std::uint32_t unwatch_after = 16;
constexpr std::uint32_t polls_per_epoll = 8;  // while some sockets are hot and others are not

struct Hot;
struct Unsent;
class TcpLink;

class TcpChannel final : public Channel, public Hook<Hot>, public Hook<Unsent>, public Hook<Swept> {
 public:
  explicit TcpChannel(TcpLink& link) : link_(link) {}
  ~TcpChannel() override;

  void start(Sink& sink, ControlSocket control) override;
  std::byte* reserve(std::size_t size) override;
  void commit(std::size_t size, Push push) override;
  void flush() override;
  BulkResult write_bulk(StreamId stream, Cursor& source) override;
  bool merges_stream(std::size_t size, Push push) override;
  std::size_t owed_bulk() const override { return bulk_unsent_; }
  void settle_bulk(Cursor& source) override;
  Headway headway() const noexcept override;
  std::string explain_silence() const noexcept override { return try_format("{}", stream_.explain_silence()); }

  void on_sweep();
  void flush_from_poll();
  std::size_t read();
  void rewatch();

  std::uint32_t empty_reads = 0;

 private:
  std::size_t sendable_end() const { return bulk_unsent_ != 0 ? bulk_at_ : out_end_; }
  bool make_room(std::size_t size);
  void wait_for_room();
  void after_write(bool all);
  void update_watch();
  std::size_t receive();
  bool parse(std::size_t& work);
  void abort(std::string_view why);
  void close(std::string_view why);

  TcpLink& link_;
  Sink* sink_ = nullptr;  // null before start() and after close()
  tcp::Stream stream_;
  std::optional<Watch> watch_;
  std::uint32_t hot_reads_ = 0;  // successful reads since the last rewatch(), up to unwatch_after

  // Unsent bytes are out_[out_start_, out_end_). If a bulk record is partly sent, its header ends at bulk_at_, and
  // bulk_unsent_ bytes from the user's buffer must be written before anything after that.
  std::unique_ptr<std::byte[]> out_;
  std::size_t out_size_ = buffer_size;
  std::size_t out_start_ = 0;
  std::size_t out_end_ = 0;  // a multiple of 8
  std::size_t bulk_at_ = 0;
  std::size_t bulk_unsent_ = 0;
  bool full_ = false;              // the socket's last write was short
  bool waiting_for_room_ = false;  // reserve() or write_bulk() failed, so EPOLLOUT is needed
  WriteThrough<256> write_through_;

  std::unique_ptr<std::byte[]> in_;
  std::size_t in_start_ = 0;
  std::size_t in_end_ = 0;
  StreamId in_stream_ = 0;
  std::size_t in_bulk_ = 0;  // bytes of the current bulk record still to come
  bool after_bulk_ = false;
};

class TcpLink final : public Link {
 public:
  explicit TcpLink(const LinkContext& context)
      : reactor(context.reactor),
        probes(context.settings),
        sweep(reactor, probes.check_period()),
        congestion(context.settings, context.log),
        interfaces_(context.settings.list("interfaces")) {
    set_dormant(true);
  }

  std::unique_ptr<Channel> open(const HandshakeInfo& /*handshake*/) override {
    return std::make_unique<TcpChannel>(*this);
  }

  std::size_t poll() override {
    ++polls;
    for (auto next = unsent.begin(); next != unsent.end();) (next++)->flush_from_poll();
    std::size_t work = 0;
    std::size_t hot = 0;
    for (auto next = hot_.begin(); next != hot_.end(); ++hot) {
      TcpChannel& channel = *next++;
      const std::size_t did = channel.read();
      work += did;
      // Cool a socket only after an empty read: epoll cannot report bytes that were read but not yet delivered.
      if (did == 0 && channels > max_hot && (++channel.empty_reads > cool_after || hot >= max_hot)) make_cold(channel);
    }
    if (channels > hot && (hot == 0 || polls % polls_per_epoll == 0)) reactor.sleep().request_attention();
    return work;
  }

  void arm() override {
    for (TcpChannel& channel : hot_) channel.rewatch();
  }

  std::string describe() const override {
    std::string text;
    for (const Interface& each : interfaces(interfaces_)) {
      const std::string address = each.address.str();
      text += fmt::format("{}{} {}", text.empty() ? "" : ", ", each.name, address.substr(0, address.rfind(':')));
    }
    return text.empty() ? "no interface has an address" : text;
  }

  void make_hot(TcpChannel& channel) {
    channel.empty_reads = 0;
    if (!channel.Hook<Hot>::is_linked()) hot_.push_front(channel);
  }

  Reactor& reactor;
  const TcpProbes probes;
  Sweep<TcpChannel> sweep;
  const tcp::CongestionControl congestion;
  List<TcpChannel, Unsent> unsent;
  std::uint32_t polls = 1;
  std::size_t channels = 0;

 private:
  static void make_cold(TcpChannel& channel) {
    channel.Hook<Hot>::unlink();
    channel.rewatch();
  }

  List<TcpChannel, Hot> hot_;
  std::vector<std::string> interfaces_;
};

TcpChannel::~TcpChannel() {
  link_.probes.release(stream_.fd());
  if (sink_ == nullptr) return;
  flush();
  link_.set_dormant(--link_.channels == 0);
}

void TcpChannel::start(Sink& sink, ControlSocket control) {
  stream_ = tcp::Stream(std::move(control));
  // Not zeroed, so an idle peer's buffers take no memory.
  out_ = std::make_unique_for_overwrite<std::byte[]>(out_size_);
  in_ = std::make_unique_for_overwrite<std::byte[]>(buffer_size);
  watch_.emplace(link_.reactor, stream_.fd(), EPOLLIN, [this](std::uint32_t events) {
    if ((events & EPOLLOUT) != 0) {
      full_ = waiting_for_room_ = false;
      flush();
      update_watch();
    }
    if ((events & ~EPOLLOUT) != 0) link_.make_hot(*this);
  });
  link_.probes.enable(stream_.fd());
  link_.congestion.apply(stream_.fd());
  link_.sweep.add(*this);
  sink_ = &sink;
  ++link_.channels;
  link_.set_dormant(false);
}

// ---- Sending

std::byte* TcpChannel::reserve(std::size_t size) {
  const std::size_t span = header_size + round_up(size, 8);
  return out_end_ + span <= out_size_ || make_room(span) ? &out_[out_end_ + header_size] : nullptr;
}

bool TcpChannel::make_room(std::size_t size) {
  flush();
  if (const std::size_t shift = out_start_ / 8 * 8; shift != 0) {
    std::memmove(&out_[out_start_ - shift], &out_[out_start_], out_end_ - out_start_);
    out_start_ -= shift;
    out_end_ -= shift;
    bulk_at_ -= shift;
  }
  if (out_end_ + size > out_size_) wait_for_room();
  return out_end_ + size <= out_size_;
}

void TcpChannel::wait_for_room() {
  if (!std::exchange(waiting_for_room_, true)) update_watch();
}

void TcpChannel::commit(std::size_t size, Push push) {
  std::byte* const record = &out_[out_end_];
  store(record, RecordHeader{.size = static_cast<std::uint32_t>(size)});
  if (size % 8 != 0) std::memset(record + header_size + size, 0, 8 - (size % 8));
  out_end_ += header_size + round_up(size, 8);
  if (push == Push::flushed) return;
  if (!full_ && write_through_.take(push, link_.polls)) return flush();
  if (!Hook<Unsent>::is_linked()) link_.unsent.push_back(*this);
  link_.reactor.sleep().output_held();
}

void TcpChannel::flush_from_poll() {
  const bool for_absent_owner = link_.reactor.sleep().keeper_drives() && !full_ && bulk_unsent_ == 0;
  flush();
  if (for_absent_owner) write_through_.keeper_flushed();
}

void TcpChannel::flush() {
  if (sink_ == nullptr) return;
  while (out_start_ < sendable_end()) {
    const iovec piece{&out_[out_start_], sendable_end() - out_start_};
    const std::size_t sent = stream_.send({&piece, 1});
    out_start_ += sent;
    if (sent == 0) return after_write(false);
  }
  // In the middle of a bulk record, keep the state that write_bulk() recorded.
  if (bulk_unsent_ == 0) after_write(true);
}

// Updates the unsent list and the epoll events after a write. What is left is retried in each poll and on EPOLLOUT.
void TcpChannel::after_write(bool all) {
  const bool was_full = std::exchange(full_, !(all && stream_.drain()));
  if (out_start_ == out_end_ && bulk_unsent_ == 0) out_start_ = out_end_ = 0;
  Hook<Unsent>::unlink();
  if (bulk_unsent_ == 0 && (full_ || out_end_ != 0)) link_.unsent.push_front(*this);
  if (full_ && !was_full) link_.reactor.sleep().work_posted();
  if (full_ != was_full) update_watch();
}

bool TcpChannel::merges_stream(std::size_t size, Push push) {
  return write_through_.merges_stream(size, push, link_.polls);
}

BulkResult TcpChannel::write_bulk(StreamId stream, Cursor& source) {
  if (bulk_unsent_ == 0 && source.left() < min_bulk) return BulkResult::use_frames;
  if (sink_ == nullptr || (bulk_unsent_ == 0 && out_end_ + header_size > out_size_ && !make_room(header_size))) {
    return BulkResult::blocked;
  }
  std::array<iovec, 1 + max_pieces> pieces;
  const Cursor::Window window =
      source.window(std::span(pieces).subspan(1), bulk_unsent_ != 0 ? bulk_unsent_ : max_bulk);
  const bool new_record = bulk_unsent_ == 0;
  if (new_record) {
    store(&out_[out_end_], RecordHeader{.size = static_cast<std::uint32_t>(window.size), .bulk = 1, .stream = stream});
    bulk_at_ = out_end_ += header_size;
    bulk_unsent_ = window.size;
  }
  const std::size_t ahead = bulk_at_ - out_start_;
  pieces[0] = {&out_[out_start_], ahead};
  const std::size_t sent = stream_.send(std::span(pieces).first(1 + window.count).subspan(ahead == 0 ? 1 : 0));
  const std::size_t moved = sent - std::min(sent, ahead);
  out_start_ += sent - moved;
  source.advance(moved);
  bulk_unsent_ -= moved;
  if (new_record && sent + header_size <= ahead) {
    // No byte of the header was written, so the record can be withdrawn.
    out_end_ -= header_size;
    bulk_unsent_ = 0;
  }
  after_write(moved != 0);
  if (moved == 0) wait_for_room();
  return moved != 0 ? BulkResult::moved : BulkResult::blocked;
}

void TcpChannel::settle_bulk(Cursor& source) {
  const std::size_t before = bulk_at_ - out_start_;
  const std::size_t behind = out_end_ - bulk_at_;
  const std::size_t end = round_up(before + bulk_unsent_ + behind, 8);
  const std::size_t start = end - (before + bulk_unsent_ + behind);
  const std::size_t size = std::max(buffer_size, end);
  std::unique_ptr<std::byte[]> merged(new (std::nothrow) std::byte[size]);
  if (!merged) {
    // Other bytes in place of the owed ones could complete a message, so the record stays unfinished.
    out_start_ = out_end_ = bulk_unsent_ = 0;
    return abort(tcp::no_memory);
  }
  std::memcpy(merged.get() + start, out_.get() + out_start_, before);
  source.copy_out(merged.get() + start + before, bulk_unsent_);
  std::memcpy(merged.get() + end - behind, out_.get() + bulk_at_, behind);
  out_ = std::move(merged);
  out_size_ = size;
  out_start_ = start;
  out_end_ = end;
  bulk_unsent_ = 0;
  flush();
}

// Puts a hot socket back into epoll.
void TcpChannel::rewatch() {
  hot_reads_ = 0;
  update_watch();
}

void TcpChannel::update_watch() {
  if (sink_ == nullptr) return;
  try {
    watch_->set(hot_reads_ >= unwatch_after ? 0 : EPOLLIN | (full_ || waiting_for_room_ ? std::uint32_t{EPOLLOUT} : 0));
  } catch (const std::exception&) {
    abort("epoll refuses to watch its socket");  // a sleeping worker would hang
  }
}

// ---- Liveness

Headway TcpChannel::headway() const noexcept {
  Headway headway = stream_.headway();
  headway.written += out_end_ - out_start_ + bulk_unsent_;
  return headway;
}

void TcpChannel::on_sweep() {
  link_.probes.adapt(stream_.fd(), tcp::PathMonitor::window_closed(stream_.fd()));
  if (tcp::PathMonitor::stalled(stream_.fd(), link_.probes.limit())) abort(TcpProbes::unanswered);
}

// Fails the peer in a later poll, once what has arrived has been delivered.
void TcpChannel::abort(std::string_view why) {
  stream_.abort(why);
  if (sink_ == nullptr) return;
  link_.make_hot(*this);
  link_.reactor.sleep().work_posted();
}

// ---- Receiving

std::size_t TcpChannel::read() {
  std::size_t work = 0;
  if (!parse(work)) return work + 1;
  if (const std::size_t got = receive(); got != 0) {
    empty_reads = 0;
    if (++hot_reads_ == unwatch_after) update_watch();
    hot_reads_ = std::min(hot_reads_, unwatch_after);
    parse(++work);
  } else if (stream_.ended()) {
    close(stream_.why_ended());
    ++work;
  }
  return work;
}

// One read: the rest of a bulk record straight into its buffer, and whatever follows into in_.
std::size_t TcpChannel::receive() {
  std::memmove(in_.get(), in_.get() + in_start_, in_end_ - in_start_);
  in_end_ -= std::exchange(in_start_, 0);
  std::array<iovec, max_pieces + 1> pieces;
  Cursor* const target = in_bulk_ != 0 ? &sink_->bulk_target(in_stream_) : nullptr;
  const Cursor::Window window =
      target != nullptr ? target->window(std::span(pieces).first(max_pieces), in_bulk_) : Cursor::Window();
  std::size_t count = window.count;
  if (window.size == in_bulk_ || window.size == 0) {
    const bool peek = after_bulk_ && window.size == in_bulk_;
    pieces[count++] = {&in_[in_end_], peek ? peek_after_bulk : buffer_size - in_end_};
  }
  const std::size_t got = stream_.receive(std::span(pieces).first(count));
  const std::size_t direct = std::min(got, window.size);
  in_end_ += got - direct;
  if (direct != 0) {
    target->advance(direct);
    in_bulk_ -= direct;
    sink_->on_bulk(in_stream_, direct);
  } else if (got == peek_after_bulk) {
    after_bulk_ = false;  // unless those bytes begin another bulk record
  }
  return got;
}

// Delivers the records in in_. Returns true if it needs more input, and false if the sink paused or the channel closed.
bool TcpChannel::parse(std::size_t& work) {
  for (bool more = true; more; ++work) {
    const ConstSpan bytes(in_.get() + in_start_, in_end_ - in_start_);
    if (in_bulk_ != 0) {
      const std::size_t size = std::min(in_bulk_, bytes.size());
      if (size == 0) return true;
      in_start_ += size;
      in_bulk_ -= size;
      more = sink_->deliver_bulk(in_stream_, bytes.first(size));
      continue;
    }
    if (bytes.size() < header_size) return true;
    const auto header = load<RecordHeader>(bytes.data());
    const std::size_t size = header.size;
    if (size == 0 || size > (header.bulk ? max_bulk : max_frame)) {
      close("it sent a record of an impossible size");
      return false;
    }
    if (header.bulk) {
      in_start_ += header_size;
      in_stream_ = header.stream;
      in_bulk_ = size;
      after_bulk_ = size >= least_large_bulk;
      continue;
    }
    if (bytes.size() < header_size + round_up(size, 8)) return true;
    in_start_ += header_size + round_up(size, 8);
    more = sink_->on_frame(bytes.subspan(header_size, size));
  }
  return false;
}

void TcpChannel::close(std::string_view why) {
  Hook<Hot>::unlink();
  Hook<Unsent>::unlink();
  Hook<Swept>::unlink();
  watch_.reset();
  link_.set_dormant(--link_.channels == 0);
  std::exchange(sink_, nullptr)->on_closed(why);
}

}  // namespace

std::unique_ptr<Link> make_tcp_link(const LinkContext& context) { return std::make_unique<TcpLink>(context); }

}  // namespace weft

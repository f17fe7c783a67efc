// What the links read: records in a TCP stream, the shared ring, and datagrams. The far end is the fuzzer.
#include <sys/socket.h>

#include "fuzz/targets.hpp"
#include "link/datagram/mux.hpp"
#include "link/record_ring.hpp"
#include "link/shm/shm.hpp"
#include "link/tcp/tcp.hpp"

namespace weft::fuzz {
namespace {

// Reads every byte that it is given, and holds its channel to the rules of the seam.
class CheckingSink final : public Sink {
 public:
  CheckingSink() : context{defaults(), log_, reactor, drops_} {}

  bool on_frame(ConstSpan frame) override {
    require(!closed_, "nothing follows on_closed()");
    const Buffer copy(frame.begin(), frame.end());
    return copy.empty() || copy[0] != std::byte{1};
  }
  Cursor& bulk_target(StreamId stream) override { return cursor_ = Cursor(landing_.data(), stream % 3 * 150); }
  bool on_bulk(StreamId stream, std::size_t size) override {
    require(!closed_ && size != 0, "bulk bytes are real, and come before on_closed()");
    return stream % 2 == 0;
  }
  void on_closed(std::string_view why) override {
    require(!std::exchange(closed_, true) && !why.empty(), "a channel closes once, with a reason");
  }

  // As a worker's progress does, until nothing is left to do.
  void drive(Link& link) {
    for (int polls = 0; reactor.run() + link.poll() != 0; ++polls) require(polls < 10'000, "polling comes to rest");
  }
  void require_closed() const { require(closed_, "a hang-up closes the channel"); }

  Reactor reactor;
  const LinkContext context;

 private:
  static const Settings& defaults() {
    static const Settings settings;
    return settings;
  }

  const Log log_{Log::Level::off};
  std::uint64_t drops_ = 0;
  Buffer landing_ = Buffer(300);
  Cursor cursor_;
  bool closed_ = false;
};

// Starts the channel on one of a pair of sockets, and returns the other.
Fd start_on_socket(Channel& channel, Sink& sink) {
  int ends[2];
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0, "a pair of sockets can be made");
  channel.start(sink, {Fd([&] { return ends[0]; }), nullptr});
  return Fd([&] { return ends[1]; });
}

// Sends a frame, or bulk bytes, of a size that `amount` picks.
void send_something(Channel& channel, std::uint8_t amount) {
  static const Buffer zeros(255 * 256);
  if (amount % 2 == 1) {
    Cursor source(zeros.data(), amount * 256);
    channel.write_bulk(0, source);
  } else if (std::byte* const frame = channel.reserve(1 + (amount * 32))) {
    std::memset(frame, 0, 1 + (amount * 32));
    channel.commit(1 + (amount * 32), Push::first);
  }
  channel.flush();
}

class ScriptedWire final : public datagram::Wire {
 public:
  std::unique_ptr<datagram::Route> open(const HandshakeInfo& /*handshake*/) override {
    return std::make_unique<Nowhere>();
  }
  std::size_t poll(datagram::PacketSink& sink) override {
    if (!packet) return 0;
    sink.on_packets(*packet, std::max<std::size_t>(packet->size(), 1));
    packet.reset();
    return 1;
  }
  std::string describe() const override { return "a fuzzer"; }

  std::optional<Buffer> packet;

 private:
  class Nowhere final : public datagram::Route {
    void offer(Writer& /*ours*/) override {}
    void accept(Reader& /*theirs*/) override {}
    std::size_t capacity() const override { return 0; }
    std::size_t mtu() const override { return 1200; }
    std::size_t room() override { return 8; }
    void send(const datagram::PacketBatch& packets) override {
      packets.for_each(
          [](ConstSpan sent) { require(datagram::parse_packet(sent).has_value(), "what is sent parses"); });
    }
  };
};

}  // namespace

// Pieces of the stream. An empty one stands for 32 KiB of zeros.
void tcp_records(ConstSpan bytes) {
  CheckingSink checker;
  const std::unique_ptr<Link> link = make_tcp_link(checker.context);
  const std::unique_ptr<Channel> channel = link->open({});
  Fd far = start_on_socket(*channel, checker);
  for (Input input(bytes); !input.empty();) {
    Buffer piece = input.piece();
    if (piece.empty()) piece.resize(32 * 1024);
    send(far.get(), piece.data(), piece.size(), MSG_NOSIGNAL);
    checker.drive(*link);
  }
  far = {};
  link->arm();
  checker.drive(*link);
  checker.require_closed();
}

// Steps: 0 and a piece, which is a record but for its mark; 1 and a piece, for the start of the control page of the
// opposite ring; or 2 and an amount to send.
void ring(ConstSpan bytes) {
  constexpr std::size_t ring_size = 32 * 1024;
  CheckingSink checker;
  const std::unique_ptr<Link> link = make_shm_link(checker.context);
  const std::unique_ptr<Channel> channel = link->open({});
  SharedMemory theirs("fuzz", rings::control_size + ring_size, true);
  Offer ours = channel->offer();
  const Mapping our_control(ours.fds[0].get(), rings::control_size, true);
  Offer offer{.bytes = Writer().put<std::uint64_t>(ring_size).take()};
  offer.fds.push_back(std::move(theirs.fd));
  offer.fds.push_back(std::move(ours.fds[1]));  // any chunks will do
  channel->accept(std::move(offer));
  Fd far = start_on_socket(*channel, checker);

  std::uint64_t position = 0;
  for (Input input(bytes); !input.empty(); checker.drive(*link)) {
    const std::uint8_t step = input.byte() % 3;
    if (step == 2) {
      send_something(*channel, input.byte());
      continue;
    }
    const Buffer piece = input.piece();
    if (step == 1) {
      std::ranges::copy(piece, our_control.data());
      continue;
    }
    const std::size_t offset = position % ring_size;
    std::byte* const record = theirs.mapping.data() + rings::control_size + offset;
    store(record, rings::mark_for(position));
    copy_bytes(record + 4, piece.data(), std::min(piece.size(), ring_size - offset - 4));
    const std::size_t span = rings::record_span(load<std::uint32_t>(record + 4) & 0xffffff);
    position += record[7] == static_cast<std::byte>(rings::RecordType::skip) ? ring_size - offset
                                                                             : std::min(span, ring_size - offset);
  }
  far = {};
  checker.drive(*link);
  checker.require_closed();
}

// Steps: 0 and a piece, which is a packet but for its connection id; 1 and a whole packet; 2 and an amount to send; or
// 3 and a time to let pass.
void packets(ConstSpan bytes) {
  CheckingSink checker;
  Time now = Time() + 1h;
  auto wire = std::make_unique<ScriptedWire>();
  std::optional<Buffer>& arriving = wire->packet;
  datagram::Mux link(checker.context, std::move(wire), [&now] { return now; });
  const std::unique_ptr<Channel> channel = link.open({});
  channel->accept(channel->offer());  // the same half twice makes the id 0
  channel->start(checker, {});
  for (Input input(bytes); !input.empty(); checker.drive(link)) {
    switch (input.byte() % 4) {
      case 0: arriving = Writer().put<std::uint64_t>(0).raw(input.piece()).take(); break;
      case 1: arriving = input.piece(); break;
      case 2: send_something(*channel, input.byte()); break;
      default: now += 1us * (1 << input.byte() % 24);
    }
  }
}

}  // namespace weft::fuzz

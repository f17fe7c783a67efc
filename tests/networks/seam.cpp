// tcp and udp at the seam: what they say of their headway, and what they do when there is no memory.
#include <gtest/gtest.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <cstdlib>
#include <list>

#include "datagram/talker.hpp"
#include "link/datagram/datagram.hpp"
#include "link/idle_probes.hpp"
#include "link/sweep.hpp"
#include "link/tcp/path_monitor.hpp"
#include "link/tcp/tcp.hpp"
#include "support/data.hpp"
#include "support/pace.hpp"

namespace {

// While `counting`, this many allocations succeed. Then one fails, or all if `lasting`.
struct {
  bool counting = false;
  bool lasting = false;
  long left = 0;
} shortage;

}  // namespace

#ifndef WEFT_SANITIZED  // their runtimes define these
void* operator new(std::size_t size) {
  if (shortage.counting) --shortage.left;
  const bool fails = shortage.counting && shortage.left < 0 && (shortage.lasting || shortage.left == -1);
  void* const memory = fails ? nullptr : std::malloc(std::max<std::size_t>(size, 1));
  return memory != nullptr ? memory : throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
#endif

namespace weft::test {
namespace {

// Counts what arrives, and allocates nothing.
class Counter final : public Sink {
 public:
  bool on_frame(ConstSpan frame) override {
    bytes += frame.size();
    return ++frames_ % 3 != 0;
  }
  Cursor& bulk_target(StreamId /*stream*/) override { return nowhere_; }
  bool on_bulk(StreamId /*stream*/, std::size_t size) override {
    bytes += size;
    return true;
  }
  void on_closed(std::string_view why) override {
    closed = true;
    blames_memory = why.find("no memory") != std::string_view::npos;
  }

  std::size_t bytes = 0;
  bool closed = false;
  bool blames_memory = false;

 private:
  std::size_t frames_ = 0;
  Cursor nowhere_;
};

// Two started channels on loopback.
struct Ends {
  explicit Ends(bool tcp)
      : owner(reactor, {.settings = {{"udp_mtu", "1400"}}}),
        a(tcp ? make_tcp_link(owner.context) : make_udp_link(owner.context)),
        b(tcp ? make_tcp_link(owner.context) : make_udp_link(owner.context)) {
    const SocketAddress loopback = resolve("127.0.0.1", 0, true).front();
    introduce(*a, near, *b, far, {.address = loopback});
    const Fd listener = listen_tcp(loopback, false);
    Fd dialled = dial_tcp(SocketAddress::local_end(listener.get()));
    set_option(dialled.get(), SOL_SOCKET, SO_SNDBUF, 64 * kib);
    pollfd arrival{.fd = listener.get(), .events = POLLIN};
    poll(&arrival, 1, -1);
    Fd accepted("accept", [&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    near.channel->start(at_near, {std::move(dialled), nullptr});
    far.channel->start(at_far, {std::move(accepted), nullptr});
  }

  void step() {
    reactor.run();
    a->poll();
    b->poll();
  }

  Reactor reactor;
  Owner owner;
  std::unique_ptr<Link> a, b;
  Counter at_near, at_far;
  Talker near{{}, {}}, far{{}, {}};  // only their channels are used
};

TEST(Headway, CountsWhatIsStillInTheChannelAndEndsWithAllAcknowledged) {
  for (const bool tcp : {true, false}) {
    Ends ends(tcp);
    Channel& channel = *ends.near.channel;
    const Headway at_first = channel.headway();
    std::size_t frames = 0;
    for (; channel.reserve(1000) != nullptr; ++frames) {
      std::memset(channel.reserve(1000), 0, 1000);
      channel.commit(1000, Push::later);
    }
    const Headway full = channel.headway();
    EXPECT_EQ(full.written - at_first.written, frames * 1008);
    EXPECT_LT(full.acknowledged, full.written);
    while (channel.headway().acknowledged < full.written) ends.step();
    EXPECT_EQ(channel.headway().written, full.written);
    EXPECT_EQ(ends.far.channel->headway().received, frames * 1008);
  }
}

TEST(TcpProbes, StayFrequentUnderALongTimeoutAndPutNoLimitOnAClosedWindow) {
  Reactor reactor;
  const Owner owner(reactor, {.settings = {{"peer_timeout", "1000s"}, {"keepalive", "1s"}}});
  const TcpProbes probes(owner.context.settings);
  const Fd listener = listen_tcp(resolve("127.0.0.1", 0, true).front(), false);
  const Fd socket = dial_tcp(SocketAddress::local_end(listener.get()));
  const auto checked = [&](int option) {
    probes.adapt(socket.get(), tcp::PathMonitor::window_closed(socket.get()));
    int value = -1;
    socklen_t size = sizeof value;
    getsockopt(socket.get(), IPPROTO_TCP, option, &value, &size);
    return value;
  };
  probes.enable(socket.get());
  EXPECT_EQ(checked(TCP_KEEPINTVL), 1);
  EXPECT_EQ(checked(TCP_USER_TIMEOUT), 1'001'000);
  EXPECT_LT(2 * probes.check_period(), checked(TCP_KEEPCNT) * 1s);
  const Data bytes(64 * kib);
  while (checked(TCP_USER_TIMEOUT) != 0) send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

TEST(Sweep, VisitsEveryChannelInEachRoundButFewAtATime) {
  struct Visited : Hook<Swept> {
    void on_sweep() { ++visits; }
    std::size_t visits = 0;
  };
  Reactor reactor;
  Sweep<Visited> sweep(reactor, 20ms);
  std::list<Visited> channels(1000);
  for (Visited& channel : channels) sweep.add(channel);
  const auto count = [&](std::size_t visits) { return std::ranges::count(channels, visits, &Visited::visits); };
  while (count(1) == 0) reactor.run();
  EXPECT_LE(count(1), 64);
  channels.resize(900);
  while (channels.back().visits < 3) reactor.run();
  EXPECT_EQ(count(3), 900);
}

class NoMemory : public testing::Test {
  void SetUp() override {
    if (sanitized) GTEST_SKIP() << "operator new cannot be replaced under a sanitizer";
  }
  void TearDown() override { shortage = {}; }
};

TEST_F(NoMemory, CancellingATcpRecordFailsOnlyItsConnection) {
  Ends ends(true);
  const Data payload(64 * mib);
  Cursor source(payload.data(), payload.size());
  Channel& channel = *ends.near.channel;
  while (channel.owed_bulk() == 0) ASSERT_EQ(channel.write_bulk(1, source), BulkResult::moved);
  shortage = {.counting = true, .lasting = true};
  channel.settle_bulk(source);
  while (!ends.at_near.closed || !ends.at_far.closed) ends.step();
  shortage = {};
  EXPECT_TRUE(ends.at_near.blames_memory);
  EXPECT_LE(ends.at_far.bytes, payload.size() - source.left());
}

TEST_F(NoMemory, AtEachAllocationInTurnUdpDeliversOrCloses) {
  constexpr std::size_t size = 5000;
  constexpr std::size_t count = 40;
  for (const bool lasting : {false, true}) {
    for (long spared = 0;; ++spared) {
      Ends ends(false);
      Channel& channel = *ends.near.channel;
      const auto closed = [&] { return ends.at_near.closed || ends.at_far.closed; };
      shortage = {.counting = true, .lasting = lasting, .left = spared};
      for (std::size_t sent = 0; ends.at_far.bytes < count * size && !closed(); ends.step()) {
        for (std::byte* room = nullptr; sent < count && (room = channel.reserve(size)) != nullptr; ++sent) {
          std::memset(room, 0, size);
          channel.commit(size, Push::first);
        }
      }
      ends.near.channel.reset();
      ends.far.channel.reset();
      ends.a.reset();
      ends.b.reset();
      const bool struck = std::exchange(shortage, {}).left < 0;
      ASSERT_EQ(ends.at_far.bytes % size, 0U);
      ASSERT_EQ(closed(), ends.at_near.blames_memory || ends.at_far.blames_memory);
      if (struck) continue;
      EXPECT_GT(spared, 10);
      EXPECT_FALSE(closed());
      break;
    }
  }
}

}  // namespace
}  // namespace weft::test

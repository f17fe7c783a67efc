// The shm link alone, under a worker that sleeps until a descriptor is ready or a timer is due. The test plays the
// peers, so it can store news without ringing the doorbell, as happens in shm.pml when a store is late.
#include "link/shm/shm.hpp"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <deque>
#include <thread>

#include "link/record_ring.hpp"

namespace weft::test {
namespace {

struct PlayedPeer final : Sink {
  explicit PlayedPeer(Link& link) : channel(link.open({})) {
    constexpr std::size_t ring_size = 32 * 1024;
    SharedMemory memory("test", rings::control_size + ring_size, true);
    Offer theirs = channel->offer();
    in = rings::RingReader(
        Mapping(theirs.fds[0].get(), rings::control_size + load<std::uint64_t>(theirs.bytes.data()), true));
    out = rings::RingWriter(std::move(memory.mapping));
    Offer mine{.bytes = Writer().put<std::uint64_t>(ring_size).take()};
    mine.fds.push_back(std::move(memory.fd));
    mine.fds.push_back(std::move(theirs.fds[1]));  // any chunks will do
    channel->accept(std::move(mine));
    int ends[2] = {-1, -1};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    socket = Fd([&] { return ends[1]; });
    channel->start(*this, {Fd([&] { return ends[0]; }), nullptr});
  }

  void send_silently() {
    out.reserve(8);
    out.commit(8, rings::RecordType::frame);
  }

  bool on_frame(ConstSpan /*frame*/) override { return ++delivered != 0; }
  Cursor& bulk_target(StreamId /*stream*/) override { return nowhere; }
  bool on_bulk(StreamId /*stream*/, std::size_t /*size*/) override { return true; }
  void on_closed(std::string_view why) override { ADD_FAILURE() << why; }

  std::unique_ptr<Channel> channel;  // the worker's end
  rings::RingReader in;
  rings::RingWriter out;
  Fd socket;
  Cursor nowhere;
  int delivered = 0;
};

class ShmAlone : public testing::Test {
 protected:
  void add_peers(int count) {
    for (int i = 0; i < count; ++i) peers.emplace_back(*link);
  }
  void spin() {
    for (int i = 0; i < 6000; ++i) link->poll();
  }
  void arm() {
    do {
      link->arm();
    } while (link->poll() != 0);
  }
  // Returns whether anything woke the worker.
  bool sleep_and_arm() {
    sleep_on(reactor.fd(), -1, std::min(reactor.sleep().next_timer(), after(10s)));
    if (reactor.run() == 0) return false;
    arm();
    return true;
  }

  const Settings settings;
  const Log log{Log::Level::off};
  std::uint64_t drops = 0;
  Reactor reactor;
  const std::unique_ptr<Link> link = make_shm_link({settings, log, reactor, drops});
  std::deque<PlayedPeer> peers;
};

TEST_F(ShmAlone, ALateRecordIsFoundAfterEverLongerSleeps) {
  add_peers(16);
  spin();
  const Time start = Clock::now();
  arm();
  for (const Duration earliest : {30ms, 150ms, 630ms}) {
    const int before = peers[11].delivered;
    peers[11].send_silently();
    ASSERT_TRUE(sleep_and_arm());
    EXPECT_EQ(peers[11].delivered, before + 1);
    EXPECT_GE(Clock::now() - start, earliest);
  }
}

TEST_F(ShmAlone, ANewChannelIsRecheckedSoon) {
  add_peers(1);
  arm();
  ASSERT_TRUE(sleep_and_arm());
  add_peers(1);
  arm();
  EXPECT_LE(reactor.sleep().next_timer(), after(30ms));
}

TEST_F(ShmAlone, AWriterThatStartsToWaitForRoomIsRecheckedSoon) {
  add_peers(1);
  arm();
  ASSERT_TRUE(sleep_and_arm());
  Channel& channel = *peers[0].channel;
  while (channel.reserve(max_frame) != nullptr) channel.commit(max_frame, Push::first);
  arm();
  EXPECT_EQ(peers[0].in.control().writer, rings::SleepFlag::asleep);
  EXPECT_LE(reactor.sleep().next_timer(), after(30ms));
}

TEST_F(ShmAlone, OneRarePollFindsAMessageAmongManyQuietPeers) {
  add_peers(64);
  for (std::size_t i = 0; i < peers.size(); i += 7) {
    spin();
    peers[i].send_silently();
    std::this_thread::sleep_for(2ms);
    link->poll();
    EXPECT_EQ(peers[i].delivered, 1);
  }
}

TEST_F(ShmAlone, FourRarePollsFindItBesideABusyPeer) {
  add_peers(64);
  for (std::size_t i = 1; i < peers.size(); i += 7) {
    spin();
    peers[0].send_silently();
    while (link->poll() == 0) {
    }
    peers[i].send_silently();
    for (int polls = 0; polls < 4; ++polls) {
      peers[0].send_silently();
      std::this_thread::sleep_for(2ms);
      link->poll();
    }
    EXPECT_EQ(peers[i].delivered, 1);
  }
}

}  // namespace
}  // namespace weft::test

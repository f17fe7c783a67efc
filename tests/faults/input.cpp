// Bad keys and ranges, junk at a listener, and what encryption hides and refuses. All of it is aimed at the test's own
// workers.
#include <linux/if_ether.h>
#include <poll.h>

#include <atomic>
#include <list>
#include <thread>

#include "support/socket.hpp"
#include "support/system.hpp"
#include "support/tags.hpp"
#include "support/target.hpp"

namespace weft::test {
namespace {

std::vector<LinkCase> ip_links() {
  std::vector<LinkCase> links = main_links();
  std::erase_if(links, [](const LinkCase& each) { return each.link != "tcp" && each.link != "udp"; });
  return links;
}

LINK_SUITE(BadAccess, every_link);
LINK_SUITE(JunkAtTheListener, main_links);
LINK_SUITE(Encryption, ip_links);

constexpr std::size_t region_size = 256 * kib;

// Tries `size` bytes at `offset` in each way there is, with a notification that must never come.
void expect_refused(Side& near, const RemoteKey& key, std::uint64_t offset, std::size_t size, Errc error) {
  SCOPED_TRACE(std::to_string(size) + " bytes at " + std::to_string(offset));
  const Target local(*near.worker, Kind::exposed, size + 8);
  fill(local.bytes(), 1);
  const std::span<std::byte> bytes = local.bytes().first(size);
  const Segment good_then_bad[] = {{0, 0, 8}, {0, offset, size}};
  EXPECT_EQ(near.peer.put(key, offset, bytes, {.notify = tag}).wait().error, error);
  EXPECT_EQ(near.peer.get(key, offset, bytes, {.notify = tag}).wait().error, error);
  EXPECT_EQ(near.peer.put(key, local.region(), good_then_bad, {.notify = tag}).wait().error, error);
  EXPECT_EQ(near.peer.get(key, local.region(), good_then_bad, {.notify = tag}).wait().error, error);
  if (size == 8) {
    auto* const before = reinterpret_cast<std::uint64_t*>(bytes.data());
    EXPECT_EQ(near.peer.atomic(AtomicOp::add, key, offset, 1, before).wait().error, error);
    EXPECT_EQ(near.peer.compare_exchange(key, offset, 0, 1, before).wait().error, error);
  }
  EXPECT_TRUE(has_pattern(local.bytes(), 1));
}

// Uses the key, so that the region is mapped where it can be, and shows that the connection is unharmed.
void touch(const Side& near, const RemoteKey& key) {
  Data byte(1);
  for (int i = 0; i < 3; ++i) near.peer.get(key, 0, byte).get();
}

void with_each_key(Side& near, const std::function<void(const RemoteKey&)>& attempt) {
  for (const Kind kind : kinds) {
    SCOPED_TRACE(name_of(kind));
    const auto key = near.hear<RemoteKey>();
    for (int pass = 0; pass < 2; ++pass, touch(near, key)) attempt(key);
    near.compute();
  }
}

void stay_unharmed(Side& far) {
  for (const Kind kind : kinds) {
    const Target target(*far.worker, kind, region_size);
    far.tell(target.key());
    far.compute();
    EXPECT_TRUE(all_zero(target.bytes())) << name_of(kind);
    EXPECT_FALSE(far.worker->probe(tag));
  }
}

TEST_P(BadAccess, AWrongKeyIsDenied) {
  run(
      [](Side& near) {
        with_each_key(near, [&](const RemoteKey& key) {
          RemoteKey wrong = key;
          wrong.opaque[8] ^= std::byte{1};
          for (const std::size_t size : {std::size_t{8}, region_size}) {
            expect_refused(near, wrong, 0, size, Errc::access_denied);
          }
        });
      },
      stay_unharmed);
}

TEST_P(BadAccess, OneByteTooManyOrAnOffsetThatWrapsIsOutOfRange) {
  run(
      [](Side& near) {
        with_each_key(near, [&](const RemoteKey& key) {
          // The length in a key is only the initiator's word.
          RemoteKey inflated = key;
          std::memset(inflated.opaque, 0xff, sizeof(std::uint64_t));
          constexpr std::pair<std::uint64_t, std::size_t> ranges[] = {
              {0, region_size + 1}, {region_size - 6, 7}, {region_size, 8}, {region_size + 1, 0},
              {~0ULL - 7, 8},       {~0ULL - 7, 16},      {1ULL << 63, 8},  {1ULL << 32, 8}};
          for (const auto& [offset, size] : ranges) {
            expect_refused(near, key, offset, size, Errc::out_of_range);
            expect_refused(near, inflated, offset, size, Errc::out_of_range);
          }
          EXPECT_EQ(near.peer.atomic<std::uint64_t>(AtomicOp::add, key, 4, 1).wait().error, Errc::out_of_range);
          EXPECT_EQ(near.peer.atomic<std::uint16_t>(AtomicOp::add, key, 1, 1).wait().error, Errc::out_of_range);

          const Target local(*near.worker, Kind::exposed, 8);
          for (const Segment& outside : {Segment{1, 0, 8}, Segment{~0ULL, 0, 2}}) {
            EXPECT_EQ(near.peer.put(key, local.region(), {&outside, 1}).wait().error, Errc::out_of_range);
            EXPECT_EQ(near.peer.get(key, local.region(), {&outside, 1}).wait().error, Errc::out_of_range);
          }
        });
      },
      stay_unharmed);
}

TEST_P(BadAccess, AClosedRegionIsDeniedThoughAnotherTookItsPlace) {
  run(
      [](Side& near) {
        for (const Kind kind : kinds) {
          SCOPED_TRACE(name_of(kind));
          const auto closed = near.hear<RemoteKey>();
          touch(near, closed);
          near.sync();
          const auto successor = near.pipe.hear<RemoteKey>();
          expect_refused(near, closed, 0, 8, Errc::access_denied);
          touch(near, successor);
          expect_refused(near, closed, 0, region_size, Errc::access_denied);
          near.sync();
        }
      },
      [](Side& far) {
        for (const Kind kind : kinds) {
          std::optional<Target> target;
          for (int i = 0; i < 2; ++i) {
            far.tell(target.emplace(*far.worker, kind, region_size).key());
            far.sync();
          }
          EXPECT_TRUE(all_zero(target->bytes()));
        }
        EXPECT_GT(far.worker->counters().drops, 0U);
      });
}

TEST_P(BadAccess, EachRightAllowsOnlyItsOwnOperations) {
  static constexpr Access rights[] = {Access::read, Access::write};
  run(
      [](Side& near) {
        for (std::size_t round = 0; round < std::size(kinds) * std::size(rights); ++round) {
          SCOPED_TRACE(round);
          const auto key = near.hear<RemoteKey>();
          const bool reads = rights[round % 2] == Access::read;
          const auto allowed_if = [](bool right) { return right ? no_error : Errc::access_denied; };
          Data data = pattern(region_size, 1);
          int word = 0;
          for (int pass = 0; pass < 3; ++pass) {
            EXPECT_EQ(near.peer.put(key, 0, data).wait().error, allowed_if(!reads));
            EXPECT_EQ(near.peer.get(key, 0, bytes_of(word)).wait().error, allowed_if(reads));
            EXPECT_EQ(near.peer.atomic(AtomicOp::load, key, 0, 0, &word).wait().error, allowed_if(reads));
            EXPECT_EQ(near.peer.atomic(AtomicOp::add, key, 0, 1, &word).wait().error, Errc::access_denied);
            EXPECT_EQ(near.peer.atomic<int>(AtomicOp::add, key, 0, 1).wait().error, Errc::access_denied);
            EXPECT_EQ(word, 0);
          }
          near.compute();
        }
      },
      [](Side& far) {
        for (const Kind kind : kinds) {
          for (const Access access : rights) {
            const Target target(*far.worker, kind, region_size, access);
            far.tell(target.key());
            far.compute();
            EXPECT_TRUE(access == Access::read ? all_zero(target.bytes()) : has_pattern(target.bytes(), 1));
          }
        }
      });
}

void send_junk(std::uint16_t port) {
  const Socket silent(port);
  {
    const Socket reset(port);
    const linger at_once{.l_onoff = 1, .l_linger = 0};
    setsockopt(reset.fd(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  }
  const Data noise = pattern(20'000, 1);
  const Bytes texts[] = {"\x16\x03"sv, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"sv,
                         "\x16\x03\x01\xff\xff\x01\xff\xff\xff"sv,
                         "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"sv, noise};
  std::list<Socket> sockets;
  for (const Bytes& text : texts) sockets.emplace_back(port).write(text);
  for (std::size_t size = 0; size < 200; ++size) Socket(port, SOCK_DGRAM).write({&noise[size], size});
  for (const Socket& each : sockets) each.wait_to_be_dropped();
  silent.wait_to_be_dropped();
}

TEST_P(JunkAtTheListener, IsDroppedAndCountedWhileARealPeerGoesOn) {
  const std::uint16_t port = free_port();
  Process client([&](Pipe& pipe) {
    Worker worker = far_worker();
    const Peer server = worker.connect(pipe.read());
    for (std::uint64_t round = 0; !pipe.readable(); ++round, drive_for(worker, 1ms)) {
      const Data payload = pattern(round * 997 % 100'000, round);
      server.send(tag, payload, {.until = Until::matched, .data = round}).get();
    }
    server.send(tag, {}).get();
  });
  Worker worker = near_worker(
      {.settings = {{"listen", "127.0.0.1:" + std::to_string(port)}, {"log", "off"}}, .timeout = short_timeout()});
  client.pipe.write(worker.address().str());
  worker.arrival(tag).get();
  const std::uint64_t drops = worker.counters().drops;
  const std::jthread junk([&] {
    send_junk(port);
    client.pipe.write("");
  });
  Data buffer(100'000);
  for (Outcome got; (got = worker.receive(tag, buffer).get()).data;) {
    ASSERT_TRUE(has_pattern(std::span(buffer).first(got.size), *got.data));
  }
  EXPECT_GE(worker.counters().drops, drops + 7);
}

TEST(SilentConnections, AreCappedAndDoNotKeepARealPeerOut) {
  const std::uint16_t port = free_port();
  Worker server(
      {.listen = "127.0.0.1:" + std::to_string(port), .settings = {{"handshake_limit", "8"}, {"log", "off"}}});
  const std::size_t descriptors = open_descriptors();
  std::list<Socket> silent;
  for (int i = 0; i < 100; ++i) silent.emplace_back(port);
  drive_until(server, [&] { return server.counters().drops >= 92; });
  server.progress();
  EXPECT_LE(open_descriptors(), descriptors + silent.size() + 8);
  Worker client({.links = "tcp"});
  client.connect(server.address()).send(tag, {}, {.until = Until::delivered}).get();
}

TEST_P(Encryption, ACaptureHoldsNoPayloadInClear) {
  SKIP_WITHOUT_HOSTS();
  static constexpr std::string_view words = "plain words";
  for (const bool encrypt : {false, true}) {
    const Socket capture(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, htons(ETH_P_IP)));
    std::size_t captured = 0;
    std::size_t in_clear = 0;
    const auto look = [&] {
      for (std::string packet; !(packet = capture.read(MSG_DONTWAIT)).empty(); captured += packet.size()) {
        in_clear += packet.find(words) != std::string::npos ? 1 : 0;
      }
    };
    run(
        [&](Side& near) {
          const auto key = near.hear<RemoteKey>();
          std::string text;
          for (const std::size_t size : {words.size(), std::size_t{20'000}, eager_limit + 1}) {
            while (text.size() < size) text += words;
            near.peer.send(tag, text, {.until = Until::matched}).get();
            look();
            near.peer.put(key, 0, text).get();
            look();
            near.peer.get(key, 0, text).get();
            look();
          }
          near.sync();
        },
        [](Side& far) {
          const Target target(*far.worker, Kind::exposed, large);
          far.tell(target.key());
          Data buffer(large);
          for (int i = 0; i < 3; ++i) far.worker->receive(tag, buffer).get();
          far.sync();
        },
        {.settings = {{"encrypt", encrypt ? "yes" : "no"}}});
    EXPECT_GT(captured, 200'000U);
    EXPECT_EQ(in_clear == 0, encrypt);
  }
}

// Passes one connection on to `port`. Once `spoil` is set, it changes a bit of what the dialler sends, or repeats it.
void relay(const Socket& listener, std::uint16_t port, const std::atomic<bool>& spoil, bool repeat) {
  const Socket dialler(accept(listener.fd(), nullptr, nullptr));
  const Socket server(port);
  for (pollfd events[] = {{dialler.fd(), POLLIN}, {server.fd(), POLLIN}}; poll(events, 2, -1) > 0;) {
    const bool forward = events[0].revents != 0;
    std::string bytes = (forward ? dialler : server).read();
    if (bytes.empty()) return;
    if (forward && spoil && repeat) bytes += bytes;
    if (forward && spoil && !repeat) bytes.back() ^= 1;
    (forward ? server : dialler).write(bytes);
  }
}

TEST(EncryptedStream, AnAlteredOrReplayedRecordFailsThePeerAndIsNeverDelivered) {
  for (const bool repeat : {false, true}) {
    const std::uint16_t port = free_port();
    Worker server({.listen = "127.0.0.1:" + std::to_string(port), .links = "tcp", .encrypt = true});
    const std::uint16_t relay_port = free_port();
    const Socket listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address = Socket::loopback(relay_port);
    checked(bind(listener.fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
    checked(listen(listener.fd(), 1), "listen");
    std::atomic<bool> spoil = false;
    const std::jthread middle([&] { relay(listener, port, spoil, repeat); });

    Worker client({.links = "tcp", .encrypt = true});
    const Peer peer = client.connect("127.0.0.1:" + std::to_string(relay_port));
    peer.send(tag, {}, {.until = Until::delivered}).get();
    const Peer back = server.receive(tag, {}).get().peer;
    spoil = true;
    peer.send(tag, "text"sv).get();
    EXPECT_EQ(server.receive(Tag{2}, {}, {.from = back}).wait().error, Errc::peer_failed);
    EXPECT_LE(back.counters().messages_received, repeat ? 2U : 1U);
  }
}

}  // namespace
}  // namespace weft::test

// The reliability layer, in virtual time.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "datagram/simulation.hpp"
#include "support/data.hpp"
#include "support/pace.hpp"

namespace weft::test {
namespace {

using datagram::Header;

constexpr std::size_t endless = ~std::size_t{0};
constexpr Duration peer_timeout = 10s;

// Two nodes and a channel between them.
struct Duo : Simulation {
  Duo(std::uint64_t seed, const Conditions& initial, const Script& forth, const Script& back, bool encrypt = false)
      : Simulation(seed, initial), ends(join(a, forth, b, back, encrypt)) {}

  bool delivered() const { return near.heard_all() && far.heard_all(); }
  bool finish() {
    return run(1h, [&] { return delivered(); });
  }
  std::string wrong() const { return near.wrong + far.wrong; }

  Options options{.settings = {{"peer_timeout", duration_text(peer_timeout)}}};
  Node& a = add_node(options);
  Node& b = add_node(options);
  std::pair<Talker&, Talker&> ends;
  Talker& near = ends.first;
  Talker& far = ends.second;
};

Duo random_duo(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto pick = [&]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const Conditions conditions{.loss = pick({0.0, 0.01, 0.1, 0.3}),
                              .duplication = pick({0.0, 0.02, 0.3}),
                              .delay = pick({5us, 200us, 20'000us}),
                              .jitter = pick({0us, 10us, 3000us}),
                              .mtu = pick({120UL, 1232UL, 4096UL, 65'507UL}),
                              .capacity = pick({0UL, 1UL << 17, 1UL << 22})};
  const auto script = [&] {
    const std::size_t max_size = pick({2UL, 8UL, 30UL}) * std::min<std::size_t>(conditions.mtu, 8192);
    return Script{random(), 1 + random() % 40, max_size, pick({0UL, 1UL, 7UL})};
  };
  const Script forth = script();
  const Script back = script();
  return {seed, conditions, forth, back, seed % 8 == 0};
}

TEST(Reliability, DeliversOnceAndInOrderInAnyWeather) {
  for (std::uint64_t seed = 0; seed < scaled(3000); ++seed) {
    Duo duo = random_duo(seed);
    ASSERT_TRUE(duo.finish()) << "seed " << seed << ": " << duo.near.closed.value_or("") << duo.far.closed.value_or("");
    // Afterwards nothing more is delivered, and the channel falls silent.
    duo.run(peer_timeout);
    const std::size_t sent = duo.packets_sent;
    duo.run(peer_timeout);
    ASSERT_EQ(duo.packets_sent, sent) << "seed " << seed;
    ASSERT_EQ(duo.wrong(), "") << "seed " << seed;
    ASSERT_FALSE(duo.near.closed || duo.far.closed) << "seed " << seed;
  }
}

TEST(Reliability, OutlastsAShortPartition) {
  for (std::uint64_t seed = 0; seed < scaled(1000); ++seed) {
    Duo duo = random_duo(seed);
    duo.run(duo.conditions.delay * duo.up_to(8));
    duo.a.mute = duo.chance(0.7);
    duo.b.mute = !duo.a.mute || duo.chance(0.5);
    duo.run(peer_timeout / (4 + duo.up_to(1000)));
    duo.a.mute = duo.b.mute = false;
    ASSERT_TRUE(duo.finish()) << "seed " << seed;
    ASSERT_EQ(duo.wrong(), "") << "seed " << seed;
  }
}

TEST(Reliability, FailsThePeerAfterALongPartition) {
  for (std::uint64_t seed = 0; seed < scaled(200); ++seed) {
    Duo duo(seed, {.jitter = 30us}, {seed, endless}, {seed, endless});
    duo.run(Duration(duo.up_to(100'000)));
    (seed % 2 == 0 ? duo.a : duo.b).mute = true;
    duo.run(peer_timeout * 9 / 10);
    ASSERT_FALSE(duo.near.closed || duo.far.closed) << "seed " << seed;
    duo.run(peer_timeout * 2 / 10);
    ASSERT_TRUE(duo.near.closed && duo.far.closed) << "seed " << seed;
    ASSERT_EQ(duo.wrong(), "") << "seed " << seed;
  }
}

TEST(Reliability, ARestartedPeerIsANewPeer) {
  for (std::uint64_t seed = 0; seed < scaled(1000); ++seed) {
    Duo duo = random_duo(seed);
    duo.run(duo.conditions.delay * duo.up_to(8));
    duo.b.restart();
    const auto fresh = duo.join(duo.a, {~seed, 10, 4000}, duo.b, {~seed, 10, 4000});
    const auto settled = [&] {
      return fresh.first.heard_all() && fresh.second.heard_all() && (duo.near.closed || duo.far.heard_all());
    };
    // The old receiver may have acknowledged all, and died before it delivered all. Then nothing is left to fail.
    if (!duo.run(2 * peer_timeout, settled) && !duo.near.closed && duo.near.channel->reserve(1) != nullptr) {
      duo.near.channel->commit(1, Push::first);
      duo.a.busy = true;
    }
    ASSERT_TRUE(duo.run(1h, settled)) << "seed " << seed;
    ASSERT_EQ(duo.wrong() + fresh.first.wrong + fresh.second.wrong, "") << "seed " << seed;
  }
}

TEST(Reliability, StalePacketsAreAnsweredAtOnceAndCounted) {
  Duo duo(1, {}, {1, endless}, {});
  duo.run(200us);
  duo.b.restart();
  EXPECT_TRUE(duo.run(1ms, [&] { return duo.near.closed.has_value(); }));
  EXPECT_GT(duo.b.owner.drops, 0U);
}

TEST(Reliability, ADestroyedChannelTellsItsPeerAfterItsLastFrames) {
  for (const bool encrypt : {false, true}) {
    Duo duo(1, {}, {.seed = 1, .count = 50, .max_size = 40, .pause_every = 1}, {}, encrypt);
    duo.near.talk();
    duo.near.channel.reset();
    duo.run(1ms);
    EXPECT_TRUE(duo.far.heard_all() && duo.far.closed);
    EXPECT_EQ(duo.wrong(), "");
  }
}

TEST(Reliability, ALostFarewellIsRepeatedWhenThePeerSpeaks) {
  for (const bool encrypt : {false, true}) {
    Duo duo(1, {}, {}, {1, endless}, encrypt);
    duo.a.mute = true;
    duo.near.channel.reset();
    duo.a.mute = false;
    EXPECT_TRUE(duo.run(1ms, [&] { return duo.far.closed.has_value(); }));
  }
}

bool is_reset(const Buffer& packet) { return load<Header>(packet.data()).kind == datagram::Kind::reset; }

void send_a_byte(Duo& duo) {
  *duo.near.channel->reserve(1) = {};
  duo.near.channel->commit(1, Push::first);
  duo.a.busy = true;
}

void send_an_excused_byte(Duo& duo) {
  send_a_byte(duo);
  duo.near.channel->excuse_last();
}

TEST(Reliability, APeerThatLacksOnlyExcusedBytesIsKeptAndSeldomTried) {
  for (const bool sends_more : {false, true}) {
    Duo duo(1, {}, {}, {});
    duo.a.mute = true;
    send_an_excused_byte(duo);
    duo.run(3 * peer_timeout / 2);
    duo.a.mute = false;
    std::size_t packets = 0;
    duo.tap = [&](std::size_t, const Buffer&) { return ++packets == 0; };
    duo.run(10 * peer_timeout);
    EXPECT_EQ(packets, 10U);
    if (sends_more) send_an_excused_byte(duo);
    duo.run(1ms);
    duo.tap = {};
    const std::size_t sent = sends_more ? 2 : 1;
    EXPECT_TRUE(duo.run(sends_more ? peer_timeout / 16 : peer_timeout, [&] { return duo.far.heard == sent; }));
    EXPECT_FALSE(duo.near.closed);
  }
}

TEST(Reliability, AByteAmongExcusedOnesGetsOneWholeTimeout) {
  for (const Duration earlier : {Duration(), 9 * peer_timeout / 10, 7 * peer_timeout / 2}) {
    Duo duo(1, {}, {}, {});
    duo.a.mute = true;
    send_an_excused_byte(duo);
    duo.run(earlier);
    send_a_byte(duo);
    send_an_excused_byte(duo);
    duo.run(9 * peer_timeout / 10);
    EXPECT_FALSE(duo.near.closed);
    duo.run(2 * peer_timeout / 10);
    EXPECT_TRUE(duo.near.closed);
  }
}

TEST(Reliability, ALostResetIsRepeatedToASilentPeerUntilItAnswers) {
  for (const bool encrypt : {false, true}) {
    Duo duo(1, {}, {1, 5}, {2, 5}, encrypt);
    ASSERT_TRUE(duo.finish());
    duo.run(1s);
    std::size_t resets = 0;
    duo.tap = [&](std::size_t from, const Buffer& packet) { return from != 0 || !is_reset(packet) || ++resets > 5; };
    duo.near.channel.reset();
    ASSERT_TRUE(duo.run(peer_timeout / 10, [&] { return duo.far.closed.has_value(); }));
    duo.far.channel.reset();
    duo.run(peer_timeout);
    EXPECT_EQ(resets, 6U);
    EXPECT_EQ(duo.a.owner.drops + duo.b.owner.drops, 0U);
  }
}

TEST(Reliability, ALinkThatIsDestroyedSendsAnUnansweredResetSeveralTimes) {
  Duo duo(1, {}, {1, 5}, {2, 5});
  ASSERT_TRUE(duo.finish());
  duo.run(1s);
  std::size_t resets = 0;
  duo.tap = [&](std::size_t, const Buffer& packet) { return !is_reset(packet) || ++resets > 4; };
  duo.near.channel.reset();
  duo.a.link.reset();
  duo.a.stopped = true;
  EXPECT_TRUE(duo.run(1ms, [&] { return duo.far.closed.has_value(); }));
  EXPECT_EQ(duo.b.owner.drops, 0U);
}

TEST(Reliability, AStopOfEitherEndIsNotTakenForTheRoundTrip) {
  for (const bool own : {true, false}) {
    for (const std::size_t in_flight : {1, 12}) {
      Duo duo(1, {}, {}, {});
      for (std::size_t i = 0; i < in_flight; ++i) {
        send_a_byte(duo);
        duo.a.link->poll();
      }
      (own ? duo.a : duo.b).stopped = true;
      duo.run(own ? 3 * peer_timeout : peer_timeout / 2);
      duo.a.stopped = duo.b.stopped = false;
      duo.run(1s);
      duo.a.mute = true;
      send_a_byte(duo);
      duo.run(10ms);
      duo.a.mute = false;
      EXPECT_TRUE(duo.run(500ms, [&] { return duo.far.heard == in_flight + 1; })) << own << " " << in_flight;
      EXPECT_FALSE(duo.near.closed);
    }
  }
}

TEST(Reliability, APathThatSlowsKeepsItsPacketSizeAndShowsHeadway) {
  Duo duo(1, {.mtu = 9000}, {}, {1, endless});
  duo.run(1ms);
  duo.conditions.bytes_per_second = 100e3;
  duo.conditions.queue_bytes = 100 * kib;
  std::size_t longest = 0;
  duo.tap = [&](std::size_t, const Buffer& packet) {
    longest = std::max(longest, packet.size());
    return true;
  };
  for (int round = 0; round < 10; ++round) {
    const Headway before = duo.far.channel->headway();
    longest = 0;
    duo.run(peer_timeout / 2);
    const Headway now = duo.far.channel->headway();
    EXPECT_GT(now.acknowledged, before.acknowledged);
    EXPECT_LE(now.acknowledged, duo.near.channel->headway().received);
    EXPECT_GT(now.written, duo.near.channel->headway().received);
    EXPECT_EQ(longest, 9000U);
  }
  EXPECT_GT(duo.far.channel->headway().retransmissions, 0U);
  EXPECT_FALSE(duo.near.closed || duo.far.closed);
}

TEST(Reliability, PacketsShrinkUntilTheyPassABlackHole) {
  for (const std::size_t passes : {8000, 1400, 1300, 600}) {
    Duo duo(passes, {.loss = 0.02, .mtu = 9000}, {1, 300}, {2, 300}, passes == 1300);
    duo.run(300us);
    duo.tap = [&](std::size_t, const Buffer& packet) { return packet.size() <= passes; };
    EXPECT_TRUE(duo.run(peer_timeout / 10, [&] { return duo.delivered(); })) << passes;
    EXPECT_EQ(duo.wrong(), "");
  }
}

TEST(Reliability, APolicerIsNotTakenForABlackHole) {
  constexpr double burst = 20'000;
  for (const double bytes_per_second : {125e3, 1.25e6}) {
    Duo duo(1, {.mtu = 9000}, {1, endless}, {});
    double tokens = burst;
    Time filled = duo.now;
    std::size_t longest = 0;
    duo.tap = [&](std::size_t from, const Buffer& packet) {
      if (from != 0) return true;
      const std::chrono::duration<double> passed = duo.now - std::exchange(filled, duo.now);
      tokens = std::min(burst, tokens + (passed.count() * bytes_per_second));
      if (tokens < static_cast<double>(packet.size())) return false;
      tokens -= static_cast<double>(packet.size());
      longest = std::max(longest, packet.size());
      return true;
    };
    duo.run(2s);
    longest = 0;
    duo.run(2s);
    EXPECT_EQ(longest, 9000U) << bytes_per_second;
    EXPECT_FALSE(duo.near.closed);
  }
}

TEST(Reliability, OnlyAPathThatCarriesSmallPacketsIsBlamedOnItsMtu) {
  for (const std::size_t passes : {0, 300}) {
    Duo duo(1, {}, {1, 300}, {});
    duo.tap = [&](std::size_t, const Buffer& packet) { return packet.size() <= passes; };
    ASSERT_TRUE(duo.run(2 * peer_timeout, [&] { return duo.near.closed.has_value(); }));
    EXPECT_EQ(duo.near.closed->find("MTU") != std::string::npos, passes != 0) << *duo.near.closed;
    EXPECT_EQ(duo.near.channel->explain_silence().empty(), passes == 0);
  }
}

TEST(Reliability, FramesWaitForTheStartAndALostWindowUpdateIsAskedFor) {
  Simulation net(1, {.capacity = 0});
  Simulation::Node& a = net.add_node();
  Simulation::Node& b = net.add_node();
  Talker& near = a.talkers.emplace_back(Script{1, 200}, Script{});
  Talker& far = b.talkers.emplace_back(Script{}, Script{1, 200});
  introduce(*a.link, near, *b.link, far);
  near.channel->start(near, {});
  net.run(2min);  // longer than peer_timeout: a peer that answers is alive
  EXPECT_FALSE(near.said_all() || near.closed);
  far.channel->start(far, {});
  b.busy = b.mute = true;
  net.run(1ms);
  b.mute = false;
  EXPECT_TRUE(net.run(2s, [&] { return far.heard_all(); }));
  EXPECT_EQ(far.wrong, "");
}

TEST(Reliability, FollowsAShrinkingMtu) {
  Duo duo(1, {.loss = 0.1, .mtu = 9000}, {1, 300}, {2, 300});
  duo.run(300us);
  duo.conditions.mtu = 576;
  EXPECT_TRUE(duo.finish());
  EXPECT_EQ(duo.wrong(), "");
}

TEST(Reliability, OffsetsPassFourGibibytes) {
  if (scaled(2) == 1) GTEST_SKIP() << "too slow here";
  Duo duo(1, {.loss = 0.002, .mtu = 65'507, .capacity = 256 * kib}, {1, endless, 200 * kib}, {});
  EXPECT_TRUE(duo.run(1h, [&] { return duo.far.bytes_heard > 4200 * mib; }));
  EXPECT_EQ(duo.wrong(), "");
}

TEST(Reliability, OneLossIsRepairedWithoutATimeoutAndByOnePacket) {
  Duo duo(1, {.delay = 10us}, {1, 40}, {});
  std::multiset<std::uint32_t> offsets;
  duo.tap = [&](std::size_t, const Buffer& packet) {
    const auto header = load<Header>(packet.data());
    if (header.kind == datagram::Kind::data) offsets.insert(header.offset);
    return header.kind != datagram::Kind::data || header.number != 5;
  };
  EXPECT_TRUE(duo.run(200us, [&] { return duo.delivered(); }));
  duo.run(1s);
  EXPECT_EQ(offsets.size(), std::set(offsets.begin(), offsets.end()).size() + 1);
}

TEST(Reliability, AnswersCarryTheAcknowledgements) {
  Duo duo(1, {.delay = 5us}, {}, {});
  for (int i = 0; i < 100; ++i) {
    Channel& channel = *(i % 2 == 0 ? duo.near : duo.far).channel;
    *channel.reserve(1) = {};
    channel.commit(1, Push::first);
    duo.run(10us);
  }
  EXPECT_EQ(duo.near.heard + duo.far.heard, 100U);
  EXPECT_EQ(duo.packets_sent, 100U);
}

TEST(Reliability, SixtyFourSendersShareABottleneck) {
  allow(240s);  // half a minute of computing under a sanitizer
  struct Path {
    double rate;
    Duration delay;
    std::size_t queue;
  };
  // A long path with a deep queue and with a shallow one, and a switch in a rack.
  for (const auto [rate, delay, queue] :
       {Path{125e6, 2ms, 500 * kib}, {125e6, 2ms, 64 * kib}, {3e9, 10us, 400 * kib}}) {
    const Duration packet_time(static_cast<int>(1500e9 / rate));
    const Duration period = 80'000 * packet_time;
    Simulation net(1, {.delay = delay, .jitter = packet_time, .bytes_per_second = rate, .queue_bytes = queue});
    Simulation::Node& sink = net.add_node();
    for (std::uint64_t i = 0; i < 64; ++i) {
      net.join(net.add_node(), {i, endless}, sink, {});
      net.run(period / 1000);
    }
    net.run(period / 5);
    for (Talker& talker : sink.talkers) talker.bytes_heard = 0;
    net.run(period);
    double sum = 0;
    double squares = 0;
    double least = rate;
    for (const Talker& talker : sink.talkers) {
      const double bytes = static_cast<double>(talker.bytes_heard) / std::chrono::duration<double>(period).count();
      sum += bytes;
      squares += bytes * bytes;
      least = std::min(least, bytes);
      EXPECT_EQ(talker.wrong, "");
    }
    const double fairness = sum * sum / (64 * squares);  // Jain's index
    std::printf("queue %zu: %.1f%% of the rate, fairness %.3f, the slowest has %.0f%% of a share\n", queue,
                100 * sum / rate, fairness, 6400 * least / sum);
    EXPECT_GT(sum, 0.8 * rate);
    EXPECT_GT(fairness, 0.9);
    EXPECT_GT(least, sum / 64 / 3);
  }
}

TEST(Sealing, HidesTheStreamAndNeverRepeatsANonce) {
  for (const bool encrypt : {false, true}) {
    Duo duo(1, {.loss = 0.2}, {}, {}, encrypt);
    const Data secret = pattern(32, 7);
    std::size_t shown = 0;
    std::set<std::pair<std::size_t, std::uint64_t>> nonces;
    duo.tap = [&](std::size_t from, const Buffer& packet) {
      shown += std::ranges::search(packet, secret).empty() ? 0 : 1;
      EXPECT_TRUE(nonces.emplace(from, load<Header>(packet.data()).number).second);
      return true;
    };
    for (int i = 0; i < 50; ++i) {
      std::ranges::copy(secret, duo.near.channel->reserve(secret.size()));
      duo.near.channel->commit(secret.size(), Push::first);
      duo.run(1s);
    }
    EXPECT_EQ(duo.far.heard, 50U);
    EXPECT_EQ(shown == 0, encrypt);
  }
}

TEST(Sealing, AlteredReplayedAndReflectedPacketsAreDroppedAndCounted) {
  Duo duo(1, {}, {1, 200}, {2, 200}, true);
  std::uint64_t forged = 0;
  duo.tap = [&](std::size_t from, const Buffer& packet) {
    Buffer altered = packet;  // the id is left alone, or there would be resets to count as well
    altered[8 + duo.up_to(packet.size() - 9)] ^= static_cast<std::byte>(1 << duo.up_to(7));
    duo.inject(from, 1 - from, altered);
    duo.inject(from, 1 - from, packet, Duration(20'001 + duo.up_to(1'000'000)));
    Buffer reflected = packet;
    reflected[0] ^= std::byte{1};
    duo.inject(1 - from, from, reflected);
    const Header reset{
        .connection = load<Header>(packet.data()).connection, .number = ~0UL, .kind = datagram::Kind::reset};
    duo.inject(from, 1 - from, Writer().put(reset).take());
    forged += 4;
    return true;
  };
  EXPECT_TRUE(duo.finish());
  duo.run(1s);
  EXPECT_EQ(duo.wrong(), "");
  EXPECT_FALSE(duo.near.closed || duo.far.closed);
  EXPECT_EQ(duo.a.owner.drops + duo.b.owner.drops, forged);
}

TEST(Sealing, TheKeyChangesWithTheRunOfNumbersAndTheConnection) {
  datagram::PacketCipher out({});
  datagram::PacketCipher in({});
  std::set<Buffer> bodies;
  for (const std::uint64_t connection : {2, 4}) {
    for (const std::uint64_t number :
         {datagram::PacketCipher::packets_per_key, 1UL, datagram::PacketCipher::packets_per_key + 1}) {
      Buffer packet = Writer().put(Header{.connection = connection, .number = number}).raw(Buffer(48)).take();
      ASSERT_TRUE(out.seal(packet));
      EXPECT_TRUE(bodies.emplace(packet.begin() + 32, packet.begin() + 64).second);
      EXPECT_TRUE(in.open(packet));
      EXPECT_TRUE(all_zero(std::span(packet).subspan(32, 32)));
    }
  }
}

// Without sealing, whoever sees the packets can spoil their channel. Nothing worse may happen.
TEST(Reliability, MangledPacketsHarmOnlyTheirOwnChannel) {
  std::uint64_t drops = 0;
  for (std::uint64_t seed = 0; seed < scaled(1000); ++seed) {
    Duo duo = random_duo(seed);
    const auto bystander = duo.join(duo.add_node(), {seed, 10, 1000}, duo.b, {seed, 10, 1000});
    duo.tap = [&](std::size_t from, Buffer& packet) {
      if (from != 0 || !duo.chance(0.1)) return true;
      packet[duo.up_to(std::min<std::size_t>(packet.size(), 48) - 1)] = static_cast<std::byte>(duo.random());
      if (duo.chance(0.2)) packet.resize(duo.up_to(packet.size()));
      return true;
    };
    ASSERT_TRUE(duo.run(1h, [&] { return bystander.first.heard_all() && bystander.second.heard_all(); })) << seed;
    duo.run(100 * duo.conditions.delay);
    ASSERT_EQ(bystander.first.wrong + bystander.second.wrong, "") << "seed " << seed;
    drops += duo.b.owner.drops;
  }
  EXPECT_GT(drops, 0U);
}

}  // namespace
}  // namespace weft::test

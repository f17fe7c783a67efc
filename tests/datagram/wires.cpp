// udp and ugni at the seam, with real sockets and the stand-in for libugni.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <random>

#include "datagram/talker.hpp"
#include "datagram/ugni_stand_in.hpp"
#include "link/datagram/datagram.hpp"
#include "link/datagram/ugni/api.hpp"
#include "support/data.hpp"
#include "support/links.hpp"
#include "support/network.hpp"
#include "support/pace.hpp"

namespace weft::test {
namespace {

using Maker = std::unique_ptr<Link> (*)(const LinkContext&);

// Two links with a channel between them. They sleep whenever they may, so that a lost wake-up shows as a hang.
struct Linked {
  Linked(Maker make, const Script& script, const SettingMap& settings = {}, const std::string& host = "127.0.0.1")
      : owner(reactor, {.settings = settings}),
        a(make(owner.context)),
        b(make(owner.context)),
        near(script, script),
        far(script, script) {
    introduce(*a, near, *b, far, {.address = resolve(host, 9, true).front()});
  }

  void start() {
    near.channel->start(near, {});
    far.channel->start(far, {});
    started = true;
  }

  std::size_t step() {
    std::size_t work = reactor.run();
    for (Link* link : {a.get(), b.get()}) work += link != nullptr ? link->poll() : 0;
    for (Talker* talker : {&near, &far}) {
      if (started && talker->channel) talker->talk();
    }
    return work;
  }

  void until(const std::function<bool()>& done) {
    while (!done()) {
      if (step() != 0) continue;
      for (Link* link : {a.get(), b.get()}) {
        if (link != nullptr) link->arm();
      }
      if (step() == 0 && !done()) sleep_on(reactor.fd(), -1, reactor.sleep().next_timer());
      for (Link* link : {a.get(), b.get()}) {
        if (link != nullptr) link->disarm();
      }
    }
  }

  void converse() {
    until([&] { return near.channel->probe(); });
    start();
    until([&] { return (near.heard_all() && far.heard_all()) || near.closed || far.closed; });
    EXPECT_EQ(near.wrong + far.wrong + near.closed.value_or("") + far.closed.value_or(""), "");
  }

  Reactor reactor;
  Owner owner;
  std::unique_ptr<Link> a, b;
  Talker near, far;
  bool started = false;
};

HandshakeInfo on_loopback() {
  const SocketAddress address = resolve("127.0.0.1", 9, true).front();
  return {.local = address, .remote = address};
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

#define EXPECT_REFUSAL(statement, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, error_of([&] { statement; }))

TEST(Udp, CarriesAStreamWithAndWithoutOffload) {
  for (const char* host : {"127.0.0.1", "::1"}) {
    if (host[0] == ':' && !has_ipv6()) continue;
    for (const SettingMap& settings :
         {SettingMap{}, {{"udp_mtu", "1400"}}, {{"udp_mtu", "1400"}, {"udp_offload", "no"}}}) {
      Linked(make_udp_link, {1, 200, 100 * kib, 5}, settings, host).converse();
    }
  }
}

TEST(Udp, FollowsTheRoutesMtuAsItShrinks) {
  SKIP_WITHOUT_HOSTS();
  for (const char* address : {"127.0.0.1", "::1"}) {
    for (const char* first : {"65536", "9000"}) {
      if (address[0] == ':' && !has_ipv6()) continue;
      const Host host;
      const Inside inside(host);
      host.ip(std::string("link set lo mtu ") + first);
      Linked linked(make_udp_link, {1, 200, 100 * kib}, {}, address);
      host.ip("link set lo mtu 1300");
      linked.start();
      linked.until([&] { return linked.near.heard_all() && linked.far.heard_all(); });
      EXPECT_EQ(linked.near.wrong + linked.far.wrong, "");
    }
  }
}

TEST(Udp, AClosedPortEndsTheChannel) {
  Linked linked(make_udp_link, {}, {{"peer_timeout", "inf"}});
  Talker near({1, 1}, {});
  const HandshakeInfo handshake = on_loopback();
  near.channel = linked.a->open(handshake);
  near.channel->accept(make_udp_link(linked.owner.context)->open(handshake)->offer());  // and it is gone
  near.channel->start(near, {});
  near.talk();
  linked.until([&] { return near.closed.has_value(); });
  EXPECT_EQ(near.closed, "nothing listens at its address any more");
}

std::uint16_t offered_port(Link& link) {
  const Buffer offer = link.open(on_loopback())->offer().bytes;
  return load<std::uint16_t>(&offer[12]);
}

TEST(Udp, BindsInsideTheRangeOfPorts) {
  SKIP_WITHOUT_HOSTS();
  Reactor reactor;
  const Owner owner(reactor, {.settings = {{"ports", "7410-7411"}}});
  const std::unique_ptr<Link> links[] = {make_udp_link(owner.context), make_udp_link(owner.context),
                                         make_udp_link(owner.context)};
  EXPECT_EQ(offered_port(*links[0]), 7410);
  EXPECT_EQ(offered_port(*links[1]), 7411);
  EXPECT_REFUSAL(offered_port(*links[2]), "WEFT_PORTS");
}

TEST(Udp, RandomDatagramsAreDroppedAndCounted) {
  const std::uint16_t port = free_port();
  Linked linked(make_udp_link, {1, 2000}, {{"listen", "127.0.0.1:" + std::to_string(port)}});
  linked.start();
  const SocketAddress target = resolve("127.0.0.1", port, true).front();
  const Fd stranger = open_socket(AF_INET, SOCK_DGRAM);
  std::mt19937_64 random(1);
  for (std::uint64_t sent = 1; sent <= 1000; ++sent) {
    const Data junk = pattern(sent % 100 == 0 ? 65'507 : random() % 100, sent);
    // The socket's buffer may overflow, and then the kernel drops it uncounted.
    while (linked.owner.drops < sent) {
      ASSERT_GE(sendto(stranger.get(), junk.data(), junk.size(), 0, target.raw(), target.raw_size()), 0);
      linked.step();
    }
  }
  linked.until([&] { return linked.near.heard_all() && linked.far.heard_all(); });
  EXPECT_EQ(linked.near.wrong + linked.far.wrong, "");
}

TEST(Udp, RefusesEveryTruncatedOffer) {
  Linked linked(make_udp_link, {});
  const HandshakeInfo handshake = on_loopback();
  for (Buffer offer = linked.b->open(handshake)->offer().bytes; !offer.empty();) {
    offer.pop_back();
    EXPECT_REFUSAL(linked.a->open(handshake)->accept({offer}), "cut short");
  }
}

class Ugni : public testing::Test {
 protected:
  Ugni() { use_ugni_stand_in(); }

  template <class Code>
  static std::uint64_t inject(const char* call, Code result, std::uint32_t period) {
    static auto* const function =
        reinterpret_cast<UgniInject*>(dlsym(dlopen(std::getenv("WEFT_UGNI_LIBRARY"), RTLD_NOW), ugni_inject_symbol));
    return function(call, static_cast<std::uint32_t>(result), period);
  }

  Reactor reactor;
};

TEST_F(Ugni, CarriesAStreamBothWaysAndSaysWhereItHasRun) {
  Linked linked(make_ugni_link, {1, 100});
  linked.converse();
  EXPECT_EQ(linked.owner.drops, 0U);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "never run on the hardware", linked.a->describe());
}

TEST_F(Ugni, OutlastsEachErrorOfAnExchange) {
  const auto suffer = [](const char* call, auto result) {
    SCOPED_TRACE(testing::Message() << call << " " << static_cast<int>(result));
    Linked linked(make_ugni_link, {1, 10, 2000});
    inject(call, result, 7);
    linked.converse();
    linked.near.channel.reset();
    linked.a.reset();
    EXPECT_GT(inject(call, result, 0), 0U);
  };
  using enum ugni::Result;
  for (const auto result : {error_resource, error_nomem, invalid_param, size_error}) suffer("EpPostDataWId", result);
  for (const auto result : {not_done, error_resource}) suffer("EpPostDataTestById", result);
  suffer("PostDataProbeById", error_resource);
  for (const auto state : {ugni::PostState::error, ugni::PostState::timeout, ugni::PostState::terminated}) {
    suffer("state", state);
  }
}

TEST_F(Ugni, ClosesThoughCancellingFails) {
  for (const char* call : {"EpPostDataCancelById", "EpPostDataWaitById"}) {
    Owner owner(reactor, {});
    auto link = make_ugni_link(owner.context);
    inject(call, ugni::Result::no_match, 32);
    link.reset();
    EXPECT_EQ(inject(call, 0, 0), 2U);
  }
}

TEST_F(Ugni, APeerThatNeverAnswersIsFailedAndItsPostCollected) {
  Linked linked(make_ugni_link, {1, 10}, {{"peer_timeout", "1200ms"}});
  linked.near.channel->start(linked.near, {});
  linked.near.talk();
  const std::unique_ptr<Link> unpolled = std::move(linked.b);
  linked.until([&] { return linked.near.closed.has_value(); });
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "WEFT_PEER_TIMEOUT", *linked.near.closed);
  linked.far.channel.reset();
}

TEST_F(Ugni, NamesTheCallThatFailedToSetUp) {
  for (const char* call : {"CdmCreate", "CdmAttach", "EpCreate", "EpPostDataWId", "EpBind"}) {
    inject(call, ugni::Result::permission_error, 1);
    EXPECT_REFUSAL(Linked(make_ugni_link, {}), std::string("GNI_") + call + " returned GNI_RC_PERMISSION_ERROR");
    inject(call, 0, 0);
  }
}

TEST_F(Ugni, TakesAnotherInstanceIdIfOneIsInUse) {
  inject("CdmAttach", ugni::Result::invalid_state, 2);
  Linked(make_ugni_link, {1, 5}).converse();
  EXPECT_EQ(inject("CdmAttach", 0, 0), 1U);
}

TEST_F(Ugni, SaysWhyItIsUnavailable) {
  const auto make = [&](const SettingMap& settings = {}) {
    make_ugni_link(Owner(reactor, {.settings = settings}).context);
  };
  EXPECT_REFUSAL(make({{"ugni_library", "libnone.so"}}), "WEFT_UGNI_LIBRARY");
  EXPECT_REFUSAL(make({{"ugni_library", "libc.so.6"}}), "has no GNI_CdmCreate");
  for (const char* bad : {"", "256", "-1", "1x:2"}) {
    setenv("PMI_GNI_PTAG", bad, 1);
    EXPECT_REFUSAL(make(), "a number from 0 to 255");
  }
  unsetenv("PMI_GNI_PTAG");
  EXPECT_REFUSAL(make(), "PMI_GNI_PTAG is not set");
}

TEST_F(Ugni, TakesACookieThatIsPrintedWithASign) {
  const auto cookie = [](const char* text) {
    setenv("PMI_GNI_COOKIE", text, 1);
    return ugni::Credentials().cookie;
  };
  EXPECT_EQ(cookie("-1"), 0xffff'ffffU);
  EXPECT_EQ(cookie("4294967295"), 0xffff'ffffU);
  EXPECT_EQ(cookie("-2147483648"), 0x8000'0000U);
  for (const char* bad : {"-2147483649", "4294967296", "-", "--1"}) {
    EXPECT_REFUSAL(cookie(bad), "a number from -2147483648 to 4294967295");
  }
  EXPECT_EQ(cookie("-294967296:-294967295"), 4'000'000'000U);
  Linked(make_ugni_link, {1, 5}).converse();
}

TEST_F(Ugni, RefusesAPeerOfAnotherJob) {
  Owner owner(reactor, {});
  const auto ours = make_ugni_link(owner.context);
  setenv("PMI_GNI_COOKIE", "17", 1);
  const auto theirs = make_ugni_link(owner.context);
  EXPECT_REFUSAL(ours->open({})->accept(theirs->open({})->offer()), "another job");
}

}  // namespace
}  // namespace weft::test

// One peer, or one kind of traffic, does not harm the others.
#include <deque>

#include "service/helpers.hpp"

namespace weft::test {
namespace {

TEST(Copies, ForClientsThatNeverReadLeaveAHealthyOneServed) {
  const Options options{.settings = {{"copy_limit", "16MiB"}, {"unexpected_limit", "0"}, {"log", "off"}}};
  Worker server(options), healthy(options);
  const Data reply = pattern(512 * kib, 1);
  std::deque<Worker> hogs;
  for (int i = 0; i < 12; ++i) {
    const Peer hog = introduce(hogs.emplace_back(options), server);
    while (!hog.send(tag, reply, {.copy = true}).wait().error) {
    }
  }
  EXPECT_LE(server.statistics().copied_bytes, (20 + 12) * mib);
  const Peer peer = introduce(healthy, server);
  for (int i = 0; i < 50; ++i) {
    ASSERT_EQ(peer.send(tag, reply, {.copy = true}).wait().error, no_error) << i;
    Data got(reply.size());
    healthy.receive(tag, got).get();
    EXPECT_EQ(got, reply);
    drive_until(server, [&] { return peer.statistics().copied_bytes == 0; });
  }
}

LINK_SUITE(Fairness, main_links);

TEST_P(Fairness, ALongCopiedSendIsTheCallersOwnOnReturnAndCountsAgainstTheLimit) {
  constexpr std::size_t size = 24 * mib;
  run(
      [](Side& near) {
        near.other->stop();
        const Pages source(size);
        fill(source.bytes(), 1);
        near.peer.send(tag, source.bytes(), {.copy = true}).get();
        EXPECT_EQ(near.peer.send(tag, source.bytes(), {.copy = true}).wait().error, Errc::out_of_resources);
        source.revoke();
        near.other->resume();
        near.until([&] { return near.peer.statistics().copied_bytes == 0; });
      },
      [](Side& far) {
        Data got(size);
        far.worker->receive(tag, got).get();
        EXPECT_TRUE(has_pattern(got, 1));
      },
      {.settings = {{"copy_limit", "32MiB"}}});
}

// 262,144 announcements use up the ids.
TEST_P(Fairness, FlushAndCloseDoNotWaitForSendsThatCannotEvenBeAnnounced) {
  if (scaled(2) != 2) GTEST_SKIP() << "it needs its full load";
  run(
      [](Side& near) {
        const Data payload(large);
        std::vector<Request> sends(270'000);
        for (Request& each : sends) each = near.peer.send(tag, payload);
        near.peer.flush().get();
        near.peer.flush().get();
        near.peer.close().get();
        for (Request& each : sends) ASSERT_EQ(each.wait().error, Errc::cancelled);
      },
      [](Side& /*far*/) {}, {.settings = {{"log", "off"}}});
}

}  // namespace
}  // namespace weft::test

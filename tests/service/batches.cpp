// One put or get over several regions, and its notification.
#include <algorithm>

#include "service/helpers.hpp"

namespace weft::test {
namespace {

using Keys = std::array<RemoteKey, 2>;

std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

LINK_SUITE(Batch, main_links);

TEST_P(Batch, LandsInEveryRegionBeforeItsNotificationAndIsReadBack) {
  constexpr std::size_t size = 6 * mib;
  run(
      [](Side& near) {
        const Target first(*near.worker, Kind::exposed, size), second(*near.worker, Kind::allocated, size);
        near.tell(Keys{first.key(), second.key()});
        std::string body(8 * kib, ' ');
        const Outcome got = near.worker->receive(tag, body).get();
        EXPECT_EQ(body, std::string(8 * kib, 'b'));
        EXPECT_EQ(got.data, 5U);
        EXPECT_TRUE(has_pattern(first.bytes(), 1) && has_pattern(second.bytes(), 2));
        std::string heard;
        near.worker->on_message(handler, [&](const Message& message) { heard = text_of(message.payload()); });
        near.until([&] { return heard == "read"; });
      },
      [](Side& far) {
        const auto [first, second] = far.hear<Keys>();
        const Data one = pattern(size, 1), two = pattern(size, 2);
        const PutBlock blocks[] = {{first, 0, std::span(one).first(10)},
                                   {first, 10, std::span(one).subspan(10, mib)},
                                   {second, 0, two},
                                   {first, 10 + mib, std::span(one).subspan(10 + mib)}};
        std::string body(8 * kib, 'b');
        Request put = far.peer.put(blocks, Notification{tag, body, 5});
        body.assign(body.size(), 'x');
        EXPECT_EQ(put.get().size, 2 * size);
        Data a(size), b(size);
        const GetBlock wanted[] = {{second, 0, b}, {first, 0, a}};
        far.peer.get(wanted, Notification{handler, "read"sv}).get();
        EXPECT_TRUE(a == one && b == two);
      });
}

TEST_P(Batch, SendsNoNotificationIfAnyBlockFails) {
  run(
      [](Side& near) {
        const Target first(*near.worker, Kind::exposed, large), second(*near.worker, Kind::allocated, large);
        near.tell(Keys{first.key(), second.key()});
        near.worker->receive(other_tag, {}).get();
        EXPECT_FALSE(near.worker->probe(tag));
      },
      [](Side& far) {
        const Keys keys = far.hear<Keys>();
        const Data payload(large);
        for (std::size_t bad = 0; bad < 4; ++bad) {
          std::array<PutBlock, 4> blocks{};
          for (std::size_t i = 0; i < 4; ++i) blocks[i] = {keys[i % 2], i == bad ? 1U : 0U, payload};
          EXPECT_EQ(far.peer.put(blocks, Notification{tag}).wait().error, Errc::out_of_range) << bad;
          far.peer.put(blocks, Notification{tag}).detach();
          EXPECT_EQ(far.peer.flush().wait().error, Errc::out_of_range) << bad;
        }
        EXPECT_EQ(far.peer.flush().wait().error, no_error) << "a failure that was observed is not reported again";
        EXPECT_EQ(far.peer.statistics().failed_operations, 8U);
        const Data too_long((8 * kib) + 1);
        const PutBlock good[] = {{keys[0], 0, payload}};
        EXPECT_EQ(far.peer.put(good, Notification{tag, too_long}).wait().error, Errc::too_large);
        far.peer.send(other_tag, {}).get();
      });
}

TEST_P(Batch, IsCancelledAsAWholeAndItsBuffersAreLeftAlone) {
  run(
      [](Side& near) {
        const Keys keys = near.hear<Keys>();
        near.peer.put(keys[1], 0, "x"sv).get();
        near.other->stop();
        const Pages source(16 * mib);
        const PutBlock blocks[] = {
            {keys[0], 0, source.bytes()}, {keys[1], 0, source.bytes()}, {keys[0], 0, source.bytes()}};
        EXPECT_EQ(near.peer.put(blocks, Notification{tag}).timeout(20ms).wait().error, Errc::timed_out);
        source.revoke();
        near.other->resume();
        near.peer.send(other_tag, {}).get();
      },
      [](Side& far) {
        const Target first(*far.worker, Kind::exposed, 16 * mib), second(*far.worker, Kind::allocated, 16 * mib);
        far.tell(Keys{first.key(), second.key()});
        far.worker->receive(other_tag, {}).get();
        EXPECT_FALSE(far.worker->probe(tag));
      });
}

TEST_P(Batch, ThatNotifiesAPeerWhichNeverReceivesIsRefusedAtTheCopyLimit) {
  run(
      [](Side& near) {
        const Data body = pattern(8 * kib, 1);
        std::size_t sent = 0;
        while (sent < 1000 && !near.peer.put(std::span<const PutBlock>(), Notification{tag, body}).wait().error) ++sent;
        EXPECT_LT(sent, 200U);
        near.tell(sent);
        near.peer.close().get();
      },
      [](Side& far) {
        Data body(8 * kib);
        for (auto left = far.hear<std::size_t>(); left != 0; --left) {
          far.worker->receive(tag, body).get();
          EXPECT_TRUE(has_pattern(body, 1));
        }
      },
      {.settings = {{"copy_limit", "1MiB"}, {"unexpected_limit", "0"}}});
}

TEST_P(Batch, OfNoBlocksStillNotifiesAndDialsIfItMust) {
  run([](Side& near) { near.peer.put(std::span<const PutBlock>(), Notification{tag, "none"sv}).get(); },
      [](Side& far) {
        std::string body(4, ' ');
        far.worker->receive(tag, body).get();
        EXPECT_EQ(body, "none");
      },
      {.cold = true});
}

}  // namespace
}  // namespace weft::test

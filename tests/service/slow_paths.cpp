// A path that is slow, but moves: nobody is blamed for it, and small messages do not keep large ones off it.
#include <cstdlib>
#include <deque>

#include "service/helpers.hpp"

namespace weft::test {
namespace {

class SlowPath : public LinkTest {
 protected:
  // For what the caller's host sends.
  static void slow_down(const std::string& rate) {
    const std::string command = "tc qdisc add dev eth0 root tbf burst 16k latency 50ms rate " + rate;
    ASSERT_EQ(std::system(command.c_str()), 0);  // NOLINT(cert-env33-c)
  }
};
ON_LINKS(SlowPath, host_links);

TEST_P(SlowPath, DoesNotFailAPutThatTakesSeveralTimeouts) {
  run(
      [](Side& near) {
        const auto key = near.hear<RemoteKey>();
        const Data payload = pattern(2 * mib, 1);
        near.peer.put(key, 0, payload).get();  // the socket's buffer grows
        slow_down("8mbit");
        EXPECT_EQ(near.peer.put(key, 0, payload).wait().error, no_error) << near.peer.explain();
        near.sync();
      },
      [](Side& far) {
        const Target target(*far.worker, Kind::exposed, 2 * mib);
        far.tell(target.key());
        far.sync();
      },
      {.timeout = short_timeout()});
}

TEST_P(SlowPath, DoesNotCutShortACloseThatTakesSeveralTimeouts) {
  run(
      [](Side& near) {
        slow_down("8mbit");
        const Data payload = pattern(2 * mib, 1);
        near.peer.send(tag, payload, {.copy = true}).get();
        EXPECT_EQ(near.peer.close().wait().error, no_error) << near.peer.explain();
      },
      [](Side& far) {
        Data got(2 * mib);
        far.worker->receive(tag, got).get();
        EXPECT_TRUE(has_pattern(got, 1));
      },
      {.timeout = short_timeout()});
}

TEST_P(SlowPath, DoesNotCutShortACloseThatWaitsBehindAGetInEitherDirection) {
  for (const bool server_closes : {true, false}) {
    run(
        [&](Side& near) {
          const Target target(*near.worker, Kind::exposed, 2 * mib);
          if (server_closes) slow_down("8mbit");
          near.tell(target.key());
          near.sync();
          if (server_closes) {
            EXPECT_EQ(near.peer.close().wait().error, no_error) << near.peer.explain();
          }
          near.sync();
        },
        [&](Side& far) {
          Data got(2 * mib);
          Request get = far.peer.get(far.hear<RemoteKey>(), 0, got);
          far.sync();
          if (!server_closes) {
            far.peer.send(tag, {}).get();
            EXPECT_EQ(far.peer.close().wait().error, no_error) << far.peer.explain();
          }
          EXPECT_EQ(get.wait().error, no_error) << far.peer.explain();
          far.sync();
        },
        {.timeout = short_timeout()});
  }
}

// Amounts are compared, not times: the put must end before ten times as many bytes of later sends have.
TEST_P(SlowPath, SmallSendsDoNotStarveALargePut) {
  constexpr std::size_t size = 2 * mib, small = 4 * kib;
  run(
      [](Side& near) {
        const auto key = near.hear<RemoteKey>();
        slow_down("200mbit");
        const Data payload(size), message(small);
        std::deque<Request> window;
        const auto send_one = [&] {
          while (window.size() < 64) window.push_back(near.peer.send(tag, message));
          window.front().get();
          window.pop_front();
        };
        for (int i = 0; i < 2000; ++i) send_one();
        const Request put = near.peer.put(key, 0, payload);
        for (std::size_t sent = 0; sent < 10 * size && !put.done(); sent += small) send_one();
        EXPECT_TRUE(put.done());
        near.peer.send(other_tag, {}).get();
        near.peer.flush().get();
      },
      [](Side& far) {
        const Target target(*far.worker, Kind::exposed, size);
        far.tell(target.key());
        Data buffer(small);
        while (far.worker->receive(Tag{}, buffer, {.ignore = any_tag}).get().tag == tag) {
        }
      });
}

}  // namespace
}  // namespace weft::test

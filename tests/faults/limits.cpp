// Each stated limit, met by a process that has little more memory than the limits allow.
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "support/tags.hpp"
#include "support/target.hpp"

namespace weft::test {
namespace {

class LittleMemory : public LinkTest {
 protected:
  void SetUp() override {
    if (sanitized) GTEST_SKIP() << "a sanitizer needs address space without limit";
    LinkTest::SetUp();
  }

  // For the far side, whose process ends with the test.
  static void leave_only(std::size_t bytes) {
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit limit{(pages * getpagesize()) + bytes, RLIM_INFINITY};
    checked(setrlimit(RLIMIT_AS, &limit), "setrlimit");
  }
};
ON_LINKS(LittleMemory, main_links);

TEST_P(LittleMemory, TenTimesAsMuchUnwantedDataIsHeldBackAndNoneIsLost) {
  const std::size_t count = scaled(8000);
  const Data payload = pattern(40 * kib, 1);
  run(
      [&](Side& near) {
        near.sync();
        for (std::size_t i = 0; i < count; ++i) {
          (i % 2 == 0 ? near.peer.send(tag, payload) : near.peer.send_active(handler, {}, payload)).detach();
        }
        near.linger();
        near.sync();
      },
      [&](Side& far) {
        Data buffer(payload.size());
        leave_only(32 * mib);
        far.sync();
        far.sync();
        EXPECT_LE(far.worker->counters().unexpected_bytes, (4 * mib) + (256 * kib));
        std::size_t handled = 0;
        far.worker->on_message(handler, [&](const Message& message) { handled += has_pattern(message.payload(), 1); });
        for (std::size_t i = 0; i < count; i += 2) far.worker->receive(tag, buffer).get();
        far.until([&] { return handled == count / 2; });
        EXPECT_EQ(buffer, payload);
      },
      {.settings = {{"unexpected_limit", "4MiB"}}});
}

TEST_P(LittleMemory, WhatIsTooLargeIsRefusedAtOnceAndThePeerGoesOn) {
  run([](Side& near) { near.worker->receive(tag, {}).get(); },
      [](Side& far) {
        const Pages pages(64 * mib);
        const Region local = far.worker->expose(pages.bytes());
        const std::vector<Segment> segments(1'000'001);
        leave_only(32 * mib);
        EXPECT_EQ(far.peer.send(tag, {pages.bytes().data(), (1ULL << 62) + 1}).wait().error, Errc::too_large);
        EXPECT_EQ(far.peer.send_active(handler, pages.bytes()).wait().error, Errc::too_large);
        EXPECT_EQ(far.peer.try_send(tag, pages.bytes()), Errc::too_large);
        EXPECT_EQ(far.peer.put({}, local, segments).wait().error, Errc::too_large);
        EXPECT_EQ(far.peer.send(other_tag, pages.bytes(), {.copy = true}).wait().error, Errc::out_of_resources);
        EXPECT_EQ(thrown([&] { far.worker->allocate(64 * mib); }).code, Errc::out_of_resources);
        far.peer.send(tag, {}).get();
      });
}

// Its limit promises more than it has.
TEST_P(LittleMemory, RunningOutFailsThePeerAndNamesTheSetting) {
  const Data payload = pattern(40 * kib, 1);
  run(
      [&](Side& near) {
        near.sync();
        for (std::size_t i = 0; i < 4000; ++i) near.peer.send_active(handler, {}, payload).detach();
        EXPECT_EQ(near.peer.flush().wait().error, Errc::peer_failed);
        near.sync();
      },
      [&](Side& far) {
        const Request pending = far.worker->receive(tag, {}, {.from = far.peer});
        leave_only(2 * mib);
        far.sync();
        far.sync();
        EXPECT_TRUE(pending.done());
        EXPECT_EQ(far.peer.error(), Errc::out_of_resources);
        EXPECT_TRUE(mentions(far.peer.explain(), "WEFT_UNEXPECTED_LIMIT"));
      },
      {.settings = {{"log", "off"}}, .timeout = short_timeout()});
}

}  // namespace
}  // namespace weft::test

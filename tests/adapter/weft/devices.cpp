// Devices that are unusual, or that go away.
#include <sys/syscall.h>

#include <cstdio>

#include "adapter/weft/hosts.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

using Devices = OnModel;

// Runs the weft command on the model.
std::string output_of(const std::string& arguments) {
  const std::string command = "LD_PRELOAD='" ADAPTER_MODEL "' '" WEFT_COMMAND "' " + arguments;
  const std::unique_ptr<FILE, int (*)(FILE*)> output(popen(command.c_str(), "r"), pclose);
  std::string text;
  for (int next = 0; (next = std::fgetc(output.get())) != EOF;) text += static_cast<char>(next);
  return text;
}

TEST_F(Devices, AWorkerSleepsOnceItsDeviceHasGoneAndItsPeersFail) {
  for (const char* const link : {"rc", "ud"}) {
    use(model::Profile::mlx5);
    Two two({{"links", link}, {"peer_timeout", "500ms"}});
    model::reset_counters();
    model::remove_device("near");
    Request send = two.peer.send(tag, {}, {.until = Until::delivered});
    EXPECT_EQ(send.wait().error, Errc::peer_failed);
    drive_for(two.near, 100ms);
    EXPECT_LE(model::counters("near").async_event_reads, 4) << link;
    two.near.progress();
    EXPECT_TRUE(two.near.prepare_to_sleep()) << link;
  }
  EXPECT_TRUE(mentions(warnings(), "ud: near:1 has failed"));
}

TEST_F(Devices, IwarpIsNamedForWhatItIs) {
  use(model::Profile::iwarp);
  const Two two;
  EXPECT_EQ(two.peer.link(), "tcp");
  EXPECT_TRUE(mentions(two.peer.explain(), "near:1: it is iWARP"));
  EXPECT_TRUE(mentions(warnings(), "it is iWARP"));
  if (sanitized) return;
  const std::string info = output_of("info");
  EXPECT_TRUE(mentions(info, "it is iWARP"));
  EXPECT_FALSE(mentions(info, "install its driver"));
}

TEST_F(Devices, EfaCarriesUdAndSaysSo) {
  use(model::Profile::efa);
  EXPECT_EQ(Two().peer.link(), "tcp");
  EXPECT_TRUE(mentions(warnings(), "WEFT_LINKS=shm,ud"));
  Two two({{"links", "rc,ud"}});
  EXPECT_EQ(two.peer.link(), "ud");
  Data from(mib), to(mib);
  EXPECT_EQ(during([&] { two.message(from, to); }).refused_posts, 0);
  if (sanitized) return;
  EXPECT_TRUE(mentions(output_of("info"), "ud only, 100 Gb/s, MTU 4096, 1 path(s)"));
}

TEST_F(Devices, DoctorSaysWhetherBuffersCanStayPinned) {
  if (sanitized) GTEST_SKIP() << "the model cannot be preloaded before a sanitizer's runtime";
  setenv("WEFT_LINKS", "rc", 1);
  EXPECT_TRUE(mentions(output_of("doctor"), "they stay pinned between transfers"));
  in_forked_child([] {
    deny_system_call(SYS_userfaultfd);
    EXPECT_TRUE(mentions(output_of("doctor"), "allow userfaultfd"));
  });
  unsetenv("WEFT_LINKS");
}

TEST_F(Devices, InfoAsksAConnectedQueuePairAboutOrderAndReadsTheInlineSizeBack) {
  if (sanitized) GTEST_SKIP() << "the model cannot be preloaded before a sanitizer's runtime";
  EXPECT_TRUE(mentions(output_of("info --json"), R"("name":"in_order_placement","built":true,"available":true)"));
  use(model::Profile::omnipath);
  EXPECT_TRUE(mentions(output_of("info --json"), R"("name":"inline_data","built":true,"available":false)"));
}

}  // namespace
}  // namespace weft::test

// tcp::CongestionControl: what the kernel says that a connected socket uses.
#include "link/tcp/congestion_control.hpp"

#include <gtest/gtest.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "base/socket.hpp"

namespace weft::test {
namespace {

struct CongestionControlTest : testing::Test {
  void SetUp() override {
    pollfd connected{socket.get(), POLLOUT, 0};
    ASSERT_EQ(poll(&connected, 1, 10'000), 1);
  }

  std::string algorithm_after(const std::string& setting) const {
    const Settings settings(Options{.settings = {{"tcp_congestion", setting}}});
    const Log log = settings.log();
    const tcp::CongestionControl control(settings, log);
    for (int twice = 0; twice < 2; ++twice) control.apply(socket.get());
    return algorithm_of(socket);
  }
  static std::string algorithm_of(const Fd& any) {
    std::array<char, 32> name{};
    socklen_t size = name.size() - 1;
    EXPECT_EQ(getsockopt(any.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), &size), 0);
    return name.data();
  }

  const Fd listener = listen_tcp(resolve("127.0.0.1", 0, true).at(0), false);
  const Fd socket = dial_tcp(SocketAddress::local_end(listener.get()));
};

TEST_F(CongestionControlTest, WithinAHostItIsRenoUnlessTheSystemsIsAskedFor) {
  EXPECT_EQ(algorithm_after(" System "), algorithm_of(listener));
  EXPECT_EQ(algorithm_after("auto"), "reno");
}

TEST_F(CongestionControlTest, ANameIsTakenAsPeopleTypeIt) { EXPECT_EQ(algorithm_after(" RENO"), "reno"); }

TEST_F(CongestionControlTest, AnUnknownNameGetsOneWarningAndTheSystemsAlgorithm) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(algorithm_after("quibic"), algorithm_of(listener));
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_NE(log.find("WEFT_TCP_CONGESTION=quibic is ignored"), std::string::npos) << log;
  EXPECT_EQ(std::ranges::count(log, '\n'), 1) << log;
}

}  // namespace
}  // namespace weft::test

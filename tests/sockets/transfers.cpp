// Reads and writes at the seam between ring and TCP.
#include <sys/ioctl.h>
#include <sys/uio.h>

#include <climits>
#include <thread>

#include "sockets/rig.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

using Transfers = Upgraded;

TEST_F(Transfers, OneReadSpansBothCarriers) {
  put_in_ring("ring,");
  put_in_tcp("tcp");
  int count = 0;
  EXPECT_EQ(ioctl(far, FIONREAD, &count), 0);
  EXPECT_EQ(count, 8);
  EXPECT_EQ(read_text(far, MSG_PEEK), "ring,tcp");
  EXPECT_EQ(read_text(far, 0), "ring,tcp");
  put_in_ring("again");
  EXPECT_EQ(read_text(far), "again");
}

// Otherwise Nagle's rule would hold the next request back for 40 ms.
TEST_F(Transfers, AnAnswerByRingAcknowledgesARequestByTcp) {
  set_option(far, IPPROTO_TCP, TCP_QUICKACK, 0);
  put_in_tcp("request");
  EXPECT_EQ(read_text(far), "request");
  const std::uint32_t segments = kernel_info(far).tcpi_segs_out;
  const bool is_owed = kernel_info(near).tcpi_unacked != 0;
  std::swap(near, far);
  put_in_ring("answer");
  EXPECT_GE(kernel_info(near).tcpi_segs_out, segments + (is_owed ? 1 : 0));
}

TEST_F(Transfers, OnlyTheKernelCutsAWriteShort) {
  const std::string block(1 << 20, 'x');
  std::size_t written = 0;
  for (ssize_t size = 0; (size = send(near, block.data(), block.size(), MSG_DONTWAIT)) > 0;) written += size;
  EXPECT_EQ(errno, EAGAIN);
  EXPECT_GT(kernel_info(near).tcpi_notsent_bytes, 0U);
  EXPECT_EQ(read_text(far, MSG_WAITALL, written), std::string(written, 'x'));
}

TEST_F(Transfers, AReadTimesOut) {
  const timeval limit{0, 1000};
  ASSERT_EQ(setsockopt(far, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit), 0);
  EXPECT_EQ(read_text(far, 0), "EAGAIN");
}

TEST_F(Transfers, BadBuffersFailAndLoseNothing) {
  put_in_ring("abc");
  char byte = 0;
  const std::vector<iovec> many(IOV_MAX + 1, {&byte, 1});
  EXPECT_EQ(outcome(readv(far, many.data(), IOV_MAX + 1)), "EINVAL");
  iovec nowhere{nullptr, 1};
  msghdr message{.msg_iov = &nowhere, .msg_iovlen = 1};
  EXPECT_EQ(outcome(recvmsg(far, &message, MSG_TRUNC)), "1");
  EXPECT_EQ(outcome(recvmsg(far, &message, 0)), "EFAULT");
  EXPECT_EQ(read_text(far), "bc");
}

TEST_F(Transfers, UrgentDataComesAfterTheRing) {
  put_in_ring("ab");
  ASSERT_EQ(send(near, "!", 1, MSG_OOB), 1);
  pollfd urgent{far, POLLPRI, 0};
  ASSERT_EQ(poll(&urgent, 1, -1), 1);
  EXPECT_EQ(sockatmark(far), 0);
  EXPECT_EQ(read_text(far), "ab");
  EXPECT_EQ(sockatmark(far), 1);
  EXPECT_EQ(read_text(far, MSG_OOB), "!");
}

TEST_F(Transfers, ShuttingDownReadingEndsARead) {
  std::jthread reader([&] { EXPECT_EQ(read_text(far, 0), ""); });
  usleep(2000);
  EXPECT_EQ(shutdown(far, SHUT_RD), 0);
}

TEST_F(Transfers, DissolvingAConnectionDropsItsRing) {
  put_in_ring("stale");
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  ASSERT_EQ(connect(far, &nowhere, sizeof nowhere), 0);
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const raw = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  ASSERT_EQ(bind(listener, raw, size) | listen(listener, 1) | getsockname(listener, raw, &size), 0);
  ASSERT_EQ(connect(far, raw, size), 0);
  EXPECT_FALSE(is_readable(far));
  EXPECT_EQ(read_text(far), "EAGAIN");
}

TEST_F(Transfers, AResetSurvivesAWriteThatTheRingTookPartOf) {
  put_in_ring("a");
  EXPECT_EQ(read_text(far), "a");
  Process holder([&](Pipe& /*pipe*/) { sleep_until_killed(); });
  const linger at_once{1, 0};
  ASSERT_EQ(setsockopt(far, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once), 0);
  // The library does not see this close, so the gate stays open.
  ASSERT_EQ(UNSEEN(close)(far), 0);
  holder.kill();
  const std::string block(1 << 20, 'x');
  const std::string first = outcome(send(near, block.data(), block.size(), MSG_NOSIGNAL));
  if (first != "ECONNRESET") {
    EXPECT_EQ(read_text(near, 0), "ECONNRESET") << first;
  }
}

TEST_F(Transfers, AWriterLearnsThatItsReaderWasKilled) {
  Process holder([&](Pipe& pipe) {
    EXPECT_EQ(read_text(far), "EAGAIN");  // which opens the gate
    pipe.sync();
    pipe.sync();
    EXPECT_EQ(read_text(far), "EAGAIN");
    pipe.sync();
    sleep_until_killed();
  });
  holder.pipe.sync();
  close(std::exchange(far, -1));
  holder.pipe.sync();
  holder.pipe.sync();
  put_in_ring("unread");
  holder.kill();
  EXPECT_EQ(read_text(near, 0), "ECONNRESET");
  int writes = 0;
  for (; send(near, "x", 1, MSG_NOSIGNAL) == 1; usleep(1000)) ASSERT_LT(++writes, 5000);
  EXPECT_EQ(errno, EPIPE);
}

TEST(Bypass, AConnectionWithUncountedBytesKeepsToTcp) {
  const auto [near, far] = connected_pair();
  for (int round = 0; round < 20; ++round) {
    ASSERT_EQ(UNSEEN(write)(near, "1", 1), 1);
    ASSERT_EQ(write(near, "2", 1), 1);
    ASSERT_EQ(read_text(far, MSG_WAITALL, 2), "12");
  }
  EXPECT_EQ(kernel_info(far).tcpi_bytes_received, 40U);
}

}  // namespace
}  // namespace weft::test

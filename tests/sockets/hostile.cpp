// A peer that breaks the rules of the shared page, and strangers at the meeting.
#include <sys/mman.h>
#include <sys/un.h>

#include <fstream>
#include <random>

#include "sockets/page.hpp"
#include "sockets/rig.hpp"
#include "support/pace.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

using sockets::Gate;
using sockets::Page;

// Each is mapped twice here, once for each end.
std::vector<Page*> mapped_pages() {
  std::vector<Page*> pages;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:weft-ring") != std::string::npos)
      pages.push_back(reinterpret_cast<Page*>(std::stoul(line, nullptr, 16)));
  }
  return pages;
}

class Hostile : public Upgraded {
 protected:
  // Puts three bytes in the ring, tells the reader of them, and then moves the tail.
  void move_tail(std::int64_t by) const {
    put_in_ring("abc");
    EXPECT_TRUE(is_readable(far));
    for (Page* const page : mapped_pages()) {
      const Gate gate{page->gate};
      if (gate.bytes_after(page->consumed) != 3) continue;
      page->gate = gate.with_tail(page->consumed + 3 + by).word;
      return;
    }
    FAIL() << "no page has those bytes";
  }
};

TEST_F(Hostile, ATailBeyondTheRingResetsTheConnection) {
  move_tail(sockets::ring_size);
  EXPECT_TRUE(is_readable(far));
  EXPECT_EQ(read_text(far, 0), "ECONNRESET");
}

TEST_F(Hostile, TakingBytesBackCannotMakeAReadBlock) {
  move_tail(-3);
  EXPECT_EQ(read_text(far, 0), "ECONNRESET");
}

TEST_F(Hostile, NoCallWaitsForAPeerThatScribbles) {
  const std::vector<Page*> pages = mapped_pages();
  const int set = make_set();
  ASSERT_EQ(watch(set, EPOLL_CTL_ADD, far), 0);
  Process scribbler([&](Pipe& pipe) {
    pipe.sync();
    // The tail is left alone, since a bad one ends the connection at once.
    for (std::mt19937_64 random(1);;) {
      Page& page = *pages[random() % pages.size()];
      page.gate ^= random() & ~(Gate::positions << 1);
      for (auto* const count : {&page.consumed, &page.tcp_read, &page.tcp_written})
        *count = random() % 4 == 0 ? random() : 4;
      page.uncounted_writers = page.end_declared = random() % 2;
    }
  });
  scribbler.pipe.sync();
  for (std::size_t round = 0; round < scaled(2000); ++round) {
    EXPECT_LE(send(far, "abcd", 4, MSG_DONTWAIT | MSG_NOSIGNAL), 4);
    EXPECT_LE(send(near, "abcd", 4, MSG_DONTWAIT | MSG_NOSIGNAL), 4);
    EXPECT_LE(ready_in(set).size(), 1U);
    for (const int fd : {near, far}) read_text(fd);
  }
  scribbler.kill();
}

// A connection whose far end has no library, and the name under which that end would listen.
struct Unanswered {
  Unanswered() {
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* const raw = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    must(bind(listener, raw, size) | listen(listener, 1) | getsockname(listener, raw, &size), "listen");
    far_port = address.sin_port;
    must(connect(near, raw, size), "connect");
    far = must(UNSEEN(accept)(listener, raw, &size), "accept");
    near_port = address.sin_port;
  }

  // Binds or connects a Unix socket to an end's name.
  template <class Call>
  static int at_name(std::uint16_t own, std::uint16_t peer, Call call) {
    sockaddr_un name{.sun_family = AF_UNIX};
    const int length = std::snprintf(&name.sun_path[1], sizeof name.sun_path - 1,
                                     "weft-sockets-1/0.0.ffff0000.100007f.%x/0.0.ffff0000.100007f.%x", own, peer);
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
    must(call(fd, reinterpret_cast<sockaddr*>(&name), offsetof(sockaddr_un, sun_path) + 1 + length), "at_name");
    return fd;
  }
  int listen_as_far() const {
    const int fd = at_name(far_port, near_port, bind);
    must(listen(fd, 4), "listen");
    return fd;
  }
  void converse() const {
    for (int round = 0; round < 20; ++round) {
      ASSERT_EQ(write(near, "a", 1) + write(far, "b", 1), 2);
      ASSERT_EQ(read_text(far, 0) + read_text(near, 0), "ab");
    }
  }

  int near = socket(AF_INET, SOCK_STREAM, 0);
  int far = -1;
  std::uint16_t near_port = 0;
  std::uint16_t far_port = 0;
};

TEST(Meeting, OnlyThePeersUserGetsThePage) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can be two users";
  for (const uid_t user : {0, 1234}) {
    const Unanswered connection;
    ASSERT_EQ(seteuid(user), 0);
    const int listener = connection.listen_as_far();
    ASSERT_EQ(seteuid(0), 0);
    connection.converse();
    EXPECT_EQ(read_text(accept(listener, nullptr, nullptr)).size(), user == 0 ? 1U : 0U);
  }
}

TEST(Meeting, APageThatCouldShrinkIsRefused) {
  const Unanswered connection;
  connection.listen_as_far();
  const int file = memfd_create("unsealed", 0);
  ASSERT_EQ(ftruncate(file, sizeof(Page)), 0);
  with_descriptor(Unanswered::at_name(connection.near_port, connection.far_port, connect), file, sendmsg);
  connection.converse();
  ASSERT_EQ(ftruncate(file, 0), 0);
  connection.converse();
}

}  // namespace
}  // namespace weft::test

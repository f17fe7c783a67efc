// What only datagram links do, seen from whole workers.
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>

#include "support/target.hpp"

namespace weft::test {
namespace {

std::vector<LinkCase> udp_between_hosts() {
  std::vector<LinkCase> links = host_links();
  std::erase_if(links, [](const LinkCase& each) { return each.link != "udp"; });
  return links;
}

LINK_SUITE(Loss, udp_between_hosts);

constexpr Tag tag{1};

void run_command(const Host& host, const std::string& command) {
  const Inside inside(host);
  ASSERT_EQ(std::system(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str()), 0) << command;
}

// With `segments` at 1, a GSO batch is split before it crosses, and its packets are dropped singly.
void drop_arriving_udp(const Host& host, int percent, int segments) {
  host.ip("link set eth0 gso_max_segs " + std::to_string(segments));
  run_command(host,
              "nft 'flush ruleset; table ip loss { chain input { type filter hook input priority 0; "
              "meta l4proto udp numgen random mod 100 <= " +
                  std::to_string(percent - 1) + " counter drop; }; }'");
}

TEST_P(Loss, MessagesAndRemoteMemoryAreExact) {
  static constexpr std::size_t sizes[] = {0, 8, 1400, 9000, eager_limit, large};
  const std::size_t count = std::size(sizes) * scaled(20);
  for (const auto& [percent, segments] : {std::pair{1, 64}, {5, 64}, {1, 1}, {5, 1}}) {
    SCOPED_TRACE(std::to_string(percent) + "% of trains of " + std::to_string(segments));
    for (const Host* host : {&stage->hosts->near, &stage->hosts->far}) drop_arriving_udp(*host, percent, segments);
    run(
        [&](Side& near) {
          const auto key = near.hear<RemoteKey>();
          for (std::size_t i = 0; i < count; ++i) {
            const Data payload = pattern(sizes[i % std::size(sizes)], i);
            Data back(payload.size());
            near.peer.send(tag, payload).get();
            near.peer.put(key, 0, payload).get();
            near.peer.get(key, 0, back).get();
            ASSERT_TRUE(back == payload) << i;
          }
          near.sync();
        },
        [&](Side& far) {
          const Target target(*far.worker, Kind::exposed, large);
          far.tell(target.key());
          Data buffer(large);
          for (std::size_t i = 0; i < count; ++i) {
            const std::size_t size = far.worker->receive(tag, buffer).get().size;
            ASSERT_EQ(size, sizes[i % std::size(sizes)]);
            ASSERT_TRUE(has_pattern(std::span(buffer).first(size), i)) << i;
          }
          far.sync();
        });
  }
  run_command(stage->hosts->far, "nft list ruleset | grep -q 'counter packets [1-9]'");
}

// A peer whose end of the connection is gone, while the other end knows nothing and waits for nothing.
TEST_P(Loss, APeerThatLeftUnheardCanComeBack) {
  for (const char* encrypt : {"no", "yes"}) {
    run(
        [&](Side& near) {
          near.linger();
          drop_arriving_udp(stage->hosts->far, 100, 64);
          near.peer.abort();
          drive_for(*near.worker, stretched(1s));  // until the reset is no longer repeated
          run_command(stage->hosts->far, "nft flush ruleset");
          near.peer = near.worker->connect(near.other_address);
          near.peer.send(tag, {}, {.until = Until::matched}).get();
        },
        [](Side& far) {
          const Peer old = std::exchange(far.peer, far.worker->receive(tag, {}).get().peer);
          EXPECT_EQ(old.error(), Errc::peer_failed);
        },
        {.settings = {{"encrypt", encrypt}, {"keepalive", "inf"}}, .timeout = stretched(2s)});
  }
}

std::string link_between(Worker& dialler, Worker& listener) {
  const Peer peer = dialler.connect(listener.address());
  peer.send(tag, {}, {.until = Until::delivered}).get();
  return std::string(peer.link());
}

TEST(Budget, PeersBeyondTheLimitTakeADatagramLink) {
  for (const bool dials : {false, true}) {
    Worker tight({.settings = {{"connection_limit", "2"}}});
    std::vector<Worker> others(7);
    const auto meet = [&](Worker& other) { return dials ? link_between(tight, other) : link_between(other, tight); };
    EXPECT_EQ(meet(others[0]), "shm");
    EXPECT_EQ(meet(others[1]), "shm");
    EXPECT_EQ(meet(others[2]), "udp");
    EXPECT_TRUE(mentions(tight.connect(others[2].address()).explain(), "WEFT_CONNECTION_LIMIT"));
    for (std::size_t i = 3; i < 6; ++i) EXPECT_EQ(meet(others[i]), "udp");
    tight.connect(others[0].address()).close().get();
    EXPECT_EQ(meet(others[6]), "shm");
  }
}

TEST(Budget, DialsThatRunTogetherKeepToIt) {
  Worker tight({.settings = {{"connection_limit", "2"}}});
  std::vector<Worker> others(8);
  for (const Worker& other : others) tight.connect(other.address()).send(tag, {}).detach();
  tight.flush().get();
  EXPECT_EQ(
      std::ranges::count(others, "shm", [&](const Worker& other) { return tight.connect(other.address()).link(); }), 2);
}

TEST(Budget, DoesNotShutOutAPeerThatHasNoDatagramLink) {
  Worker tight({.settings = {{"connection_limit", "0"}}});
  Worker other({.links = "tcp"});
  EXPECT_EQ(link_between(other, tight), "tcp");
}

TEST(Budget, ByDefaultAWorkerServesMorePeersThanItMayOpenFiles) {
  // UndefinedBehaviorSanitizer opens a pipe to check a virtual call, and reports the call if it cannot.
  static constexpr std::size_t files = sanitized ? 48 : 40;
  Process server([](Pipe& pipe) {
    const rlimit limit{files, files};
    checked(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
    Worker worker({.links = "tcp,udp"});
    pipe.write(worker.address().str());
    for (std::size_t i = 0; i < files + 10; ++i) {
      EXPECT_EQ(worker.receive(tag, {}).get().peer.link() == "tcp", i < files / 2) << i;
    }
  });
  const std::string address = server.pipe.read();
  std::vector<Worker> clients(files + 10);
  for (Worker& client : clients) client.connect(address).send(tag, {}, {.until = Until::matched}).get();
}

}  // namespace
}  // namespace weft::test

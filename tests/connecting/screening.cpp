// A worker that decides whom it admits.
#include <unistd.h>

#include "connecting/rig.hpp"

namespace weft::test {
namespace {

class Screening : public testing::Test {
 protected:
  Screening() {
    with_connector(server, [this](Connector& connector) {
      connector.screen_applicants([this] {
        if (no_memory.exchange(false)) throw std::bad_alloc();
        ++applicants;
      });
    });
    server.on_peer([this](Peer, std::error_code) { ++peer_events; });
  }

  std::optional<Applicant> next() {
    std::optional<Applicant> applicant;
    with_connector(server, [&](Connector& connector) { applicant = connector.next_applicant(); });
    return applicant;
  }
  void await(unsigned count) {
    while (applicants < count) server.wait(1ms);
  }
  void decide(const Applicant& applicant, const std::optional<std::string>& refusal) {
    with_connector(server, [&](Connector& connector) { connector.decide(applicant.ticket, refusal); });
  }

  std::atomic<unsigned> applicants = 0;
  std::atomic<bool> no_memory = false;
  unsigned peer_events = 0;
  const std::string place = loopback_port();
  // Each client is turned away from shm and tcp, and so uses several sockets.
  Worker server{{.listen = place, .settings = {{"connection_limit", "0"}}}};
  Worker client;
};

TEST_F(Screening, AnApplicantWaitsAndIsAskedAboutOnce) {
  Request send = greeting(client.connect(place));
  await(1);
  const Applicant applicant = next().value();
  EXPECT_EQ(applicant.worker, Contact::parse(client.address().str()).worker);
  EXPECT_TRUE(mentions(applicant.process, "pid " + std::to_string(getpid())));
  EXPECT_TRUE(applicant.remote.str().starts_with("127.0.0.1:"));
  EXPECT_FALSE(next());
  drive_for(server, 100ms);
  EXPECT_FALSE(send.done());
  EXPECT_EQ(peer_events, 0U);
  decide(applicant, std::nullopt);
  EXPECT_EQ(send.get().peer.link(), "udp");
  EXPECT_EQ(applicants, 1U);
  EXPECT_EQ(server.counters().drops, 0U);
}

TEST_F(Screening, ARefusalIsFinalAndGivesItsReasonButTheNextDialAppliesAnew) {
  with_connector(client, [&](Connector& connector) { connector.connect(Contact::parse(place), {}, forever); });
  const Peer peer = client.connect(place);
  Request send = greeting(peer);
  await(1);
  decide(next().value(), "not on the list");
  EXPECT_EQ(send.wait().error, Errc::access_denied);
  EXPECT_TRUE(mentions(peer.explain(), "not on the list"));
  server.progress();
  EXPECT_EQ(peer_events, 0U);
  EXPECT_EQ(server.counters().messages_received, 0U);
  EXPECT_EQ(server.counters().drops, 1U);

  send = greeting(client.connect(place));
  await(2);
  decide(next().value(), std::nullopt);
  EXPECT_EQ(send.wait().error, no_error);
}

TEST_F(Screening, ADiallerOfTheFirstReleaseIsDeclinedEveryLink) {
  MockDialler old(server.address(), 7);
  EXPECT_EQ(old.propose("tcp").type, Handshake::Type::busy);
  decide(next().value(), "too old");
  for (const char* link : {"tcp", "udp"}) {
    const Handshake::Message reply = old.propose(link);
    EXPECT_EQ(reply.type, Handshake::Type::decline);
    EXPECT_TRUE(mentions(Reader(reply.body).text(), "too old"));
  }
  EXPECT_EQ(applicants, 1U);
}

TEST_F(Screening, ARefusedDiallerThatGoesOnIsHungUpOn) {
  MockDialler stubborn(server.address(), 7);
  stubborn.propose("tcp");
  decide(next().value(), "no");
  for (std::size_t i = 0; i < link_table().size(); ++i)
    EXPECT_EQ(stubborn.propose("tcp").type, Handshake::Type::decline);
  EXPECT_THROW(stubborn.propose("tcp"), Error);
}

TEST_F(Screening, ThoseThatHaveGoneLeaveNoPileOfEvents) {
  for (std::uint64_t id = 1; id <= 10; ++id) {
    MockDialler(server.address(), id).propose("tcp");
    for (std::size_t left = 1; left != 0; server.wait(1ms)) {
      with_connector(server, [&](Connector& connector) { left = connector.accept_queue().handshakes(); });
    }
  }
  MockDialler stays(server.address(), 11);
  stays.propose("tcp");
  EXPECT_EQ(applicants, 1U);
  EXPECT_EQ(next().value().worker, 11U);
}

TEST_F(Screening, AnApplicantHasTheAddressOfTheSocketThatProposed) {
  MockDialler first(server.address(), 7);
  const MockDialler second(server.address(), 7);
  drive_for(server, 50ms);
  first.propose("tcp");
  EXPECT_EQ(next().value().remote.str(), first.source().str());
}

TEST(CrowdedScreening, AnUndecidedApplicantGivesWayAndComesBack) {
  Context context({.listen = "127.0.0.1:0", .settings = {{"handshake_limit", "1"}}});
  Worker screening(context);
  const Worker sibling(context);
  with_connector(screening, [](Connector& connector) { connector.screen_applicants([] {}); });
  Worker waiting, other;
  Request send = greeting(waiting.connect(screening.address()));
  drive_for(waiting, 200ms);
  EXPECT_EQ(greeting(other.connect(sibling.address())).timeout(stretched(8s)).wait().error, no_error);
  for (; !send.done(); waiting.wait(1ms)) {
    with_connector(screening, [](Connector& connector) {
      if (const auto applicant = connector.next_applicant()) connector.decide(applicant->ticket, std::nullopt);
    });
  }
  EXPECT_EQ(send.get().peer.link(), "shm");
}

TEST_F(Screening, ApplicantsComeOldestFirstWithoutThoseThatHaveGone) {
  std::optional<MockDialler> diallers[3];
  for (const std::uint64_t i : {0, 1, 2}) diallers[i].emplace(server.address(), 30 - i).propose("tcp");
  diallers[1].reset();
  for (std::size_t left = 3; left == 3; server.wait(1ms)) {
    with_connector(server, [&](Connector& connector) { left = connector.accept_queue().handshakes(); });
  }
  EXPECT_EQ(next().value().worker, 30U);
  EXPECT_EQ(next().value().worker, 28U);
  EXPECT_FALSE(next());
}

TEST_F(Screening, AWorkerThatThisOneHasConnectedToIsNotScreened) {
  server.connect(client.address());
  EXPECT_EQ(greet(client.connect(server.address())), no_error);
  EXPECT_EQ(applicants, 0U);
}

TEST_F(Screening, AnApplicantThatFindsNoMemoryAppliesAgain) {
  no_memory = true;
  Request send = greeting(client.connect(server.address()));
  await(1);
  decide(next().value(), std::nullopt);
  EXPECT_EQ(send.wait().error, no_error);
  EXPECT_FALSE(next());
}

}  // namespace
}  // namespace weft::test

// A connection that joins a session proves itself, and may stand for a confirmation that was lost. The dialler here is
// led by hand, over loopback.
#include <thread>

#include "connect/handshake.hpp"
#include "connect/proposal.hpp"
#include "support/pair.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

using Type = Handshake::Type;

// One handshake, as far as the greetings.
class ByHand {
 public:
  ByHand(const Contact& listener, const Hello& ours, std::string identity, const Token& token)
      : handshake(dial_tcp(listener.candidates.at(0)), Path::network,
                  std::make_unique<Tls>(std::move(identity), Tls::derive_key(token, ""))) {
    handshake.set_hello(ours);
    handshake.watch(reactor_, [](std::uint32_t) {});
    for (; handshake.next(), !handshake.theirs(); std::this_thread::sleep_for(1ms)) continue;
  }
  Handshake::Message propose(const Proposal& proposal) {
    handshake.send(Type::propose, proposal.encode());
    for (;; std::this_thread::sleep_for(1ms)) {
      if (std::optional<Handshake::Message> reply = handshake.next()) return std::move(*reply);
    }
  }
  const Tls& tls() const { return *handshake.info(true).tls; }

 private:
  Reactor reactor_;

 public:
  Handshake handshake;
};

// A worker, and a first connection whose proposal it has answered.
class Joining : public testing::Test {
 protected:
  Joining() {
    ours.worker = 7;
    ours.links = {"tcp"};
    ours.features = feature_failover;
    ours.multipath.replay_limit = mib;
    first.emplace(contact, ours, tls_identity(contact.worker), contact.token);
    EXPECT_EQ(first->propose({.link = "tcp", .bonded = true}).type, Type::answer);
    key = session_key(first->tls());
    token = first->handshake.theirs().value().multipath.token;
  }

  std::unique_ptr<ByHand> knock() const {
    return std::make_unique<ByHand>(contact, ours, joining_identity(contact.worker), token);
  }
  static Proposal joining(const Tls::Key& proof) { return {.link = "tcp", .join = Join{2, proof}}; }
  static void expect_refusal(const Handshake::Message& reply) {
    ASSERT_EQ(reply.type, Type::decline);
    EXPECT_EQ(Decline::decode(reply.body).kind, Decline::Kind::no_session);
  }
  // Confirms, and sends an empty message at position 0. Returns the socket.
  static Fd confirm_and_send(ByHand& by_hand) {
    by_hand.handshake.send(Type::confirm);
    Fd socket = by_hand.handshake.release().socket;
    const FrameHeader frame{.type = FrameType::message, .value = static_cast<std::uint64_t>(tag)};
    send_with_fds(socket.get(), Writer().put(std::uint64_t{sizeof frame}).put(frame).take(), {});
    return socket;
  }

  Worker worker{{.listen = "127.0.0.1:0", .links = "tcp", .settings = {{"failover", "yes"}, {"log", "off"}}}};
  const Contact contact = Contact::parse(worker.address().str());
  Hello ours;
  std::optional<ByHand> first;
  Tls::Key key{};
  Token token{};
};

TEST_F(Joining, BothEndsProveThemselvesAndAReplayedFrameArrivesOnce) {
  const Fd socket = confirm_and_send(first.value());
  const Peer peer = worker.receive(tag, {}).get().peer;
  const auto second = knock();
  const Handshake::Message reply = second->propose(joining(join_proof(key, second->tls(), true)));
  ASSERT_EQ(reply.type, Type::answer);
  Reader reader(reply.body);
  reader.blob();
  EXPECT_EQ(reader.get<Tls::Key>(), join_proof(key, second->tls(), false));
  const Fd other = confirm_and_send(*second);
  drive_until(worker, [&] { return peer.paths().at(0).bytes_received == 2 * sizeof(FrameHeader); });
  EXPECT_EQ(peer.counters().messages_received, 1U);
}

TEST_F(Joining, AProofIsGoodForItsOwnConnectionOnly) {
  const Fd socket = confirm_and_send(first.value());
  const Peer peer = worker.receive(tag, {}).get().peer;
  const auto honest = knock();
  const Proposal recorded = joining(join_proof(key, honest->tls(), true));
  EXPECT_EQ(honest->propose(recorded).type, Type::answer);
  expect_refusal(knock()->propose(recorded));

  const auto reflecting = knock();
  expect_refusal(reflecting->propose(joining(join_proof(key, reflecting->tls(), false))));
  const auto guessing = knock();
  expect_refusal(guessing->propose(joining(join_proof({}, guessing->tls(), true))));
  EXPECT_EQ(peer.error(), no_error);
}

TEST_F(Joining, ItsTokenOpensNoSessionOfItsOwn) {
  ours.worker = 9;
  EXPECT_EQ(thrown([&] { knock()->propose({.link = "tcp"}); }).code, Errc::unreachable);
  EXPECT_EQ(thrown([&] { ByHand(contact, ours, tls_identity(contact.worker), token); }).code, Errc::access_denied);
  EXPECT_EQ(worker.statistics().peers, 0U);
}

TEST_F(Joining, StandsForALostConfirmationOnce) {
  const auto second = knock();
  ASSERT_EQ(second->propose(joining(join_proof(key, second->tls(), true))).type, Type::answer);
  const Fd socket = confirm_and_send(*second);
  worker.receive(tag, {}).get().peer.abort();

  // Neither the late confirmation nor another join may deliver the message to a second session.
  thrown([&] { confirm_and_send(first.value()); });
  const auto third = knock();
  expect_refusal(third->propose(joining(join_proof(key, third->tls(), true))));
  drive_for(worker, 20ms);
  EXPECT_EQ(worker.counters().messages_received, 1U);
}

TEST_F(Joining, OpensNoSessionOnceTheWorkerHasStoppedListening) {
  worker.stop_listening();
  const auto second = knock();
  expect_refusal(second->propose(joining(join_proof(key, second->tls(), true))));
}

}  // namespace
}  // namespace weft::test

// A connection that joins a session proves itself, and may stand for a confirmation that was lost. The dialler here is
// led by hand, over loopback.
#include <thread>

#include "connect/handshake.hpp"
#include "connect/proposal.hpp"
#include "support/hex.hpp"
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

TEST_F(Joining, TheBytesOfABondAreThoseOfTheWireFormat) {
  const auto text_of = [](const Buffer& bytes) {
    return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  EXPECT_TRUE(
      text_of(ours.encode()).ends_with(hex("0400000000000000") + std::string(16, 0) + hex("0000100000000000 01")));
  EXPECT_EQ(text_of(joining({}).encode()),
            hex("03000000") + "tcp" + hex("00000000 04 00000000 02000000") + std::string(32, 0));

  first.value().handshake.send(Type::confirm);
  const Fd socket = first.value().handshake.release().socket;
  // Out of order: the payload in two pieces, the announcement before it, and a probe.
  const std::string rts = hex("18000000 00000000 0220 0000 05000000 0700000000000000 0400000000000000");
  const auto piece = [](const std::string& position) {
    return hex("18000000 00000000 19000000 05000000 " + position + " 0200000000000000");
  };
  const std::string sent = piece("5a00000000000000") + hex("02000080 05000000") + "cd" + piece("5800000000000000") +
                           hex("12000000 00000000 1a000000 00000000 0000000000000000") + "ab" + std::string(6, 0) +
                           hex("10000000 00000000 18000000 00000000 0000000000000000") + rts +
                           hex("10000000 00000000 1c000000 00000000 0000000000000000");
  send_with_fds(socket.get(), std::as_bytes(std::span(sent)), {});
  std::string payload(4, 0);
  const Peer peer = worker.receive(Tag{7}, std::span(payload)).get().peer;
  EXPECT_EQ(payload, "abcd");

  std::string heard;
  const auto hears = [&](const std::string& part) {
    Buffer bytes(256);
    bytes.resize(std::max<ssize_t>(recv(socket.get(), bytes.data(), bytes.size(), 0), 0));
    return (heard += text_of(bytes)).find(part) != std::string::npos;
  };
  const std::string ack = hex("1b000000 00000000 5c00000000000000 0400000000000000 0200000000000000");
  drive_until(worker, [&] { return hears(ack); });
  peer.abort();
  drive_until(worker, [&] { return hears(hex("10000000 00000000 1d000000 00000000")); });
}

TEST_F(Joining, OnlyAnAckShowsThatAStalledPathWorksBothWays) {
  const Fd socket = confirm_and_send(first.value());
  const Peer peer = worker.receive(tag, {}).get().peer;
  const auto state = [&] { return peer.paths().at(0).state; };
  drive_until(worker, [&] { return state() == PathState::stalled; });  // its first probe is unanswered
  const FrameHeader message{.type = FrameType::message, .value = static_cast<std::uint64_t>(tag)};
  send_with_fds(socket.get(), Writer().put(std::uint64_t{sizeof message}).put(message).take(), {});
  worker.receive(tag, {}).get();
  EXPECT_EQ(state(), PathState::stalled);
  const std::string ack = hex("20000000 00000000 1b000000 00000000 0000000000000000 0000000000000000 0100000000000000");
  send_with_fds(socket.get(), std::as_bytes(std::span(ack)), {});
  drive_until(worker, [&] { return state() == PathState::up; });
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

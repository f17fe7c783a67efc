// Numbered conversations, between two sessions that are joined back to back.
#include "core/dispatcher.hpp"
#include "parts/fixtures.hpp"
#include "protocol/session/session.hpp"
#include "support/hex.hpp"

namespace weft::test {
namespace {

// A worker's protocols, with one open session.
struct Side final : WithResources, Session::Observer {
  Side() {
    endpoint.mailbox().set_request_handler({&note_request, this});
    session.profile().features = feature_conversations;
    session.open(std::make_unique<FakeChannel>(wire), {});
  }

  void dial(Session& /*session*/) override {}
  void opened(Session& /*session*/) override {}
  void ended(Conversation& /*conversation*/) override {}
  std::shared_ptr<Mailbox> request_mailbox() override { return endpoint.shared_mailbox(); }

  // A progress step that reads all of `input`. Returns whether anything happened.
  bool step(Wire& input) {
    resources.scheduler.begin_step();
    const std::deque<Buffer> frames = std::exchange(input.frames, {});
    for (const Buffer& frame : frames) session.on_frame(frame);
    const std::size_t work = resources.scheduler.end_step();
    while (operations.any_due()) {
      const core::Dispatcher::Call call = dispatcher.next();
      dispatcher.run(call);
      dispatcher.finish(call);
    }
    return work != 0 || !frames.empty();
  }

  Conversation& request(ConstSpan data = {}) { return session.request(request_mailbox(), data); }
  Conversation& accept(ConstSpan data = {}) {
    Conversation& latest = *offers.at(offers.size() - 1);
    session.numbered().accept(latest, request_mailbox(), data);
    return latest;
  }
  Operation& send(Conversation& to, const Envelope& envelope, ConstSpan payload = {}) {
    Operation& made = make(to, Kind::send);
    to.session().submitter().send(to, made, envelope, one_piece(payload));
    return made;
  }
  Operation& put(Conversation& to, std::span<const Extent> extents, ConstSpan source) {
    Operation& made = make(to, Kind::put);
    session.submitter().put(to, made, {key, extents}, one_piece(source), PutMode::delivered);
    return made;
  }
  Operation& close(Conversation& conversation) {
    Operation& made = make(conversation, Kind::close);
    session.closer().close(conversation, made);
    return made;
  }
  Buffer private_data(const Conversation& conversation) {
    const ConstSpan data = session.numbered().private_data(conversation);
    return {data.begin(), data.end()};
  }
  void abort(Conversation& conversation) { session.end(conversation, Errc::peer_closed, "it was aborted"); }

  static void note(detail::Result& event, void* side) {
    static_cast<Side*>(side)->offers.push_back(find_conversation(event.peer));
  }
  static constexpr CallbackType note_request{note};

  Wire wire;
  core::Dispatcher dispatcher{operations};
  std::vector<Conversation*> offers;
  Session session{resources, *this, request_mailbox()};
};

struct SessionsTest : testing::Test {
  void settle() {
    for (bool busy = true; busy;) {
      busy = b.step(a.wire);
      busy = a.step(b.wire) || busy || !a.wire.frames.empty();
    }
  }
  // A's end and B's.
  std::pair<Conversation&, Conversation&> converse() {
    Conversation& requested = a.request();
    settle();
    Conversation& accepted = b.accept();
    settle();
    return {requested, accepted};
  }
  // Whatever a test did to its conversations, the sessions must still be able to part in good order.
  void TearDown() override {
    a.endpoint.close();
    b.endpoint.close();
    const Operation& closing = a.close(a.session.main());
    settle();
    EXPECT_EQ(outcome(closing), no_error) << a.session.main().cause();
    for (Side* const side : {&a, &b}) {
      EXPECT_EQ(side->session.main().error(), Errc::peer_closed) << side->session.main().cause();
      EXPECT_FALSE(side->resources.arrivals.any_alive());
      EXPECT_FALSE(side->operations.any_alive());
      EXPECT_EQ(side->resources.credit.left, side->resources.credit.limit);
    }
  }

  Side a;
  Side b;
  const Data payload = pattern(20'000, 1);
  Data buffer = Data(20'000);
};

TEST_F(SessionsTest, DataTravelsWithARequestAndItsAcceptanceAndSendsWaitForThat) {
  Conversation& mine = a.request(pattern(max_private_data, 2));
  const Operation& sent = a.send(mine, {.tag = 1}, payload);
  settle();
  EXPECT_EQ(b.private_data(*b.offers.at(0)), pattern(max_private_data, 2));
  EXPECT_EQ(sent.stage, Stage::queued);
  Conversation& theirs = b.accept(pattern(3, 3));
  const Operation& from_main = b.receive(1, buffer, &b.session.main());
  const Operation& received = b.receive(1, buffer, &theirs);
  settle();
  EXPECT_EQ(a.private_data(mine), pattern(3, 3));
  EXPECT_EQ(outcome(sent), no_error);
  EXPECT_EQ(outcome(received), no_error);
  EXPECT_FALSE(outcome(from_main));
  EXPECT_EQ(buffer, payload);
}

TEST_F(SessionsTest, ARejectionCarriesDataAndFailsWhatWasQueued) {
  Conversation& mine = a.request();
  const Operation& sent = a.send(mine, {});
  settle();
  b.session.reject(*b.offers.at(0), pattern(3, 2));
  settle();
  EXPECT_EQ(outcome(sent), Errc::peer_closed);
  EXPECT_EQ(a.private_data(mine), pattern(3, 2));
}

TEST_F(SessionsTest, WithNoHandlerARequestIsTurnedAway) {
  b.endpoint.mailbox().set_request_handler({});
  const Conversation& mine = a.request();
  settle();
  EXPECT_EQ(mine.error(), Errc::unreachable);
}

TEST_F(SessionsTest, BothEndsMayRequestAtOnce) {
  const Conversation& from_a = a.request();
  const Conversation& from_b = b.request();
  settle();
  a.accept();
  b.accept();
  settle();
  EXPECT_EQ(from_a.state(), State::open);
  EXPECT_EQ(from_b.state(), State::open);
}

TEST_F(SessionsTest, AnAcceptanceMayCrossTheRequestersAbort) {
  Conversation& mine = a.request();
  settle();
  a.abort(mine);
  const Conversation& theirs = b.accept();
  settle();
  EXPECT_TRUE(mine.ended());
  EXPECT_EQ(theirs.error(), Errc::peer_failed);
}

TEST_F(SessionsTest, BothEndsMayAbortAtOnce) {
  const auto [mine, theirs] = converse();
  a.send(mine, {}, payload);
  b.send(theirs, {}, payload);
  a.abort(mine);
  b.abort(theirs);
  settle();
  EXPECT_TRUE(a.session.numbered().remove(mine));
  EXPECT_TRUE(b.session.numbered().remove(theirs));
}

TEST_F(SessionsTest, BothEndsMayCloseAtOnceAndLoseNothing) {
  const auto [mine, theirs] = converse();
  const Operation& received = b.receive(1, buffer);
  a.send(mine, {.tag = 1}, payload);
  const Operation& closed_here = a.close(mine);
  const Operation& closed_there = b.close(theirs);
  settle();
  EXPECT_EQ(outcome(closed_here), no_error);
  EXPECT_EQ(outcome(closed_there), no_error);
  EXPECT_EQ(outcome(received), no_error);
  EXPECT_EQ(buffer, payload);
  EXPECT_EQ(a.session.main().error(), no_error);
}

TEST_F(SessionsTest, FramesForAConversationThatHasEndedHereAreDroppedAndFail) {
  const auto [mine, theirs] = converse();
  const Operation& received = b.receive(1, buffer);
  b.abort(theirs);
  std::vector<const Operation*> sent;
  for (const std::size_t size : {8, 9000, 20'000}) {
    const ConstSpan bytes = ConstSpan(payload).first(size);
    sent.push_back(&a.send(mine, {.tag = 1, .options = {.until = Until::delivered}}, bytes));
    sent.push_back(&a.put(mine, std::array{Extent{0, size}}, bytes));
  }
  settle();
  for (const Operation* const each : sent) EXPECT_EQ(outcome(*each), Errc::peer_failed);
  EXPECT_FALSE(outcome(received));
  EXPECT_TRUE(all_zero(b.memory));
  EXPECT_TRUE(b.session.numbered().remove(theirs));
}

TEST_F(SessionsTest, OneConversationOutOfCreditHoldsUpNoOther) {
  Conversation& stalled = converse().first;
  Conversation& other = converse().first;
  const ConstSpan bytes = ConstSpan(payload).first(8000);
  const Operation* last = nullptr;
  for (int i = 0; i < 30; ++i) last = &a.send(stalled, {Space::active, 1}, bytes);
  const Operation& passing = a.send(other, {Space::active, 1, {.until = Until::delivered}}, bytes);
  settle();
  EXPECT_EQ(last->stage, Stage::queued);
  EXPECT_EQ(outcome(passing), no_error);

  static constexpr CallbackType ignore{[](detail::Result& /*event*/, void* /*context*/) {}};
  b.endpoint.mailbox().set_message_handler(1, {&ignore});
  b.step(a.wire);
  settle();
  EXPECT_EQ(outcome(*last), no_error);
}

TEST_F(SessionsTest, OneConversationCannotTakeTheLastIds) {
  Conversation& hoarder = converse().first;
  const auto [other, theirs] = converse();
  const Operation* last = nullptr;
  for (std::uint32_t i = 0; i < max_ids; ++i) last = &a.send(hoarder, {.tag = 1}, payload);
  const Operation& received = b.receive(2, buffer, &theirs);
  const Operation& sent = a.send(other, {.tag = 2}, payload);
  settle();
  EXPECT_EQ(last->stage, Stage::queued);
  EXPECT_EQ(outcome(sent), no_error);
  EXPECT_EQ(outcome(received), no_error);
  a.abort(hoarder);
  settle();
}

TEST_F(SessionsTest, RequestsThatWereGivenUpDoNotPileUpWhileNoHandlerRuns) {
  for (std::size_t i = 0; i < max_conversations + 10; ++i) {
    Conversation& mine = a.request();
    a.abort(mine);
    for (const Buffer& frame : std::exchange(a.wire.frames, {})) b.session.on_frame(frame);
    a.step(b.wire);
    ASSERT_TRUE(a.session.numbered().remove(mine));
  }
  EXPECT_EQ(b.operations.count_due(), max_conversations);
  settle();
  EXPECT_EQ(converse().first.state(), State::open);
}

TEST_F(SessionsTest, AConversationsEndStopsTheAnswersToItsGets) {
  const auto [mine, theirs] = converse();
  Operation& get = a.make(mine, Kind::get);
  a.session.submitter().get(mine, get, {Side::key, std::array{Extent{0, buffer.size()}}}, one_piece(buffer));
  b.wire.capacity = 1;
  b.step(a.wire);
  ASSERT_NE(b.session.outbox().next_stream(), nullptr);
  b.abort(theirs);
  EXPECT_EQ(b.session.outbox().next_stream(), nullptr);
  settle();
  EXPECT_EQ(outcome(get), Errc::peer_failed);
}

// A put that has waited for the mapping of a large region. Its extents are in reverse, and uneven.
struct QueuedCopyTest : SessionsTest {
  static constexpr std::size_t size = 10 << 20;
  static constexpr std::size_t split = (3 << 20) + 5;

  void SetUp() override {
    a.wire.shared_file = b.wire.shared_file = &file;
    const std::array extents{Extent{size - split, split}, Extent{0, size - split}};
    a.session.submitter().put(a.session.main(), put, {region->key, extents, true}, one_piece(source),
                              PutMode::delivered);
    b.step(a.wire);
    a.step(b.wire);
    ASSERT_FALSE(outcome(put)) << "one turn has copied it all";
    ASSERT_LT(put.cursor.left(), size);
  }
  void close_region() {
    b.resources.regions.remove(*region);
    Registry::close(*region);
  }

  Fd file;
  const Data source = pattern(size, 3);
  LocalRegion* const region = &b.registry->allocate(size, may_write, b.resources.log);
  Operation& put = a.make(a.session.main(), Kind::put);
};

TEST_F(QueuedCopyTest, TakesSeveralTurns) {
  settle();
  EXPECT_EQ(outcome(put), no_error);
  EXPECT_EQ(std::memcmp(region->window.at(size - split), source.data(), split), 0);
  EXPECT_EQ(std::memcmp(region->window.at(0), source.data() + split, size - split), 0);
  close_region();
}

TEST_F(QueuedCopyTest, FailsIfTheRegionClosesBetweenThem) {
  close_region();
  settle();
  EXPECT_EQ(outcome(put), Errc::access_denied);
}

// Byte by byte, so that each list takes several frames.
std::vector<Extent> single_bytes(std::uint64_t start, std::size_t count) {
  std::vector<Extent> extents(count);
  for (Extent& extent : extents) extent = {start++, 1};
  return extents;
}

TEST_F(SessionsTest, LongListsOfTwoConversationsDoNotMixInAFullChannel) {
  const std::array both{&converse().first, &converse().first};
  a.wire.capacity = 1;
  std::vector<const Operation*> puts;
  for (std::size_t at = 0; at < 4000; at += 1000) {
    puts.push_back(&a.put(*both[puts.size() % 2], single_bytes(at, 1000), ConstSpan(payload).subspan(at, 1000)));
  }
  settle();
  for (const Operation* const each : puts) EXPECT_EQ(outcome(*each), no_error);
  EXPECT_TRUE(has_pattern(ConstSpan(b.memory).first(4000), 1));
}

TEST_F(SessionsTest, AConversationThatEndsInTheMiddleOfAListFreesTheNext) {
  Conversation& doomed = converse().first;
  Conversation& other = converse().first;
  a.wire.capacity = 1;
  a.put(doomed, single_bytes(1000, 1000), ConstSpan(payload).first(1000));
  const Operation& put = a.put(other, single_bytes(0, 1000), ConstSpan(payload).first(1000));
  a.abort(doomed);
  settle();
  EXPECT_EQ(outcome(put), no_error);
  EXPECT_TRUE(has_pattern(ConstSpan(b.memory).first(1000), 1));
  EXPECT_TRUE(all_zero(ConstSpan(b.memory).subspan(1000)));
}

TEST_F(SessionsTest, APeerWithoutTheFeatureIsSentNothing) {
  a.session.profile().features = 0;
  EXPECT_EQ(a.request().error(), Errc::unsupported);
  EXPECT_TRUE(a.wire.frames.empty());
}

TEST_F(SessionsTest, AbsorbingMovesSendsReceivesHandlesAndConversations) {
  converse();  // takes the number that the duplicate gives its own
  b.send(b.session.main(), {.tag = 2});
  settle();
  Session duplicate(a.resources, a, a.request_mailbox());
  const PeerRef handle = duplicate.main().ref();
  const Operation& waiting = a.receive(2, {}, &duplicate.main());
  a.send(duplicate.main(), {.tag = 1, .options = {.data = 10}});
  duplicate.submitter().fence(duplicate.main());
  a.send(duplicate.main(), {.tag = 1, .options = {.data = 11}});
  Operation& flush = a.make(duplicate.main(), Kind::flush);
  duplicate.submitter().flush(duplicate.main(), flush);
  Conversation& moved = duplicate.request(a.request_mailbox(), pattern(3, 2));
  a.send(moved, {.tag = 3});

  a.session.absorb(duplicate);
  EXPECT_TRUE(duplicate.main().ended());
  EXPECT_EQ(find_conversation(handle), &a.session.main());
  EXPECT_EQ(outcome(waiting), no_error);
  settle();
  EXPECT_EQ(outcome(flush), no_error);
  EXPECT_EQ(b.receive(1, {}).data, 10U);
  EXPECT_EQ(b.receive(1, {}).data, 11U);
  EXPECT_EQ(b.private_data(*b.offers.at(1)), pattern(3, 2));
  Conversation& theirs = b.accept();
  settle();
  EXPECT_EQ(outcome(b.receive(3, {}, &theirs)), no_error);
}

TEST(NumberedFrames, AMalformedOneFailsThePeer) {
  // The frame is for conversation `number` of the sender, and its header is zeros after `start`.
  const auto numbered = [](const std::string& number, const std::string& start) {
    std::string frame = hex("13000000" + number + "000000" + start);
    frame.resize(sizeof(NumberPrefix) + sizeof(FrameHeader));
    return frame;
  };
  const std::string request = numbered("02", "14");
  const std::string end = numbered("02", "16 00 0600");
  struct Case {
    std::vector<std::string> frames;  // only the last is wrong
    std::string_view cause;
    Features features = feature_conversations;
  };
  const std::vector<Case> cases = {
      {{request}, "unknown type", 0},
      {{request.substr(sizeof(NumberPrefix))}, "unknown type"},
      {{request.substr(0, request.size() - 1)}, "shorter than its header"},
      {{request + std::string(max_private_data + 1, 'x')}, "too much data"},
      {{numbered("00", "14")}, "wrong number"},
      {{numbered("03", "14")}, "wrong number"},
      {{request, request}, "wrong number"},
      {{numbered("02", "01")}, "no connection"},
      {{request, end, end}, "no connection"},
      {{request, numbered("02", "01")}, "not open"},
      {{request, numbered("02", "15")}, "out of turn"},
      {{request, numbered("02", "16 00 ffff")}, "error code"},
  };
  for (const Case& each : cases) {
    SCOPED_TRACE(&each - cases.data());
    Side side;
    side.session.profile().features = each.features;
    for (const std::string& frame : each.frames) {
      EXPECT_FALSE(side.session.main().ended());
      side.session.on_frame(std::as_bytes(std::span(frame)));
    }
    EXPECT_EQ(side.session.main().error(), Errc::peer_failed);
    EXPECT_NE(side.session.main().cause().find(each.cause), std::string::npos) << side.session.main().cause();
    EXPECT_FALSE(side.session.numbered().any_live());
  }
}

}  // namespace
}  // namespace weft::test

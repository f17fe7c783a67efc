// Responder: a peer's accesses are checked before a byte moves, and answered once.
#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

struct ResponderTest : WithConversation {
  void transfer(FrameType type, std::uint32_t id, const std::vector<Extent>& extents, ConstSpan payload = {}) {
    const FrameHeader header{type, payload.empty() ? std::uint8_t{0} : access_flag::whole,
                             static_cast<std::uint16_t>(extents.size()), id, key};
    responder.on_transfer(conversation, header, Writer().raw(std::as_bytes(std::span(extents))).raw(payload).take());
  }
  CachedRegion& cached() { return *resources.regions.find(*registry, key); }
  void TearDown() override {
    responder.abort_all();
    EXPECT_EQ(cached().streams, 0U);
    EXPECT_FALSE(operations.any_alive());
  }

  Responder responder{resources, outbox, counters};
};

TEST_F(ResponderTest, OneWrongExtentStopsTheWholePut) {
  transfer(FrameType::put, 0, {{0, 8}, {memory.size() - 7, 8}}, pattern(16, 1));
  EXPECT_EQ(error_in(wire.take()), Errc::out_of_range);
  EXPECT_TRUE(all_zero(memory));
  transfer(FrameType::put, 0, {{0, 8}, {8, 8}}, pattern(16, 1));
  EXPECT_EQ(error_in(wire.take()), no_error);
  transfer(FrameType::get, 0, {{0, 16}});
  EXPECT_EQ(wire.take().body, pattern(16, 1));
}

TEST_F(ResponderTest, AConversationThatHasEndedReachesNoRegion) {
  conversation.end(Errc::peer_closed, "it was told to");
  transfer(FrameType::put, 0, {{0, 8}}, pattern(8, 1));
  EXPECT_EQ(error_in(wire.take()), Errc::access_denied);
  EXPECT_TRUE(all_zero(memory));
}

TEST_F(ResponderTest, AClosingRegionEndsRepliesAtOnceAndPutsAtTheirLastByte) {
  transfer(FrameType::put, 1, {{0, 20'000}});
  transfer(FrameType::get, 2, {{0, 20'000}});
  responder.withdraw(cached());
  EXPECT_EQ(responder.put_target(1)->left(), 0U);
  EXPECT_EQ(wire.take().id, 2U);
  responder.on_bulk(1, 19'999);
  EXPECT_TRUE(wire.frames.empty());
  responder.on_bulk(1, 1);
  EXPECT_EQ(error_in(wire.take()), Errc::access_denied);
}

TEST_F(ResponderTest, AnAbortIsAnsweredOnlyWhileItsIdIsOpen) {
  transfer(FrameType::put, 1, {{0, 20'000}});
  transfer(FrameType::get, 2, {{0, 20'000}});
  for (const std::uint32_t id : {1, 2, 1, 2}) responder.on_abort(id);
  EXPECT_EQ(wire.take_types(), (Types{FrameType::done, FrameType::done}));
}

TEST_F(ResponderTest, APeerMayNotExceedItsWindow) {
  for (std::uint32_t id = 0; id < access_window; ++id) transfer(FrameType::put, id, {{0, 1}});
  EXPECT_THROW(transfer(FrameType::put, access_window, {{0, 1}}), ProtocolError);
}

}  // namespace
}  // namespace weft::test

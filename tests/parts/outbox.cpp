// Outbox: control frames keep their order through a full channel, and streams leave in fragments.
#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

struct OutboxTest : WithOutbox {
  Outbox::Lane lane;
};

TEST_F(OutboxTest, ControlFramesNeverOvertakeTheBacklog) {
  const Data body = pattern(5, 1);
  wire.capacity = 0;
  for (std::uint32_t id = 0; id < 5; ++id) outbox.control(2 * id, {.type = FrameType::done, .id = id}, body);
  wire.capacity = 1;
  outbox.control(10, {.type = FrameType::done, .id = 5}, body);
  EXPECT_TRUE(wire.frames.empty());
  for (std::uint32_t id = 0; id < 6; ++id) {
    ASSERT_EQ(outbox.drain_backlog(), 1U);
    const Wire::Frame frame = wire.take();
    EXPECT_EQ(frame.id, id);
    EXPECT_EQ(frame.number, 2 * id);
    EXPECT_EQ(frame.body, body);
  }
  EXPECT_FALSE(outbox.has_backlog());
}

TEST_F(OutboxTest, ControlFramesAreDroppedOnceThePathsHaveClosed) {
  paths.close();
  outbox.answer(1, no_error);
  EXPECT_TRUE(wire.frames.empty());
  EXPECT_FALSE(outbox.has_backlog());
}

TEST_F(OutboxTest, AStreamResumesAfterAFullChannelAndEndsOnce) {
  const Data payload = pattern((2 * max_inline) + 1, 2);
  Operation stream(nullptr, Kind::send);
  stream.id = 9;
  stream.size = payload.size();
  stream.set_buffers(one_piece(payload));
  outbox.start_stream(lane, stream);
  wire.capacity = 1;
  Data arrived;
  for (int fragment = 0; fragment < 3; ++fragment) {
    EXPECT_EQ(outbox.next_stream(), &stream);
    ASSERT_EQ(outbox.pump_streams([](Operation& ended) { ended.unlink(); }), 1U);
    const Wire::Frame frame = wire.take();
    EXPECT_EQ(frame.id, 9U);
    arrived.insert(arrived.end(), frame.body.begin(), frame.body.end());
  }
  EXPECT_EQ(outbox.next_stream(), nullptr);
  EXPECT_EQ(arrived, payload);
}

TEST_F(OutboxTest, OneTurnDoesNotSendAllOfALongStream) {
  const Data payload(1 << 20);
  Operation reply(nullptr, Kind::reply);
  reply.id = 3;
  reply.set_buffers(one_piece(payload));
  outbox.start_stream(lane, reply);
  outbox.pump_streams([](Operation& ended) { ended.unlink(); });
  EXPECT_NE(reply.cursor.left(), 0U);
  EXPECT_EQ(wire.take().id, 3 | reply_stream);
}

TEST_F(OutboxTest, AStreamWaitsForOnlyOneOfAnotherConversations) {
  const Data payload(100);
  Outbox::Lane other;
  std::deque<Operation> streams;
  for (std::uint32_t id = 0; id < 6; ++id) {
    Operation& stream = streams.emplace_back(nullptr, Kind::send);
    stream.id = id;
    stream.set_buffers(one_piece(payload));
    outbox.start_stream(id < 4 ? lane : other, stream);
  }
  outbox.pump_streams([](Operation& ended) { ended.unlink(); });
  for (const std::uint32_t id : {0, 4, 1, 5, 2, 3}) EXPECT_EQ(wire.take().id, id);
}

}  // namespace
}  // namespace weft::test

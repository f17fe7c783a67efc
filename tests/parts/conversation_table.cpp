// ConversationTable: numbers, and the frames that open and end a conversation.
#include "protocol/session/conversation_table.hpp"

#include "parts/fixtures.hpp"
#include "support/hex.hpp"

namespace weft::test {
namespace {

using namespace std::string_view_literals;

struct ConversationTableTest : WithOutbox, WithResources {
  Conversation& requested(std::string_view data = "") {
    Conversation& made = table.add(endpoint.shared_mailbox(), std::as_bytes(std::span(data)));
    table.request(made);
    return made;
  }
  Conversation& offered(ConversationNumber number, ConstSpan data = {}) {
    return table.on_request(number, endpoint.shared_mailbox(), data);
  }

  ConversationTable table{resources, nullptr, outbox};
};

// A change to these bytes breaks peers of other releases.
TEST_F(ConversationTableTest, TheBytesOfItsFramesAreFixed) {
  Conversation& mine = requested("hi");
  table.on_accept(mine, {});
  outbox.control(mine.number(), {.type = FrameType::credit, .aux = 1, .value = 0x0102});
  table.send_end(mine, Errc::peer_failed);
  table.accept(offered(0x01020305), endpoint.shared_mailbox(), std::as_bytes(std::span("ok"sv)));
  table.send_end(offered(3), Errc::peer_closed, std::as_bytes(std::span("no"sv)));

  // The prefix and the sender's number; type, flags, aux, id and value; the body.
  const std::vector<std::string> expected = {
      hex("13000000 02000000  14 00 0000 00000000 0000000000000000  6869"),  // request
      hex("13000000 02000000  15 00 0000 00000000 0000000000000000"),        // the requester's accept
      hex("13000000 02000000  07 00 0100 00000000 0201000000000000"),        // a frame of version 1
      hex("13000000 02000000  16 00 0700 00000000 0000000000000000"),        // end, as an abort
      hex("13000000 05030201  15 00 0000 00000000 0000000000000000  6f6b"),  // accept
      hex("13000000 03000000  16 00 0600 00000000 0000000000000000  6e6f"),  // end, as a rejection
  };
  std::vector<std::string> written;
  written.reserve(wire.frames.size());
  for (const Buffer& frame : wire.frames)
    written.emplace_back(reinterpret_cast<const char*>(frame.data()), frame.size());
  EXPECT_EQ(written, expected);
  EXPECT_EQ(feature_conversations, 1U);
}

TEST_F(ConversationTableTest, ANumberIsInUseUntilBothEndsHaveCrossed) {
  Conversation& mine = requested();
  table.send_end(mine, Errc::peer_failed);
  table.send_end(mine, Errc::peer_failed);
  EXPECT_FALSE(table.remove(mine));
  EXPECT_EQ(&table.at(2), &mine);
  table.on_end(mine, {});
  EXPECT_EQ(wire.take_types(), (Types{FrameType::request, FrameType::end}));
  EXPECT_THROW(table.at(2), ProtocolError);
  EXPECT_TRUE(table.remove(mine));
}

TEST_F(ConversationTableTest, OneThatWasNeverRequestedEndsInSilence) {
  Conversation& mine = table.add(endpoint.shared_mailbox(), {});
  EXPECT_THROW(table.at(mine.number()), ProtocolError);
  table.send_end(mine, Errc::peer_failed);
  EXPECT_TRUE(wire.frames.empty());
  EXPECT_TRUE(table.remove(mine));
}

TEST_F(ConversationTableTest, RefusesWrongNumbersLongDataAndEarlyAcceptance) {
  Conversation& theirs = offered(3, Data(max_private_data));
  for (const ConversationNumber number : {0, 1, 2, 3}) EXPECT_THROW(offered(number), ProtocolError) << number;
  EXPECT_THROW(offered(5, Data(max_private_data + 1)), ProtocolError);
  EXPECT_THROW(table.on_accept(theirs, {}), ProtocolError);
  EXPECT_EQ(addresses_in(table.live()), std::vector{&theirs});
}

}  // namespace
}  // namespace weft::test

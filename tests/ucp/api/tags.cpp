// Tagged messages.
#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

class UcpTags : public Connected {
 protected:
  ucp_tag_message_h probe(ucp_tag_t tag, bool remove) {
    return ucp_tag_probe_nb(far, tag, exact, remove ? 1 : 0, &found);
  }

  ucp_tag_recv_info_t found{};
};
OVER_LINKS(UcpTags);

TEST_P(UcpTags, EachSizeArrivesExpectedOrNot) {
  for (const std::size_t size : sizes) {
    for (const bool expected : {true, false}) {
      SCOPED_TRACE(std::to_string(size) + (expected ? " expected" : " unexpected"));
      const Data data = pattern(size, 1);
      Data room(size + 1);
      Call send, receive;
      if (expected) receive.receive(far, size, room);
      send.send(out, size, data);
      if (!expected) {
        settle();
        receive.receive(far, size, room);
      }
      ASSERT_EQ(receive.wait(), UCS_OK);
      ASSERT_EQ(send.wait(), UCS_OK);
      EXPECT_EQ(receive.info.sender_tag, size);
      EXPECT_EQ(receive.info.length, size);
      EXPECT_EQ(intact(room, 1), size);
      EXPECT_TRUE(send.kept_the_rules() && receive.kept_the_rules());
    }
  }
}

TEST_P(UcpTags, AReceiveTakesTheOldestMessageThatItsMaskAllows) {
  const ucp_tag_t high = ucp_tag_t{1} << 63;
  for (const ucp_tag_t tag : {high | 0x11, high | 0x22, ucp_tag_t{0x32}, ucp_tag_t{0x41}})
    ASSERT_EQ(Call().send(out, tag).wait(), UCS_OK);
  settle();
  const auto taken_by = [&](ucp_tag_t tag, ucp_tag_t mask) {
    Call receive;
    EXPECT_EQ(receive.receive(far, tag, {}, mask).wait(), UCS_OK);
    return receive.info.sender_tag;
  };
  EXPECT_EQ(taken_by(0xff2, high | 0xf), 0x32U);
  EXPECT_EQ(taken_by(0x2, 0xf), high | 0x22);
  EXPECT_EQ(taken_by(0x777, 0), high | 0x11);
  EXPECT_EQ(taken_by(0x41, exact), 0x41U);
}

// As MPI_Recv does it: with a request of the caller's, and no callback.
TEST_P(UcpTags, AReceiveAmongHeldMessagesTakesItsOwnOrWaitsForIt) {
  const auto send = [&](ucp_tag_t tag) { ASSERT_EQ(Call().send(out, tag, pattern(tag, tag)).wait(), UCS_OK); };
  for (const ucp_tag_t tag : {10, 20, 300}) send(tag);
  settle();
  for (const ucp_tag_t tag : {300, 40, 10, 20, 50}) {
    Data room(1000);
    Call receive;
    void* const result =
        ucp_tag_recv_nbx(far, room.data(), room.size(), tag, exact, receive.supplied(far.context).silent());
    const bool held = tag != 40 && tag != 50;
    EXPECT_EQ(result, held ? nullptr : receive.storage());
    if (!held) send(tag);
    ASSERT_EQ(receive.start(result).wait(), UCS_OK);
    ASSERT_EQ(ucp_tag_recv_request_test(receive.storage(), &found), UCS_OK);
    EXPECT_EQ(found.sender_tag, tag);
    ASSERT_EQ(found.length, tag);
    EXPECT_EQ(intact(std::span(room).first(tag), tag), tag);
  }
}

TEST_P(UcpTags, ASmallMessageDoesNotOvertakeALargeOne) {
  const Data data = pattern(large, 1);
  Data rooms[2] = {Data(large), Data(large)};
  Call first, second, receives[2];
  first.send(out, 1, data);
  second.send(out, 1);
  for (const int i : {0, 1}) ASSERT_EQ(receives[i].receive(far, 1, rooms[i]).wait(), UCS_OK);
  EXPECT_EQ(receives[0].info.length, large);
  EXPECT_EQ(receives[1].info.length, 0U);
  EXPECT_EQ(first.wait(), UCS_OK);
}

TEST_P(UcpTags, AWorkerSendsToItself) {
  const Endpoint loop(near, near.worker);
  for (const std::size_t size : sizes) {
    const Data data = pattern(size, 1);
    Data room(size);
    Call send;
    send.send(loop, 1, data);
    ASSERT_EQ(Call().receive(near, 1, room).wait(), UCS_OK);
    EXPECT_EQ(send.wait(), UCS_OK);
    EXPECT_TRUE(room == data) << size;
  }
}

TEST_P(UcpTags, ASynchronousSendWaitsForItsReceiveAndNotForAProbe) {
  Call send;
  send.send_sync(out, 1);
  settle();
  ucp_tag_message_h message = probe(1, true);
  ASSERT_NE(message, nullptr);
  settle();
  EXPECT_FALSE(send.done());
  Operation receive;
  EXPECT_EQ(receive.start(ucp_tag_msg_recv_nbx(far, nullptr, 0, message, receive.receiving())).wait(), UCS_OK);
  EXPECT_EQ(send.wait(), UCS_OK);
}

TEST_P(UcpTags, AProbeLeavesAMessageUnlessItRemovesIt) {
  for (const std::size_t size : {std::size_t{10}, large}) {
    EXPECT_EQ(probe(1, false), nullptr);
    const Data data = pattern(size, 1);
    Call send;
    send.send(out, 1, data);
    until([&] { return probe(1, false) != nullptr; });
    EXPECT_EQ(std::pair(found.sender_tag, found.length), std::pair(ucp_tag_t{1}, size));
    EXPECT_EQ(probe(2, true), nullptr);
    ucp_tag_message_h message = probe(1, true);
    ASSERT_NE(message, nullptr);
    EXPECT_EQ(probe(1, false), nullptr);

    Data room(size);
    Operation receive;
    EXPECT_EQ(receive.start(ucp_tag_msg_recv_nbx(far, room.data(), size, message, receive.receiving())).wait(), UCS_OK);
    EXPECT_EQ(receive.info.length, size);
    EXPECT_TRUE(room == data);
    EXPECT_EQ(send.wait(), UCS_OK);
  }
}

TEST_P(UcpTags, TruncationFailsOnlyTheReceiveWhichStillLearnsTheTag) {
  for (const std::size_t size : {std::size_t{100}, large}) {
    for (const bool expected : {true, false}) {
      const Data data = pattern(size, 1);
      Data room(size);
      const auto half = std::span(room).first(size / 2);
      Call send, receive;
      receive.deferred();
      if (expected) receive.receive(far, 0, {half}, 0x1000);
      send.send(out, 7, data);
      settle();
      if (!expected) receive.receive(far, 0, {half}, 0x1000);
      EXPECT_EQ(receive.wait(), UCS_ERR_MESSAGE_TRUNCATED);
      EXPECT_EQ(receive.info.sender_tag, 7U);
      EXPECT_TRUE(all_zero(std::span(room).subspan(size / 2)));
      EXPECT_EQ(send.wait(), UCS_OK);
    }
  }
}

TEST_P(UcpTags, CancelRunsTheCallbackBeforeItReturns) {
  Call cancelled, next;
  cancelled.receive(far, 1);
  next.receive(far, 1);
  ucp_request_cancel(far, cancelled.request());
  EXPECT_EQ(cancelled.calls, 1);
  EXPECT_EQ(cancelled.status, UCS_ERR_CANCELED);
  EXPECT_EQ(ucp_request_check_status(cancelled.request()), UCS_ERR_CANCELED);
  ucp_request_cancel(far, cancelled.request());
  ASSERT_EQ(Call().send(out, 1).wait(), UCS_OK);
  EXPECT_EQ(next.wait(), UCS_OK);
  EXPECT_EQ(cancelled.calls, 1);
}

TEST_P(UcpTags, CancelLeavesASendAndAMatchedReceiveAlone) {
  const Data data = pattern(large, 1);
  Data room(large);
  Call send, receive;
  send.send(out, 1, data);
  settle();
  receive.deferred();
  receive.receive(far, 1, room);
  ucp_request_cancel(near, send.request());
  ucp_request_cancel(far, receive.request());
  EXPECT_EQ(receive.wait(), UCS_OK);
  EXPECT_EQ(send.wait(), UCS_OK);
  EXPECT_TRUE(room == data);
}

TEST_P(UcpTags, ThousandsOfUnexpectedMessagesKeepTheirOrder) {
  std::vector<std::uint64_t> numbers(scaled(20'000));
  std::vector<Call> sends(numbers.size());
  for (std::size_t i = 0; i < numbers.size(); ++i) sends[i].send(out, 1, numbers[i] = i);
  for (const std::uint64_t expected : numbers) {
    std::uint64_t number = 0;
    ASSERT_EQ(Call().receive(far, 1, number).wait(), UCS_OK);
    ASSERT_EQ(number, expected);
  }
  for (Call& send : sends) ASSERT_EQ(send.wait(), UCS_OK);
}

}  // namespace
}  // namespace weft::test::ucx

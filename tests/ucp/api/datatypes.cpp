// Contiguous, vector and generic datatypes, in each kind of message.
#include "front/ucp/ucx.hpp"
#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

constexpr Layout layouts[] = {Layout::bytes, Layout::words, Layout::iov, Layout::generic};

class UcpDatatypes : public Connected {
 protected:
  // `carry` moves one buffer into another, and is given each layout on each side.
  static void try_each(const std::function<void(Buffer&, Buffer&)>& carry) {
    std::uint64_t seed = 0;
    for (const std::size_t size : {std::size_t{4}, std::size_t{1000}, 100 * kib, 300 * kib}) {
      for (const Layout from : layouts) {
        for (const Layout to : layouts) {
          Buffer data(from, size, ++seed);
          Buffer room(to, size, ++seed);
          SCOPED_TRACE(seed);
          carry(data, room);
          EXPECT_TRUE(room.contents() == data.contents());
          EXPECT_EQ(std::pair(data.unfinished, room.unfinished), std::pair(0, 0));
        }
      }
    }
  }
};
OVER_LINKS(UcpDatatypes);

TEST_P(UcpDatatypes, InTaggedMessages) {
  try_each([&](Buffer& data, Buffer& room) {
    Call send;
    send.send(out, 1, data);
    EXPECT_EQ(Call().receive(far, 1, room).wait(), UCS_OK);
    EXPECT_EQ(send.wait(), UCS_OK);
  });
}

TEST_P(UcpDatatypes, InActiveMessages) {
  for (const std::uint32_t protocol : {UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV}) {
    try_each([&](Buffer& data, Buffer& room) {
      Call fetch;
      const auto take = [&](const Handler::Message& message) {
        fetch.fetch(far, message.data, room);
        return UCS_OK;
      };
      const Handler handler(far, 1, take, UCP_AM_FLAG_PERSISTENT_DATA);
      EXPECT_EQ(Call().flagged(protocol).send_active(out, 1, data).wait(), UCS_OK);
      until([&] { return handler.calls == 1; });
      EXPECT_EQ(fetch.wait(), UCS_OK);
    });
  }
}

TEST_P(UcpDatatypes, InStreams) {
  try_each([&](Buffer& data, Buffer& room) {
    Call write;
    write.write(out, data);
    EXPECT_EQ(Call().read_all(back, room).wait(), UCS_OK);
    EXPECT_EQ(write.wait(), UCS_OK);
  });
}

TEST_P(UcpDatatypes, AVectorMayHaveMorePiecesThanASystemCallTakes) {
  Data data = pattern(100 * 5000, 1), room(data.size());
  const auto cut = [](Data& bytes, std::size_t size) {
    std::vector<ucp_dt_iov_t> pieces;
    for (std::size_t at = 0; at < bytes.size(); at += size) pieces.push_back({&bytes[at], size});
    return pieces;
  };
  const auto from = cut(data, 100), to = cut(room, 125);
  Operation send, receive;
  send.start(ucp_tag_send_nbx(out, from.data(), from.size(), 1, send.type(ucp_dt_make_iov()).sending()));
  receive.start(ucp_tag_recv_nbx(far, const_cast<ucp_dt_iov_t*>(to.data()), to.size(), 1, exact,
                                 receive.type(ucp_dt_make_iov()).receiving()));
  EXPECT_EQ(receive.wait(), UCS_OK);
  EXPECT_EQ(send.wait(), UCS_OK);
  EXPECT_TRUE(room == data);
}

TEST_P(UcpDatatypes, AGenericOneIsFinishedAfterACancelOrATruncation) {
  Buffer room(Layout::generic, 10, 1);
  Call cancelled;
  ucp_request_cancel(far, cancelled.receive(far, 1, room).request());
  EXPECT_EQ(cancelled.status, UCS_ERR_CANCELED);
  EXPECT_EQ(room.unfinished, 0);
  ASSERT_EQ(Call().send(out, 1, Data(11)).wait(), UCS_OK);
  EXPECT_EQ(Call().receive(far, 1, room).wait(), UCS_ERR_MESSAGE_TRUNCATED);
  EXPECT_EQ(room.unfinished, 0);
}

// The receiver makes no call until the send has ended, so Weft's own thread has moved the message.
TEST_P(UcpDatatypes, AGenericOneRunsOnlyInTheProgramsOwnCalls) {
  Buffer data(Layout::generic, large, 1), room(Layout::generic, large, 2);
  Call send, receive;
  receive.receive(far, 1, room);
  send.send_sync(out, 1, data);
  while (!send.done()) ucp_worker_progress(near);
  EXPECT_EQ(receive.wait(), UCS_OK);
  EXPECT_TRUE(room.contents() == data.contents());
  EXPECT_FALSE(data.used_by_another_thread || room.used_by_another_thread);
}

TEST(UcpDatatypeQuery, GivesThePackedSize) {
  for (const Layout layout : layouts) {
    Buffer buffer(layout, 1000, 1);
    ucp_datatype_attr_t attr{.field_mask = ucp::newer::datatype_attr_packed_size | ucp::newer::datatype_attr_buffer |
                                           ucp::newer::datatype_attr_count,
                             .buffer = buffer.address(),
                             .count = buffer.count()};
    ASSERT_EQ(ucp_dt_query(buffer.type(), &attr), UCS_OK);
    EXPECT_EQ(attr.packed_size, 1000U);
    EXPECT_EQ(buffer.unfinished, 0);
  }
}

}  // namespace
}  // namespace weft::test::ucx

// Byte streams.
#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

class UcpStreams : public Connected {
 protected:
  std::vector<ucp_stream_poll_ep_t> poll(std::size_t most) {
    std::vector<ucp_stream_poll_ep_t> ready(most);
    ready.resize(ucp_stream_worker_poll(far, ready.data(), most, 0));
    return ready;
  }

  const Data data = pattern(large, 1);
  const std::span<const std::byte> all = data;
};
OVER_LINKS(UcpStreams);

TEST_P(UcpStreams, WritesAndReadsAreCutAnywhere) {
  const std::size_t write_cuts[] = {0, 1, 1, 70'000, 70'003, 3 * mib, large};
  const std::size_t read_cuts[] = {0, 2, 65'536, 200'000, 200'001, large - 1, large};
  Data room(large);
  Call writes[6], reads[6];
  const auto read = [&](int i) {
    reads[i].read_all(back, {std::span(room).subspan(read_cuts[i], read_cuts[i + 1] - read_cuts[i])});
  };
  for (int i = 0; i < 3; ++i) read(i);
  for (int i = 0; i < 6; ++i) writes[i].write(out, all.subspan(write_cuts[i], write_cuts[i + 1] - write_cuts[i]));
  ASSERT_EQ(reads[2].wait(), UCS_OK);
  for (int i = 3; i < 6; ++i) read(i);
  for (int i = 0; i < 6; ++i) {
    EXPECT_EQ(reads[i].wait(), UCS_OK);
    EXPECT_EQ(reads[i].info.length, read_cuts[i + 1] - read_cuts[i]);
    EXPECT_EQ(writes[i].wait(), UCS_OK);
  }
  EXPECT_TRUE(room == data);
}

TEST_P(UcpStreams, OnlyWaitAllWaitsForAFullBuffer) {
  Data room(100);
  Call some, whole;
  some.read_some(back, room);
  ASSERT_EQ(Call().write(out, {}).wait(), UCS_OK);
  settle();
  EXPECT_FALSE(some.done());
  ASSERT_EQ(Call().write(out, all.first(10)).wait(), UCS_OK);
  EXPECT_EQ(some.wait(), UCS_OK);
  EXPECT_EQ(some.info.length, 10U);

  whole.read_all(back, room);
  ASSERT_EQ(Call().write(out, all.first(99)).wait(), UCS_OK);
  settle();
  std::size_t length = 0;
  EXPECT_EQ(ucp_stream_recv_request_test(whole.request(), &length), UCS_INPROGRESS);
  ASSERT_EQ(Call().write(out, all.subspan(99, 5)).wait(), UCS_OK);
  EXPECT_EQ(whole.wait(), UCS_OK);
  EXPECT_EQ(ucp_stream_recv_request_test(whole.request(), &length), UCS_OK);
  EXPECT_EQ(length, 100U);
  EXPECT_TRUE(has_pattern(room, 1));
}

TEST_P(UcpStreams, AReadEndsOnlyAtAWholeElement) {
  Buffer room(Layout::words, 40, 0);
  Call read;
  read.read_some(back, room);
  ASSERT_EQ(Call().write(out, all.first(3)).wait(), UCS_OK);
  settle();
  EXPECT_FALSE(read.done());
  ASSERT_EQ(Call().write(out, all.subspan(3, 5)).wait(), UCS_OK);
  EXPECT_EQ(read.wait(), UCS_OK);
  EXPECT_EQ(read.info.length, 8U);
}

TEST_P(UcpStreams, AReadTakesTheWholeElementsOfWhatHasArrived) {
  ASSERT_EQ(Call().write(out, all.first(10)).wait(), UCS_OK);
  settle();
  Buffer room(Layout::words, 40, 0);
  Call read;
  read.read_some(back, room);
  settle();
  ASSERT_TRUE(read.done());
  EXPECT_EQ(read.info.length, 8U);
}

TEST_P(UcpStreams, BorrowedDataStaysUntilItIsReleased) {
  std::size_t length = 0;
  EXPECT_EQ(ucp_stream_recv_data_nb(back, &length), nullptr);
  Call write;
  write.write(out, all.first(300'000));
  Data seen(3);
  ASSERT_EQ(Call().read_all(back, seen).wait(), UCS_OK);
  std::vector<std::span<std::byte>> borrowed;
  for (std::size_t total = seen.size(); total < 300'000; total += length) {
    void* piece = nullptr;
    until([&] { return (piece = ucp_stream_recv_data_nb(back, &length)) != nullptr; });
    ASSERT_FALSE(UCS_PTR_IS_ERR(piece));
    borrowed.emplace_back(static_cast<std::byte*>(piece), length);
  }
  for (int i = 0; i < 100; ++i) ASSERT_EQ(Call().send(out, 1, Data(30'000)).wait(), UCS_OK);
  settle();
  for (const auto piece : borrowed) {
    seen.insert(seen.end(), piece.begin(), piece.end());
    ucp_stream_data_release(back, piece.data());
  }
  EXPECT_EQ(intact(seen, 1), 300'000U);
}

TEST_P(UcpStreams, EachPairOfEndpointsHasItsOwnAndAPollNamesThoseWithNewData) {
  const Endpoint second_out(near, far.worker), second_back(far, near.worker);
  EXPECT_TRUE(poll(4).empty());
  ASSERT_EQ(Call().write(second_out, 2).wait(), UCS_OK);
  ASSERT_EQ(Call().write(out, 1).wait(), UCS_OK);
  ucx::settle(second_out, far);
  settle();
  const std::pair<const Endpoint*, std::uint64_t> arrivals[] = {{&second_back, 2}, {&back, 1}};
  for (const auto& [endpoint, expected] : arrivals) {
    const auto ready = poll(1);
    ASSERT_EQ(ready.size(), 1U);
    EXPECT_EQ(ready[0].ep, *endpoint);
    EXPECT_EQ(ready[0].user_data, endpoint);
    std::uint64_t word = 0;
    EXPECT_EQ(Call().read_all(*endpoint, word).status, UCS_OK);
    EXPECT_EQ(word, expected);
  }
  EXPECT_TRUE(poll(4).empty());
}

TEST_P(UcpStreams, DataWaitsForAnEndpointThatIsYetToBeCreated) {
  const Endpoint early(near, far.worker);
  ASSERT_EQ(Call().write(early, 42).wait(), UCS_OK);
  ucx::settle(early, far);
  EXPECT_TRUE(poll(4).empty());
  const Endpoint late(far, near.worker);
  EXPECT_EQ(poll(4).size(), 1U);
  std::uint64_t word = 0;
  EXPECT_EQ(Call().read_all(late, word).wait(), UCS_OK);
  EXPECT_EQ(word, 42U);
}

TEST_P(UcpStreams, AWorkerWritesToItselfOrWithNoLoopbackToItsOtherEndpoint) {
  std::uint64_t word = 0;
  const Endpoint loop(near, near.worker);
  ASSERT_EQ(Call().write(loop, 1).wait(), UCS_OK);
  EXPECT_EQ(Call().read_all(loop, word).wait(), UCS_OK);

  const Node lone;
  const std::string address = lone.worker.address();
  ucp_ep_params_t params = to_worker(address);
  params.field_mask |= UCP_EP_PARAM_FIELD_FLAGS;
  params.flags = UCP_EP_PARAMS_FLAGS_NO_LOOPBACK;
  const Endpoint first(lone, params), second(lone, params);
  ASSERT_EQ(Call().write(first, 2).wait(), UCS_OK);
  ucx::settle(first, lone);
  ASSERT_EQ(Call().read_all(second, word).status, UCS_OK);
  EXPECT_EQ(word, 2U);
}

TEST_P(UcpStreams, GoOnAfterADatatypeHasThrown) {
  Buffer room(Layout::generic, 8, 1);
  room.on_unpack = [] { throw Thrown(); };
  Call read;
  read.read_all(back, room);
  Call write;
  write.write(out, all.first(9));
  EXPECT_THROW(read.wait(), Thrown);
  EXPECT_EQ(room.unfinished, 0);
  EXPECT_EQ(write.wait(), UCS_OK);
  settle();
  EXPECT_EQ(poll(1).size(), 1U);
}

// The first read's callback runs when the second has its bytes too, but its program does not know of them yet.
TEST_P(UcpStreams, NoReadOvertakesOneWhoseCallbackIsDue) {
  std::byte rooms[4]{};
  Operation polled;
  std::vector<int> order;
  Call reads[3];
  reads[0].then = [&] {
    order.push_back(0);
    std::size_t length = 0;
    EXPECT_EQ(ucp_stream_recv_data_nb(back, &length), nullptr);
    EXPECT_TRUE(poll(1).empty());
    if (reads[2].read_all(back, {std::span(rooms + 2, 1)}).request() == nullptr) order.push_back(2);
    EXPECT_FALSE(polled.start(ucp_stream_recv_nbx(back, rooms + 3, 1, &length, polled.silent())).done());
  };
  for (const int i : {1, 2}) reads[i].then = [&, i] { order.push_back(i); };
  for (const int i : {0, 1}) reads[i].read_all(back, {std::span(rooms + i, 1)});
  ASSERT_EQ(Call().write(out, all.first(5)).wait(), UCS_OK);
  until([&] { return order.size() == 3; });
  EXPECT_EQ(polled.wait(), UCS_OK);
  EXPECT_EQ(order, (std::vector{0, 1, 2}));
  EXPECT_TRUE(has_pattern(rooms, 1));
  EXPECT_EQ(poll(1).size(), 1U);
}

}  // namespace
}  // namespace weft::test::ucx

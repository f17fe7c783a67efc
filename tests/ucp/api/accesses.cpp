// Puts, gets and atomics, with fences and flushes.
#include <cstring>

#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

// The parameter is the link, and whether the memory is allocated.
class UcpAccesses : public testing::TestWithParam<std::tuple<std::string, bool>> {
  Setting links_{"WEFT_LINKS", std::get<0>(GetParam())};
  Pages pages_{large + 8};

 protected:
  template <class Word>
  Word word_at(std::size_t offset) const {
    return peek_word<Word>(far, bytes.subspan(offset));
  }
  template <class Word>
  void try_each_atomic();

  Node near, far;
  Endpoint out{near, far.worker};
  Memory memory{far.context, std::get<1>(GetParam()) ? allocation(large + 8) : mapping(pages_.bytes())};
  std::span<std::byte> bytes = memory.bytes();
  std::uint64_t base = memory.base();
  Key key{out, memory.packed_key()};
};
INSTANTIATE_TEST_SUITE_P(, UcpAccesses, testing::Combine(testing::Values("shm", "tcp"), testing::Bool()),
                         [](const auto& each) {
                           return (std::get<1>(each.param) ? "allocated_" : "mapped_") + std::get<0>(each.param);
                         });

TEST_P(UcpAccesses, EachSizeIsPutAndGotAtAnOddAddress) {
  for (const std::size_t size : sizes) {
    ASSERT_EQ(Call().put(out, pattern(size, size), base + 3, key).wait(), UCS_OK);
    ASSERT_EQ(out.flush(), UCS_OK);
    EXPECT_TRUE(has_pattern(peek(far, bytes.subspan(3, size)), size)) << size;
    EXPECT_TRUE(all_zero(peek(far, bytes.first(3))) && all_zero(peek(far, bytes.subspan(3 + size, 5)))) << size;
    Data room(size);
    ASSERT_EQ(Call().get(out, room, base + 3, key).wait(), UCS_OK);
    EXPECT_TRUE(has_pattern(room, size)) << size;
  }
}

TEST_P(UcpAccesses, AVectorIsPutAndGot) {
  Buffer data(Layout::iov, 100'000, 1), room(Layout::iov, 100'000, 3);
  ASSERT_GT(std::min(data.count(), room.count()), 1U);
  ASSERT_EQ(Call().put(out, data, base, key).wait(), UCS_OK);
  ASSERT_EQ(out.flush(), UCS_OK);
  ASSERT_EQ(Call().get(out, room, base, key).wait(), UCS_OK);
  EXPECT_TRUE(has_pattern(room.contents(), 1));
}

template <class Word>
void UcpAccesses::try_each_atomic() {
  const Word start = ~Word{0} - 5, operand = 0xc, other = 77;
  const std::pair<ucp_atomic_op_t, Word> results[] = {{UCP_ATOMIC_OP_ADD, 6},
                                                      {UCP_ATOMIC_OP_AND, start & operand},
                                                      {UCP_ATOMIC_OP_OR, start | operand},
                                                      {UCP_ATOMIC_OP_XOR, start ^ operand},
                                                      {UCP_ATOMIC_OP_SWAP, operand},
                                                      {UCP_ATOMIC_OP_CSWAP, start}};
  const auto word = [&] { return word_at<Word>(sizeof(Word)); };
  const std::uint64_t at = base + sizeof(Word);
  for (const auto& [code, after] : results) {
    for (const bool fetches : {true, false}) {
      if (!fetches && (code == UCP_ATOMIC_OP_SWAP || code == UCP_ATOMIC_OP_CSWAP)) continue;
      SCOPED_TRACE(code);
      poke(far, bytes.subspan(sizeof(Word)), std::as_bytes(std::span(&start, 1)));
      Word reply = other;
      ASSERT_EQ(Call().atomic(out, code, operand, at, key, fetches ? &reply : nullptr).wait(), UCS_OK);
      ASSERT_EQ(out.flush(), UCS_OK);
      EXPECT_EQ(word(), after);
      EXPECT_EQ(reply, fetches ? start : other);
    }
  }
  Word reply = other;
  ASSERT_EQ(Call().atomic(out, UCP_ATOMIC_OP_CSWAP, start, at, key, &reply).wait(), UCS_OK);
  EXPECT_EQ(std::pair(word(), reply), std::pair(other, start));
  EXPECT_EQ(word_at<Word>(0) | word_at<Word>(2 * sizeof(Word)), 0U);
}

TEST_P(UcpAccesses, EachAtomicOf32Bits) { try_each_atomic<std::uint32_t>(); }

TEST_P(UcpAccesses, EachAtomicOf64Bits) { try_each_atomic<std::uint64_t>(); }

TEST_P(UcpAccesses, AFlushOfTheWorkerCompletesCallsWithNoRequestOnEveryEndpoint) {
  const Worker sibling(far.context);
  const Endpoint second(near, sibling);
  const Key second_key(second, memory.packed_key());
  const std::size_t count = scaled(5000);
  const Data data = pattern(2 * mib, 1);
  Data room(mib);
  poke(far, bytes.subspan(3 * mib), pattern(mib, 2));
  for (std::size_t i = 0; i < count; ++i) {
    ASSERT_EQ(ucp_atomic_post(out, UCP_ATOMIC_POST_OP_ADD, 1, 8, base, key), UCS_OK);
    ASSERT_EQ(ucp_atomic_post(second, UCP_ATOMIC_POST_OP_ADD, 2, 8, base, second_key), UCS_OK);
  }
  ASSERT_GE(ucp_put_nbi(out, data.data(), data.size(), base + 8, key), UCS_OK);
  ASSERT_GE(ucp_get_nbi(second, room.data(), room.size(), base + 3 * mib, second_key), UCS_OK);
  ASSERT_EQ(Call().flush(near).wait(), UCS_OK);
  EXPECT_EQ(word_at<std::uint64_t>(0), 3 * count);
  EXPECT_TRUE(has_pattern(peek(far, bytes.subspan(8, data.size())), 1));
  EXPECT_TRUE(has_pattern(room, 2));
}

TEST_P(UcpAccesses, AFlushComesAfterTheCallbacksOfEarlierCalls) {
  const Data data(mib);
  Data room(mib);
  Call put, get, flush;
  put.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).put(out, data, base, key);
  get.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).get(out, room, base + mib, key);
  flush.then = [&] { EXPECT_EQ(put.calls + get.calls, 2); };
  EXPECT_EQ(flush.flush(near).wait(), UCS_OK);
  EXPECT_EQ(put.calls + get.calls, 2);
}

TEST_P(UcpAccesses, AFenceOrdersASmallAccessAfterALargeOne) {
  const std::uint64_t last = base + large - 8;
  for (std::uint64_t round = 1; round <= 4; ++round) {
    const Data data = pattern(large, round);
    Data room(large);
    std::uint64_t seen = 0;
    Call put, get, swap;
    put.put(out, data, base, key);
    ASSERT_EQ(ucp_worker_fence(near), UCS_OK);
    get.get(out, room, base, key);
    ASSERT_EQ(ucp_worker_fence(near), UCS_OK);
    swap.atomic(out, UCP_ATOMIC_OP_SWAP, round, last, key, &seen);
    ASSERT_EQ(Call().flush(near).wait(), UCS_OK);
    EXPECT_TRUE(room == data);
    EXPECT_EQ(std::memcmp(&seen, &data[large - 8], 8), 0);
    EXPECT_EQ(word_at<std::uint64_t>(large - 8), round);
  }
}

TEST_P(UcpAccesses, AFenceOrdersAMessageAfterAPut) {
  const Data data = pattern(large, 1);
  Call put, send;
  put.put(out, data, base, key);
  ASSERT_EQ(ucp_worker_fence(near), UCS_OK);
  send.send(out, 1);
  ASSERT_EQ(Call().receive(far, 1).wait(), UCS_OK);
  EXPECT_EQ(intact(peek(far, bytes), 1), large);
  EXPECT_EQ(put.wait(), UCS_OK);
}

TEST_P(UcpAccesses, AWorkerReachesItsOwnMemory) {
  const Endpoint loop(far, far.worker);
  const Key own(loop, memory.packed_key());
  std::uint64_t before = 0;
  ASSERT_EQ(Call().put(loop, 40, base, own).wait(), UCS_OK);
  ASSERT_EQ(loop.flush(), UCS_OK);
  ASSERT_EQ(Call().atomic(loop, UCP_ATOMIC_OP_ADD, 2UL, base, own, &before).wait(), UCS_OK);
  EXPECT_EQ(std::pair(before, word_at<std::uint64_t>(0)), std::pair(40UL, 42UL));
  void* pointer = nullptr;
  ASSERT_EQ(ucp_rkey_ptr(own, base, &pointer), UCS_OK);
  EXPECT_EQ(*static_cast<std::uint64_t*>(pointer), 42U);
}

}  // namespace
}  // namespace weft::test::ucx

// The life of a request: who holds it, and when its callback runs.
#include <map>
#include <set>

#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

using UcpRequests = Connected;
OVER_LINKS(UcpRequests);

TEST_P(UcpRequests, OneThatIsDemandedHasItsCallbackInProgress) {
  settle();
  Call send, receive;
  send.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).send(out, 1);
  ASSERT_NE(send.request(), nullptr);
  EXPECT_EQ(send.calls, 0);
  settle();
  receive.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).receive(far, 1);
  ASSERT_NE(receive.request(), nullptr);
  EXPECT_EQ(receive.calls, 0);
  EXPECT_GT(ucp_worker_progress(far), 0U);
  EXPECT_EQ(send.calls, 1);
  EXPECT_EQ(receive.calls, 1);
  EXPECT_EQ(ucp_worker_progress(far), 0U);
}

TEST_P(UcpRequests, ASmallSendIsDoneAtOnceWithNoCallback) {
  settle();
  Call send;
  EXPECT_EQ(send.send(out, 1).status, UCS_OK);
  EXPECT_EQ(send.request(), nullptr);
  settle();
  EXPECT_EQ(send.calls, 0);
}

// ucxx drains its worker so, and waits for ever if it is given a request.
TEST_P(UcpRequests, AReceiveOfAWaitingMessageIsDoneAtOnceEvenWithNoPlaceForItsInformation) {
  for (const std::uint64_t value : {8, 9}) ASSERT_EQ(Call().send(out, 5, value).wait(), UCS_OK);
  settle();
  std::uint64_t words[2]{};
  Operation receive;
  EXPECT_EQ(ucp_tag_recv_nbx(far, &words[0], sizeof *words, 0, 0, receive.silent()), nullptr);
  ucp_tag_message_h message = ucp_tag_probe_nb(far, 0, 0, 1, &receive.info);
  EXPECT_EQ(ucp_tag_msg_recv_nbx(far, &words[1], sizeof *words, message, receive.silent()), nullptr);
  EXPECT_EQ(std::pair(words[0], words[1]), std::pair(8UL, 9UL));
}

TEST_P(UcpRequests, AReceiveInTheProgramsStorageReportsOnlyThere) {
  ASSERT_EQ(Call().send(out, 5, 8).wait(), UCS_OK);
  settle();
  char room = 0;
  Operation receive;
  EXPECT_EQ(ucp_tag_recv_nbr(far, &room, 1, ucp_dt_make_contig(1), 5, exact, receive.supplied(far.context).storage()),
            UCS_OK);
  EXPECT_EQ(ucp_tag_recv_request_test(receive.storage(), &receive.info), UCS_ERR_MESSAGE_TRUNCATED);
  EXPECT_EQ(receive.info.sender_tag, 5U);
}

TEST_P(UcpRequests, ACallThatMustBeImmediateIsDoneOrHasDoneNothing) {
  constexpr std::uint32_t at_once = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
  settle();
  std::uint64_t word = 0;
  EXPECT_EQ(Call().with(at_once).receive(far, 1, word).status, UCS_ERR_NO_RESOURCE);
  EXPECT_EQ(Call().with(at_once).read_all(back, word).status, UCS_ERR_NO_RESOURCE);
  EXPECT_EQ(Call().with(at_once).send(out, 1, Data(large)).status, UCS_ERR_NO_RESOURCE);
  EXPECT_EQ(Call().with(at_once).send(out, 1, 42).status, UCS_OK);
  settle();
  EXPECT_EQ(Call().with(at_once).receive(far, 1, word).status, UCS_OK);
  EXPECT_EQ(word, 42U);
}

TEST_P(UcpRequests, OneThatIsFreedRunsOnWithoutItsCallbackAndOneThatIsReleasedKeepsIt) {
  std::uint64_t words[2]{};
  Call freed, released;
  freed.receive(far, 1, words[0]).free();
  released.receive(far, 1, words[1]).release();
  for (const std::uint64_t word : {10, 11}) ASSERT_EQ(Call().send(out, 1, word).wait(), UCS_OK);
  settle();
  EXPECT_EQ(std::pair(words[0], words[1]), std::pair(10UL, 11UL));
  EXPECT_EQ(freed.calls, 0);
  EXPECT_EQ(released.calls, 1);
}

TEST_P(UcpRequests, ACallbackMayFreeItsOwnCancelAnotherAndPostMore) {
  Call first, cancelled, answer;
  first.then = [&] {
    first.free();
    ucp_request_cancel(far, cancelled.request());
    answer.send_sync(back, 3);
  };
  first.receive(far, 1);
  cancelled.receive(far, 2);
  ASSERT_EQ(Call().send(out, 1).wait(), UCS_OK);
  EXPECT_EQ(Call().receive(near, 3).wait(), UCS_OK);
  EXPECT_EQ(answer.wait(), UCS_OK);
  EXPECT_EQ(cancelled.status, UCS_ERR_CANCELED);
}

TEST_P(UcpRequests, ACallbackMayWaitForAnotherThatIsDueWithIt) {
  Call first, second;
  first.then = [&] { EXPECT_EQ(second.wait(), UCS_OK); };
  for (const ucp_tag_t tag : {1, 2}) ASSERT_EQ(Call().send(out, tag).wait(), UCS_OK);
  settle();
  first.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).receive(far, 1);
  second.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).receive(far, 2);
  EXPECT_EQ(first.wait(), UCS_OK);
  EXPECT_EQ(first.calls + second.calls, 2);
}

// MPICH 5 does so when it spawns.
TEST_P(UcpRequests, OneThatIsReleasedInItsCallbackMayBeReleasedAgain) {
  Call send;
  send.then = [&] { ucp_request_release(send.request()); };
  ASSERT_EQ(send.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).send(out, 1).wait(), UCS_OK);
  send.release();
  Call later[3];
  std::set<void*> handles;
  for (Call& receive : later) ASSERT_TRUE(handles.insert(receive.receive(near, 1).request()).second);
}

// Open MPI's blocking receive ignores what the call returns.
TEST_P(UcpRequests, OneThatIsSuppliedHoldsTheOutcomeEvenOfAnImmediateReceive) {
  for (const bool expected : {true, false}) {
    Call send, receive;
    send.supplied(near.context);
    receive.supplied(far.context);
    std::uint64_t word = 0;
    const auto post = [&] { ucp_tag_recv_nbx(far, &word, sizeof word, 9, exact, receive.silent()); };
    const std::uint64_t sent = 42;
    if (expected) post();
    send.send_sync(out, 9, sent);
    settle();
    if (!expected) post();
    ucs_status_t status = UCS_INPROGRESS;
    until([&] { return (status = ucp_request_test(receive.storage(), &receive.info)) != UCS_INPROGRESS; });
    EXPECT_EQ(status, UCS_OK);
    EXPECT_EQ(std::tuple(receive.info.sender_tag, receive.info.length, word), std::tuple(9UL, 8UL, 42UL));
    EXPECT_EQ(send.wait(), UCS_OK);
  }
}

TEST_P(UcpRequests, AQueryGivesTheStatusAndADescriptionThatFits) {
  Call receive;
  receive.receive(far, 1);
  std::string text(12, 'x');
  ucp_request_attr_t attr{.field_mask = UCP_REQUEST_ATTR_FIELD_STATUS | UCP_REQUEST_ATTR_FIELD_INFO_STRING |
                                        UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
                          .debug_string = text.data(),
                          .debug_string_size = 10};
  ASSERT_EQ(ucp_request_query(receive.request(), &attr), UCS_OK);
  EXPECT_EQ(attr.status, UCS_INPROGRESS);
  EXPECT_EQ(text.substr(9), "\0xx"s);
  ucp_request_cancel(far, receive.request());
  ASSERT_EQ(ucp_request_query(receive.request(), &attr), UCS_OK);
  EXPECT_EQ(attr.status, UCS_ERR_CANCELED);
}

TEST(UcpRequestAreas, EachIsInitialisedOnceSurvivesReuseAndIsCleanedUp) {
  static constexpr std::size_t area_size = 161;
  static std::set<void*> live;
  const auto area_of = [](void* request) { return std::span(static_cast<std::byte*>(request), area_size); };
  {
    const Context context({.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_REQUEST_SIZE |
                                         UCP_PARAM_FIELD_REQUEST_INIT | UCP_PARAM_FIELD_REQUEST_CLEANUP,
                           .features = UCP_FEATURE_TAG,
                           .request_size = area_size,
                           .request_init = [](void* request) { EXPECT_TRUE(live.insert(request).second); },
                           .request_cleanup = [](void* request) { EXPECT_EQ(live.erase(request), 1U); }});
    const Worker worker(context);
    std::map<void*, std::uint64_t> seeds;
    for (int round = 0; round < 5; ++round) {
      std::vector<Call> receives(300);
      for (Call& receive : receives) {
        void* const request = receive.receive(worker, 1).request();
        ASSERT_TRUE(live.contains(request));
        ASSERT_EQ(reinterpret_cast<std::uintptr_t>(request) % alignof(void*), 0U);
        const auto [entry, fresh] = seeds.try_emplace(request, seeds.size());
        if (fresh) fill(area_of(request), entry->second);
        ASSERT_TRUE(has_pattern(area_of(request), entry->second));
      }
      for (Call& receive : receives) ucp_request_cancel(worker, receive.request());
    }
    EXPECT_LT(seeds.size(), 600U) << "requests are reused";
  }
  EXPECT_TRUE(live.empty());
}

}  // namespace
}  // namespace weft::test::ucx

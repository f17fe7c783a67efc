// When the handlers of active messages run, and what they may do. Small messages take a path of their own.
#include <deque>

#include "support/process.hpp"
#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

class UcpHandlers : public Connected {
 protected:
  // Each message has its number as its header, and that pattern as its payload.
  void send_numbered(ucp_ep_h from, std::size_t size, std::uint32_t flags = 0) {
    const std::uint64_t& number = numbers_.emplace_back(numbers_.size());
    sends_.emplace_back().flagged(flags).send_active(from, 1, payloads_.emplace_back(pattern(size, number)), number);
  }
  void await_all() {
    until([&] { return handled == numbers_.size(); });
    for (Call& send : sends_) EXPECT_EQ(send.wait(), UCS_OK);
  }
  // The far worker makes no call meanwhile, so it finds them all waiting.
  void let_them_arrive() {
    Operation flush;
    flush.start(ucp_ep_flush_nbx(out, flush.sending()));
    while (!flush.done()) ucp_worker_progress(near);
  }
  void SetUp() override { settle(); }

  std::size_t handled = 0;
  std::function<void()> in_handler = [] {};
  Handler handler{far, 1, [this](const Handler::Message& message) {
                    const std::uint64_t number = handled++;
                    in_handler();
                    EXPECT_TRUE(std::ranges::equal(message.header, std::as_bytes(std::span(&number, 1)))) << number;
                    EXPECT_TRUE(message.has(UCP_AM_RECV_ATTR_FLAG_RNDV) || has_pattern(message.bytes(), number));
                    return UCS_OK;
                  }};

 private:
  std::deque<std::uint64_t> numbers_;
  std::deque<Data> payloads_;
  std::deque<Call> sends_;
};
OVER_LINKS(UcpHandlers);

TEST_P(UcpHandlers, RunInTheOrderOfSendingWhateverTheProtocol) {
  const std::pair<std::size_t, std::uint32_t> kinds[] = {
      {8, 0},         {0, UCP_AM_SEND_FLAG_REPLY},        {5000, 0}, {8, UCP_AM_SEND_FLAG_RNDV}, {40 * kib, 0},
      {100 * kib, 0}, {100 * kib, UCP_AM_SEND_FLAG_EAGER}};
  for (const auto& first : kinds) {
    for (const auto& second : kinds) {
      for (const auto& [size, flags] : {first, second, kinds[0]}) send_numbered(out, size, flags);
      await_all();
    }
  }
}

TEST_P(UcpHandlers, KeepTheOrderOfABurstThatOnePollCannotHold) {
  for (const std::size_t size : {0, 100, 3000}) {
    for (int i = 0; i < 1500; ++i) send_numbered(out, size);
    await_all();
  }
}

TEST_P(UcpHandlers, KeepTheirOrderAndTheirDataIfTheyCallProgress) {
  int depth = 0;
  in_handler = [&] {
    if (++depth < 4) progress();
    --depth;
  };
  for (std::size_t i = 0; i < 600; ++i)
    send_numbered(out, i % 50 == 49 ? 40 * kib : i, i % 70 == 69 ? UCP_AM_SEND_FLAG_RNDV : 0);
  await_all();
}

TEST_P(UcpHandlers, ThatCallProgressDoNotNestOnceForEachMessageOfABacklog) {
  std::size_t depth = 0;
  std::size_t deepest = 0;
  in_handler = [&] {
    deepest = std::max(deepest, ++depth);
    ucp_worker_progress(far);
    --depth;
  };
  for (int i = 0; i < 3000; ++i) send_numbered(out, 0);
  let_them_arrive();
  await_all();
  EXPECT_LE(deepest, 64U);
}

// Each handler has the next message sent, so that its own progress call finds that in the link.
TEST_P(UcpHandlers, DoNotNestDeeperForMessagesThatKeepComing) {
  std::size_t depth = 0;
  std::size_t deepest = 0;
  std::size_t sent = 1;
  in_handler = [&] {
    deepest = std::max(deepest, ++depth);
    for (int i = 0; i < 2 && sent < 600; ++i) send_numbered(out, ++sent % 200 == 0 ? 40 * kib : 0);
    for (int i = 0; i < 3; ++i) progress();
    --depth;
  };
  send_numbered(out, 0);
  await_all();
  EXPECT_EQ(handled, 600U);
  EXPECT_LE(deepest, 64U);
}

TEST_P(UcpHandlers, GoOnRunningHoweverManyHaveThrown) {
  in_handler = [] { throw Thrown(); };
  for (std::size_t i = 0; i < 200; ++i) {
    send_numbered(out, i % 2 == 0 ? 8 : 40 * kib);
    EXPECT_THROW(await_all(), Thrown);
  }
  in_handler = [] {};
  send_numbered(out, 8);
  await_all();
}

TEST_P(UcpHandlers, ThatThrowRefuseARendezvous) {
  const Handler throwing(far, 2, [](const Handler::Message&) -> ucs_status_t { throw Thrown(); });
  const Data data(100 * kib);
  Call send;
  send.send_active(out, 2, data);
  EXPECT_THROW(send.wait(), Thrown);
  EXPECT_EQ(send.wait(), UCS_ERR_REJECTED);
}

TEST_P(UcpHandlers, ThatThrowCostNoRequest) {
  static std::size_t made = 0;
  const Context context({.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_REQUEST_INIT,
                         .features = UCP_FEATURE_AM,
                         .request_init = [](void*) { ++made; }});
  const Worker worker(context);
  const Endpoint to(near, worker);
  const Handler throwing(worker, 2, [](const Handler::Message&) -> ucs_status_t { throw Thrown(); });
  const Data data(40 * kib);  // too long for the quick way
  std::size_t at_first = 0;
  for (int i = 0; i < 600; ++i) {
    Call send;
    send.send_active(to, 2, data);
    EXPECT_THROW(until([] { return false; }), Thrown);
    ASSERT_EQ(send.wait(), UCS_OK);
    if (i == 0) at_first = made;
  }
  EXPECT_NE(at_first, 0U);
  EXPECT_EQ(made, at_first);
}

// A program that is told of no progress may sleep without looking at what its handlers did.
TEST_P(UcpHandlers, CountAsProgressInTheCallThatRunsThem) {
  int nested = 0;
  in_handler = [&] {
    const std::size_t before = handled;
    const unsigned events = ucp_worker_progress(far);
    if (handled == before) return;
    ++nested;
    EXPECT_NE(events, 0U);
  };
  for (int round = 0; round < 10; ++round) {
    for (int i = 0; i < 10; ++i) send_numbered(out, 8);
    await_all();
  }
  EXPECT_NE(nested, 0);
}

TEST_P(UcpHandlers, RunForEachEndpointOfAPeerThatHasLeft) {
  constexpr int count = 1500;
  const Handler counting(far, 2, [](const Handler::Message&) { return UCS_OK; });
  {
    const Node client;
    std::deque<Endpoint> endpoints;
    for (int i = 0; i < count; ++i) endpoints.emplace_back(client, far.worker);
    ucx::settle(endpoints.front(), far);
    std::deque<Call> sends;
    for (Endpoint& from : endpoints) sends.emplace_back().flagged(UCP_AM_SEND_FLAG_REPLY).send_active(from, 2);
    for (Endpoint& each : endpoints) each.take();
    ASSERT_EQ(ucp_worker_flush(client), UCS_OK);
  }
  until([&] { return counting.calls == count; });
}

// The second message is too long for the quick way. The third comes while the first one's handler runs.
TEST_P(UcpHandlers, AreNotOvertakenByAMessageThatANestedProgressFinds) {
  send_numbered(out, 8);
  send_numbered(out, 40 * kib);
  let_them_arrive();
  in_handler = [&] {
    if (handled != 1) return;
    send_numbered(out, 8);
    for (int i = 0; i < 100; ++i) progress();
  };
  until([&] { return handled >= 2; });
  await_all();
}

TEST_P(UcpHandlers, MayWaitForARequest) {
  in_handler = [&] {
    ucx::settle(back, near);
    EXPECT_EQ(ucp_ep_flush(back), UCS_OK);
  };
  for (const std::size_t size : {std::size_t{8}, 40 * kib, 100 * kib}) {
    send_numbered(out, size);
    await_all();
  }
}

TEST_P(UcpHandlers, ComeAfterAnEarlierCallbackWhichMayWait) {
  Call receive;
  bool waited = false;
  receive.then = [&] {
    EXPECT_EQ(handled, 0U);
    ucx::settle(back, near);
    waited = true;
  };
  receive.receive(far, 1);
  EXPECT_EQ(Call().send(out, 1).wait(), UCS_OK);
  send_numbered(out, 40 * kib);
  let_them_arrive();
  await_all();
  EXPECT_TRUE(waited);
}

// The second message's data is likely to get the address that the first one's had.
TEST_P(UcpHandlers, KeepDataThatCameWhileAnotherHandlerRan) {
  void* kept = nullptr;
  Data room(100);
  const Handler keeping(
      far, 2,
      [&](const Handler::Message& message) {
        if (has_pattern(message.bytes(), 2)) return kept = message.data, UCS_INPROGRESS;
        EXPECT_EQ(Call().fetch(far, message.data, room).wait(), UCS_OK);
        until([&] { return kept != nullptr; });
        return UCS_OK;
      },
      UCP_AM_FLAG_PERSISTENT_DATA);
  for (const int seed : {1, 2}) EXPECT_EQ(Call().send_active(out, 2, pattern(100, seed)).wait(), UCS_OK);
  until([&] { return kept != nullptr; });
  EXPECT_EQ(Call().fetch(far, kept, room).wait(), UCS_OK);
  EXPECT_TRUE(has_pattern(room, 2));
}

TEST_P(UcpHandlers, RunOnlyInProgressAndKeepASleeperAwake) {
  for (int i = 0; i < 3; ++i) send_numbered(out, 8);
  let_them_arrive();
  EXPECT_EQ(ucp_worker_arm(far), UCS_ERR_BUSY);
  EXPECT_EQ(Call().send(back, 1).status, UCS_OK);
  EXPECT_EQ(handled, 0U);
  await_all();
}

TEST_P(UcpHandlers, RunBeforeTheErrorHandler) {
  for (const std::uint32_t how : {0U, unsigned{UCP_EP_CLOSE_FLAG_FORCE}}) {
    Listener listener(far);
    Dialled pair(near, listener, far);
    ucx::settle(pair.client, far);
    const std::size_t all = handled + 20;
    pair.server.on_error = [&] { EXPECT_EQ(handled, all); };
    for (int i = 0; i < 20; ++i) send_numbered(pair.client, 8, i % 2 == 0 ? UCP_AM_SEND_FLAG_REPLY : 0);
    Operation closing;
    closing.start(ucp_ep_close_nbx(pair.client.take(), closing.flags(how).sending()));
    pair.server.await_error();
    EXPECT_EQ(closing.wait(), UCS_OK);
    await_all();
  }
}

TEST_P(UcpHandlers, AreNotGivenAReplyEndpointThatTheProgramHasClosed) {
  for (const std::uint32_t how : {0U, unsigned{UCP_EP_CLOSE_FLAG_FORCE}}) {
    Listener listener(far);
    Dialled pair(near, listener, far);
    ucx::settle(pair.client, far);
    Call sends[2];
    sends[0].flagged(UCP_AM_SEND_FLAG_REPLY).send_active(pair.client, 1);
    sends[1].flagged(UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_RNDV).send_active(pair.client, 1);
    let_them_arrive();
    pair.server.close(how);
    pair.client.await_error();
    settle();
    EXPECT_LT(sends[1].wait(), UCS_OK);
    EXPECT_EQ(handled, 0U);
  }
}

using UcpLastWords = OverLink;
OVER_LINKS(UcpLastWords);

TEST_P(UcpLastWords, OfAKilledPeerComeBeforeItsErrorHandler) {
  Process peer([](Pipe& pipe) {
    const Node node;
    pipe.write(node.worker.address());
    const Endpoint out(node, to_worker(pipe.read()));
    EXPECT_EQ(Call().send_sync(out, 1).wait(), UCS_OK);
    pipe.sync();
    for (int i = 0; i < 50; ++i) EXPECT_EQ(Call().send_active(out, 1).wait(), UCS_OK);
    EXPECT_EQ(out.flush(), UCS_OK);
    pipe.sync();
    sleep_until_killed();
  });
  const Node near;
  const Handler handler(near, 1, [](const Handler::Message&) { return UCS_OK; });
  Endpoint back(near, to_worker(peer.pipe.read()));
  back.on_error = [&] { EXPECT_EQ(handler.calls, 50); };
  peer.pipe.write(near.worker.address());
  ASSERT_EQ(Call().receive(near, 1).wait(), UCS_OK);
  for (int i = 0; i < 2; ++i) peer.pipe.sync();
  peer.kill();
  EXPECT_EQ(back.await_error(), UCS_ERR_CONNECTION_RESET);
}

}  // namespace
}  // namespace weft::test::ucx

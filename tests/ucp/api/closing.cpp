// Closing endpoints and destroying workers, with work outstanding.
#include <unistd.h>

#include "support/system.hpp"
#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

class UcpClosing : public Connected {
 protected:
  Listener listener{far};
  Dialled pair{near, listener, far};
  const Data data = pattern(large, 1);
};
OVER_LINKS(UcpClosing);

TEST_P(UcpClosing, AGentleCloseDeliversAllThatWasPosted) {
  for (Endpoint* from : {&out, &pair.client}) {
    Data storage(large), room(large);
    const Memory memory(far.context, mapping(storage));
    const Key key(*from, memory.packed_key());
    Call receive, send, put, small;
    receive.receive(far, 1, room);
    send.send(*from, 1, data);
    put.put(*from, data, memory.base(), key);
    small.send(*from, 2);
    ASSERT_EQ(from->close(), UCS_OK);
    EXPECT_TRUE(peek(far, storage) == data);
    for (Call* call : {&send, &put, &small, &receive}) EXPECT_EQ(call->wait(), UCS_OK);
    EXPECT_TRUE(room == data);
    EXPECT_EQ(Call().receive(far, 2).wait(), UCS_OK);
    EXPECT_EQ(from->errors, 0);
  }
}

TEST_P(UcpClosing, AGentleCloseWaitsForAHandlerWhoseProgramIsAway) {
  for (Endpoint* from : {&out, &pair.client}) {
    ucx::settle(*from, far);
    Data room(large);
    Call send, fetch;
    const Handler handler(far, 1, [&](const Handler::Message& message) {
      fetch.fetch(far, message.data, room);
      return UCS_INPROGRESS;
    });
    send.send_active(*from, 1, data);
    Operation closing;
    closing.start(ucp_ep_close_nbx(from->take(), closing.sending()));
    for (const auto end = Clock::now() + 100ms; Clock::now() < end; usleep(500)) ucp_worker_progress(near);
    EXPECT_FALSE(closing.done());
    EXPECT_EQ(closing.wait(), UCS_OK);
    EXPECT_EQ(send.status, UCS_OK);
    EXPECT_EQ(fetch.wait(), UCS_OK);
    EXPECT_TRUE(room == data);
  }
}

TEST_P(UcpClosing, AFlushOfTheWorkerIncludesAnEndpointThatIsClosing) {
  for (Endpoint* from : {&out, &pair.client}) {
    Data storage = data, room(large);
    const Memory memory(far.context, mapping(storage));
    const Key key(*from, memory.packed_key());
    ASSERT_GE(ucp_get_nbi(*from, room.data(), large, memory.base(), key), UCS_OK);
    Operation closing;
    closing.start(ucp_ep_close_nbx(from->take(), closing.sending()));
    EXPECT_EQ(Call().flush(near).wait(), UCS_OK);
    EXPECT_TRUE(room == data);
    EXPECT_EQ(closing.wait(), UCS_OK);
  }
}

TEST_P(UcpClosing, AForcedCloseDoesNotFailAFlushOfTheWorker) {
  Call write, flush;
  write.write(pair.client, data);
  ASSERT_NE(flush.flush(near).request(), nullptr);
  EXPECT_EQ(pair.client.close(UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
  EXPECT_EQ(flush.wait(), UCS_OK);
}

TEST_P(UcpClosing, ACallbackOfAForcedCloseMayFlushTheWorker) {
  Call send;
  send.then = [&] { EXPECT_EQ(Call().flush(near).wait(), UCS_OK); };
  send.send_sync(out, 1);
  EXPECT_EQ(out.close(UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
  EXPECT_EQ(send.status, UCS_ERR_CANCELED);
}

TEST_P(UcpClosing, ACallbackOfAForcedCloseMayWaitForAnotherOfItsRequests) {
  Call first, second;
  first.then = [&] { EXPECT_EQ(second.wait(), UCS_ERR_CANCELED); };
  first.send_sync(out, 1);
  second.send_sync(out, 1);
  EXPECT_EQ(out.close(UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
  EXPECT_EQ(first.calls + second.calls, 2);
}

TEST_P(UcpClosing, AReadThatACallbackPostsDuringAForcedCloseDoesNotOutliveIt) {
  std::byte rooms[4]{};
  Call reads[4];
  ucp_ep_h closing = pair.server.take();
  reads[0].then = [&] { EXPECT_EQ(ucp_ep_close_nb(closing, UCP_EP_CLOSE_MODE_FORCE), nullptr); };
  reads[1].then = [&] { EXPECT_EQ(reads[3].read_all(closing, {std::span(rooms + 3, 1)}).status, UCS_ERR_CANCELED); };
  for (const int i : {0, 1, 2}) reads[i].read_all(closing, {std::span(rooms + i, 1)});
  ASSERT_EQ(Call().write(pair.client, 42).wait(), UCS_OK);
  for (const int i : {0, 1, 2}) EXPECT_EQ(reads[i].wait(), UCS_OK);
  EXPECT_EQ(reads[3].calls, 0);
}

// The workers have a session already, so a failure would make the client ask again.
TEST_P(UcpClosing, AClientThatIsClosedByForceDoesNotAskAgainWhileItsCallbacksRun) {
  Endpoint client(near, to_listener(listener.place()));
  Call send;
  send.then = [&] {
    for (int i = 0; i < 3; ++i) settle();
  };
  send.send(client, 1);
  until([&] { return listener.requests.size() == 1; });
  EXPECT_EQ(client.close(UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
  EXPECT_EQ(listener.requests.size(), 1U);
  while (!listener.requests.empty()) ucp_listener_reject(listener, listener.next());
}

TEST_P(UcpClosing, AFlushFailsIfItsPeerHasLeftAndTheProgramAskedToHearOfThat) {
  for (const bool whole_worker : {false, true}) {
    const Context context;
    std::optional<Worker> target(std::in_place, context);
    const std::string address = target->address();
    ucp_ep_params_t params = to_worker(address);
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    const Endpoint to(near, params);
    Data storage(8);
    const Memory memory(context, mapping(storage));
    const Key key(to, memory.packed_key());
    ucx::settle(to, *target);
    target.reset();
    ucp_put_nbi(to, data.data(), 8, memory.base(), key);
    EXPECT_EQ(whole_worker ? Call().flush(near).wait() : to.flush(), UCS_ERR_CONNECTION_RESET);
  }
}

TEST_P(UcpClosing, ANewEndpointIsNotTheOneForRepliesThatIsClosing) {
  const Node server;
  const Endpoint asking(near, server.worker);
  ucp_ep_h reply = nullptr;
  const Handler handler(server, 1, [&](const Handler::Message& message) {
    reply = message.param.reply_ep;
    return UCS_OK;
  });
  EXPECT_EQ(Call().flagged(UCP_AM_SEND_FLAG_REPLY).send_active(asking, 1).wait(), UCS_OK);
  until([&] { return reply != nullptr; });
  EXPECT_EQ(Call().send(reply, 1).wait(), UCS_OK);
  Operation closing;
  closing.start(ucp_ep_close_nbx(reply, closing.sending()));
  const Endpoint fresh(server, near.worker);
  EXPECT_NE(static_cast<ucp_ep_h>(fresh), reply);
  EXPECT_EQ(closing.wait(), UCS_OK);
  ucx::settle(fresh, near);
}

TEST_P(UcpClosing, AGentleCloseReportsAFreedMessageThatNoHandlerTook) {
  const Setting timeout("WEFT_PEER_TIMEOUT", std::to_string(short_timeout() / 1ms) + "ms");
  const Node client;
  Dialled slow(client, listener, far);
  ucx::settle(slow.client, far);
  const Handler handler(far, 1, [](const Handler::Message&) { return UCS_INPROGRESS; });
  Call().send_active(slow.client, 1, data).free();
  EXPECT_LT(slow.client.close(), UCS_OK);
}

TEST_P(UcpClosing, AReadThatWasFreedDoesNotFailTheClose) {
  ucx::settle(pair.client, far);
  std::uint64_t word = 0;
  Call().read_all(pair.client, word).free();
  EXPECT_EQ(pair.client.close(), UCS_OK);
}

// The client's connection is the first that joins the two workers.
TEST_P(UcpClosing, AnEndpointFromAnAddressOutlivesTheClientWhoseConnectionItFound) {
  const Setting timeout("WEFT_PEER_TIMEOUT", std::to_string(short_timeout() / 1ms) + "ms");
  const Node client, server;
  Dialled referred(client, listener, server);
  ucx::settle(referred.client, server);
  const Endpoint by_address(server, client.worker);
  ucx::settle(by_address, client);
  EXPECT_EQ(referred.client.close(), UCS_OK);
  EXPECT_EQ(referred.server.await_error(), UCS_ERR_CONNECTION_RESET);
  until([end = Clock::now() + 2 * short_timeout()] { return Clock::now() > end; });
  ucx::settle(by_address, client);
  EXPECT_EQ(by_address.errors, 0);
}

TEST_P(UcpClosing, AStreamCanBeReadToItsEndAfterItsWriterHasClosed) {
  Call write;
  write.write(pair.client, std::span(data).first(1000));
  ASSERT_EQ(pair.client.close(), UCS_OK);
  EXPECT_EQ(pair.server.await_error(), UCS_ERR_CONNECTION_RESET);
  Data room(1000);
  EXPECT_EQ(Call().read_all(pair.server, room).wait(), UCS_OK);
  EXPECT_TRUE(has_pattern(room, 1));
  EXPECT_EQ(Call().read_some(pair.server, room).wait(), UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(pair.server.errors, 1);
}

TEST_P(UcpClosing, AForcedCloseCancelsBeforeItReturnsAndFreesTheBuffers) {
  for (Endpoint* from : {&out, &pair.client}) {
    ucx::settle(*from, far);
    const Pages pages(large);
    std::uint64_t word = 0;
    Call send, read;
    send.send(*from, 1, {pages.bytes()});
    read.read_all(*from, word);
    ucx::settle(*from, far);
    Operation closing;
    closing.start(ucp_ep_close_nbx(from->take(), closing.flags(UCP_EP_CLOSE_FLAG_FORCE).sending()));
    EXPECT_EQ(std::pair(send.status, read.status), std::pair(UCS_ERR_CANCELED, UCS_ERR_CANCELED));
    EXPECT_EQ(closing.wait(), UCS_OK);
    pages.revoke();

    Data room(large);
    Call late;
    late.receive(far, 1, room);
    ucx::settle(Endpoint(near, far.worker), far);
    if (!late.done()) ucp_request_cancel(far, late.request());
    EXPECT_LT(late.wait(), UCS_OK);
    EXPECT_EQ(from->errors, 0);
  }
}

TEST_P(UcpClosing, OneEndpointsEndLeavesTheOthersToThatWorkerAlone) {
  for (const std::uint32_t flags : {0U, unsigned{UCP_EP_CLOSE_FLAG_FORCE}}) {
    Call kept[2];
    kept[0].send(out, 1, data);
    kept[1].send(pair.client, 1, data);
    Endpoint by_address(near, far.worker);
    Dialled dialled(near, listener, far);
    for (Endpoint* doomed : {&by_address, &dialled.client}) {
      ucx::settle(*doomed, far);
      EXPECT_EQ(doomed->close(flags), UCS_OK);
    }
    EXPECT_EQ(dialled.server.await_error(), UCS_ERR_CONNECTION_RESET);
    Data room(large);
    for (int i = 0; i < 2; ++i) EXPECT_EQ(Call().receive(far, 1, room).wait(), UCS_OK);
    for (Call& send : kept) EXPECT_EQ(send.wait(), UCS_OK);
    EXPECT_EQ(out.errors + back.errors + pair.client.errors + pair.server.errors, 0);
  }
}

TEST_P(UcpClosing, BothEndsCloseAtOnce) {
  ucx::settle(pair.client, far);
  Operation first, second;
  first.start(ucp_ep_close_nbx(pair.client.take(), first.sending()));
  second.start(ucp_ep_close_nbx(pair.server.take(), second.sending()));
  EXPECT_EQ(first.wait(), UCS_OK);
  EXPECT_EQ(second.wait(), UCS_OK);
  EXPECT_EQ(pair.client.errors + pair.server.errors, 0);
}

TEST_P(UcpClosing, AnErrorHandlerAndACallbackMayCloseTheirEndpoints) {
  Operation closes[2];
  const auto close = [](Operation& closing, Endpoint& endpoint) {
    closing.start(ucp_ep_close_nbx(endpoint.take(), closing.flags(UCP_EP_CLOSE_FLAG_FORCE).sending()));
  };
  Call first, second, unread;
  std::uint64_t words[2]{};
  first.then = [&] { close(closes[0], pair.client); };
  pair.server.on_error = [&] { close(closes[1], pair.server); };
  unread.read_all(pair.server, words[1]);
  first.read_all(pair.client, words[0]);
  second.send_sync(pair.client, 1);
  ASSERT_EQ(Call().write(pair.server, 42).wait(), UCS_OK);
  pair.server.await_error();
  for (Operation& closing : closes) EXPECT_EQ(closing.wait(), UCS_OK);
  EXPECT_EQ(second.status, UCS_ERR_CANCELED);
  EXPECT_LT(unread.status, UCS_OK);
  EXPECT_EQ(first.calls + second.calls + unread.calls, 3);
}

TEST_P(UcpClosing, AHandlerMayCloseTheEndpointThatItsMessageCameBy) {
  const Handler handler(far, 1, [&](const Handler::Message& message) {
    if (pair.server.is_open()) Operation().start(ucp_ep_close_nb(pair.server.take(), UCP_EP_CLOSE_MODE_FORCE));
    EXPECT_TRUE(has_pattern(message.bytes(), 1));
    return UCS_OK;
  });
  Call sends[10];
  for (Call& send : sends)
    send.flagged(UCP_AM_SEND_FLAG_REPLY).send_active(pair.client, 1, std::span(data).first(1000));
  EXPECT_EQ(pair.client.await_error(), UCS_ERR_CONNECTION_RESET);
  settle();
  EXPECT_GE(handler.calls, 1);
}

TEST_P(UcpClosing, AWorkerIsDestroyedWithAllKindsOfThingsOutstanding) {
  std::optional<Node> doomed(std::in_place);
  Endpoint to(near, doomed->worker), from(*doomed, near.worker);
  Dialled dialled(*doomed, listener, far);
  const Handler keeping(
      *doomed, 1, [](const Handler::Message&) { return UCS_INPROGRESS; }, UCP_AM_FLAG_PERSISTENT_DATA);
  Buffer generic(Layout::generic, 100, 1);
  Call theirs[4];
  theirs[0].send(to, 1, data);
  theirs[1].send_active(to, 1, data);
  theirs[2].send_active(to, 1, std::span(data).first(10));
  theirs[3].write(to, std::span(data).first(10));
  Call().send(from, 1, data).free();
  Call().receive(*doomed, 2, generic).free();
  until([&] { return keeping.calls == 2; });
  ucx::settle(dialled.client, far);
  from.take();
  dialled.client.take();
  doomed.reset();
  EXPECT_EQ(generic.unfinished, 0);
  EXPECT_EQ(dialled.server.await_error(), UCS_ERR_CONNECTION_RESET);
  for (Call& call : theirs) EXPECT_EQ(call.wait(), UCS_OK) << "what a peer discards counts as matched";
}

TEST_P(UcpClosing, ConnectionsThatComeAndGoLeaveNothingBehind) {
  const auto churn = [&](std::size_t rounds) {
    for (std::size_t round = 0; round < rounds; ++round) {
      Dialled brief(near, listener, far);
      ASSERT_EQ(Call().write(brief.client, 1).wait(), UCS_OK);
      ASSERT_EQ(brief.client.close(round % 2 == 0 ? 0 : UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
      brief.server.await_error();
      Endpoint by_address(near, far.worker);
      ucx::settle(by_address, far);
    }
  };
  churn(1200);  // a worker remembers the last 1,024
  const std::size_t heap = heap_bytes(), descriptors = open_descriptors();
  churn(scaled(1000));
  EXPECT_LT(heap_bytes(), heap + 32 * kib);
  EXPECT_EQ(open_descriptors(), descriptors);
}

}  // namespace
}  // namespace weft::test::ucx

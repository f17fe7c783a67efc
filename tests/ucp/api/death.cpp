// Peers in processes of their own, which are killed, stop or leave.
#include "support/process.hpp"
#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

// A peer that tells its address and a key, and is driven until it is killed.
void serve_for_ever(Pipe& pipe) {
  const Node node;
  const Memory memory(node.context, allocation(4096));
  pipe.write(node.worker.address());
  pipe.write(memory.packed_key());
  pipe.tell(memory.base());
  while (true) require(Call().receive(node, marker).wait(), "receiving a greeting");
}

class UcpDeath : public OverLink {
 protected:
  void SetUp() override { ASSERT_EQ(Call().send_sync(out, marker).wait(), UCS_OK); }

  Process peer{serve_for_ever};
  Node near;
  std::string address = peer.pipe.read();
  Endpoint out{near, to_worker(address)};  // with a handler, but no UCP_ERR_HANDLING_MODE_PEER
  Key key{out, peer.pipe.read()};
  std::uint64_t base = peer.pipe.hear<std::uint64_t>();
};
OVER_LINKS(UcpDeath);

TEST_P(UcpDeath, EachIdleEndpointsHandlerHearsOnceAndLaterCallsFail) {
  const Endpoint unused(near, to_worker(address));
  std::uint64_t word = 0;
  for (int i = 0; i < 3; ++i) ASSERT_EQ(Call().get(out, word, base, key).wait(), UCS_OK);
  peer.kill();
  EXPECT_EQ(out.await_error(), UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(unused.await_error(), UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(Call().send(out, 1).wait(), UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(Call().send_active(out, 1).wait(), UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(Call().write(out, word).wait(), UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(Call().put(out, word, base, key).wait(), UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(Call().get(out, word, base, key).wait(), UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(ucp_atomic_add64(out, 1, base, key), UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(out.flush(), UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(out.close(UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
  EXPECT_EQ(out.errors + unused.errors, 2);
}

TEST_P(UcpDeath, WhatWaitsForItFailsAndOtherPeersGoOn) {
  const Node other;
  const Endpoint from_other(other, near.worker);
  const Data data(large);
  std::uint64_t word = 0;
  Call waiting[5], receive;
  receive.receive(near, 1);
  peer.stop();
  waiting[0].send(out, 1, data);
  waiting[1].send_sync(out, 1);
  waiting[2].send_active(out, 1, data);
  waiting[3].read_all(out, word);
  waiting[4].flush(near);
  progress();
  peer.kill();
  for (Call& call : waiting) EXPECT_EQ(call.wait(), UCS_ERR_CONNECTION_RESET) << &call - waiting;
  out.await_error();
  EXPECT_FALSE(receive.done());
  EXPECT_EQ(Call().send(from_other, 1).wait(), UCS_OK);
  EXPECT_EQ(receive.wait(), UCS_OK);
  EXPECT_EQ(Call().flush(near).wait(), UCS_OK);
}

TEST_P(UcpDeath, AGentleCloseEnds) {
  peer.stop();
  Call send;
  send.send_sync(out, 1);
  Operation closing;
  closing.start(ucp_ep_close_nbx(out.take(), closing.sending()));
  peer.kill();
  EXPECT_EQ(closing.wait(), UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(send.wait(), UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(out.errors, 0);
}

TEST_P(UcpDeath, ASleeperWakes) {
  while (progress() != 0) continue;
  peer.kill();
  while (out.errors == 0) {
    if (progress() == 0) {
      ASSERT_EQ(ucp_worker_wait(near), UCS_OK);
    }
  }
  EXPECT_EQ(out.error, UCS_ERR_CONNECTION_RESET);
}

TEST_P(UcpDeath, AnAddressWhoseWorkerHasGoneIsUnreachable) {
  peer.kill();
  const Node late;
  const Endpoint to(late, to_worker(address));
  EXPECT_EQ(Call().send_sync(to, 1).wait(), UCS_ERR_UNREACHABLE);
  EXPECT_EQ(to.await_error(), UCS_ERR_UNREACHABLE);
}

TEST_P(UcpDeath, AStoppedPeerFailsAfterThePeerTimeout) {
  const Setting timeout("WEFT_PEER_TIMEOUT", std::to_string(short_timeout() / 1ms) + "ms");
  const Node impatient;
  const Endpoint to(impatient, to_worker(address));
  ASSERT_EQ(Call().send_sync(to, marker).wait(), UCS_OK);
  peer.stop();
  EXPECT_LT(to.await_error(), UCS_OK);
  EXPECT_EQ(out.errors, 0);
  peer.kill();
}

using UcpClientsDeath = OverLink;
OVER_LINKS(UcpClientsDeath);

// Dials the port that it is told, and offers a large message of each kind.
void offer_and_wait(Pipe& pipe) {
  const Node node;
  const Endpoint out(node, to_listener(Place::loopback(pipe.hear<std::uint16_t>())));
  const Data data(large);
  Call calls[3];
  calls[0].send(out, 1, data);
  calls[1].write(out, std::span(data).first(10));
  calls[2].send_active(out, 1, data);
  out.await_error();
}

TEST_P(UcpClientsDeath, WhatItOfferedFailsAndTheServerServesTheNext) {
  Process clients[2] = {Process(offer_and_wait), Process(offer_and_wait)};
  const Node server;
  const Worker sibling(server.context);
  Listener listener(server);
  for (const int i : {0, 1}) {
    ucp_worker_h worker = i == 0 ? server.worker : sibling;
    void* descriptor = nullptr;
    const Handler handler(worker, 1, [&](const Handler::Message& message) {
      descriptor = message.data;
      return UCS_INPROGRESS;
    });
    clients[i].pipe.tell(listener.place().port());
    const Endpoint back(worker, from_request(listener.next()));
    Data rooms[3] = {Data(large), Data(large), Data(large)};
    Call read, claimed;
    read.read_all(back, rooms[0]);
    until([&] { return descriptor != nullptr; });
    ucp_tag_message_h message = ucp_tag_probe_nb(worker, 1, exact, 1, &claimed.info);
    ASSERT_NE(message, nullptr);
    clients[i].kill();
    EXPECT_EQ(back.await_error(), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(read.wait(), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(Call().fetch(worker, descriptor, rooms[1]).wait(), UCS_ERR_CONNECTION_RESET);
    claimed.start(ucp_tag_msg_recv_nbx(worker, rooms[2].data(), large, message, claimed.receiving()));
    EXPECT_EQ(claimed.wait(), UCS_ERR_CONNECTION_RESET);
  }
}

TEST_P(UcpClientsDeath, BeforeItIsAcceptedOrRejected) {
  Process clients[2] = {Process(offer_and_wait), Process(offer_and_wait)};
  const Node server;
  Listener listener(server);
  for (Process& client : clients) client.pipe.tell(listener.place().port());
  until([&] { return listener.requests.size() == 2; });
  for (Process& client : clients) client.kill();
  EXPECT_EQ(ucp_listener_reject(listener, listener.next()), UCS_OK);
  EXPECT_EQ(Endpoint(server, from_request(listener.next())).await_error(), UCS_ERR_CONNECTION_RESET);
}

TEST_P(UcpClientsDeath, APeerThatLeavesInGoodOrderIsReportedOnlyOnDemand) {
  Process peer([](Pipe& pipe) {
    const Node node;
    pipe.write(node.worker.address());
    for (int i = 0; i < 2; ++i) EXPECT_EQ(Call().receive(node, 1).wait(), UCS_OK);
  });
  const Node near;
  const std::string address = peer.pipe.read();
  ucp_ep_params_t params = to_worker(address);
  Endpoint plain(near, params);
  params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
  params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  const Endpoint watchful(near, params);
  EXPECT_EQ(Call().send(plain, 1).wait(), UCS_OK);
  EXPECT_EQ(Call().send(watchful, 1).wait(), UCS_OK);
  EXPECT_EQ(watchful.await_error(), UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(plain.close(), UCS_OK);
  EXPECT_EQ(plain.errors, 0);
}

}  // namespace
}  // namespace weft::test::ucx

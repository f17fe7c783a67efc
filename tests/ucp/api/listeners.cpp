// Listeners, and the connections that clients ask of them.
#include <list>
#include <set>

#include "support/network.hpp"
#include "support/system.hpp"
#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

class UcpListeners : public OverLink {
 protected:
  // A word goes each way over the stream.
  static void expect_joined(ucp_ep_h first, ucp_ep_h second, std::uint64_t word = 42) {
    for (int turn = 0; turn < 2; ++turn, std::swap(first, second)) {
      std::uint64_t heard = 0;
      Call write;
      write.write(first, word);
      EXPECT_EQ(Call().read_all(second, heard).wait(), UCS_OK);
      EXPECT_EQ(write.wait(), UCS_OK);
      EXPECT_EQ(heard, word);
    }
  }

  Node near{{.field_mask = UCP_WORKER_PARAM_FIELD_CLIENT_ID, .client_id = 0xfedcba9876543210}};
  Node far;
  Listener listener{far};
};
OVER_LINKS(UcpListeners);

TEST_P(UcpListeners, WhatAClientPostsBeforeItIsAcceptedArrivesOnAnyWorker) {
  const Worker sibling(far.context);
  const Node stranger;
  const std::pair<ucp_worker_h, ucp_context_h> servers[] = {
      {far, far.context}, {sibling, far.context}, {stranger, stranger.context}, {near, near.context}};
  for (const auto& [worker, context] : servers) {
    const Memory memory(context, allocation(8));
    const Endpoint client(near, to_listener(listener.place()));
    const Key key(client, memory.packed_key());
    const Data data = pattern(large, 1);
    Call add, write, send;
    add.atomic(client, UCP_ATOMIC_OP_ADD, 1UL, memory.base(), key);
    write.write(client, data);
    send.send(client, 1, data);
    const Endpoint server(worker, from_request(listener.next()));
    Data rooms[2] = {Data(large), Data(large)};
    EXPECT_EQ(Call().read_all(server, rooms[0]).wait(), UCS_OK);
    EXPECT_EQ(Call().receive(worker, 1, rooms[1]).wait(), UCS_OK);
    EXPECT_EQ(client.flush(), UCS_OK);
    EXPECT_TRUE(rooms[0] == data && rooms[1] == data);
    EXPECT_EQ(peek_word(worker, memory.bytes()), 1U);
    expect_joined(server, client);
    EXPECT_EQ(client.errors + server.errors, 0);
  }
}

TEST_P(UcpListeners, AServerMayAcceptSpeakFirstAndWaitInItsHandler) {
  const Worker sibling(far.context);
  for (ucp_worker_h worker : {ucp_worker_h(far), ucp_worker_h(sibling)}) {
    std::optional<Endpoint> server;
    const std::uint64_t greeting = 42;
    Call write;
    listener.on_request = [&](ucp_conn_request_h request) {
      write.write(server.emplace(worker, from_request(request)), greeting);
      EXPECT_EQ(write.wait(), UCS_OK);
    };
    const Endpoint client(near, to_listener(listener.place()));
    std::uint64_t heard = 0;
    EXPECT_EQ(Call().read_all(client, heard).wait(), UCS_OK);
    EXPECT_EQ(heard, greeting);
    EXPECT_EQ(write.status, UCS_OK);
  }
}

TEST_P(UcpListeners, BothEndsKnowTheAddressesAndTheServerKnowsTheClientsId) {
  const Endpoint client(near, to_listener(listener.place(), UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID));
  ucp_conn_request_h request = listener.next();
  ucp_conn_request_attr_t asked{UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR | UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
  ASSERT_EQ(ucp_conn_request_query(request, &asked), UCS_OK);
  EXPECT_EQ(asked.client_id, 0xfedcba9876543210);
  const Endpoint server(far, from_request(request));
  expect_joined(client, server);
  const auto sockets_of = [](ucp_ep_h endpoint) {
    ucp_ep_attr_t attr{.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};
    EXPECT_EQ(ucp_ep_query(endpoint, &attr), UCS_OK);
    return std::pair(Place{attr.local_sockaddr}.str(), Place{attr.remote_sockaddr}.str());
  };
  const std::string clients = Place{asked.client_address}.str(), servers = listener.place().str();
  EXPECT_TRUE(clients.starts_with("127.0.0.1:")) << clients;
  EXPECT_EQ(sockets_of(client), std::pair(clients, servers));
  EXPECT_EQ(sockets_of(server), std::pair(servers, clients));
}

TEST_P(UcpListeners, ManyConnectionsOfOneWorkerAreKeptApart) {
  Listener second(far);
  std::list<Dialled> pairs;
  for (int i = 0; i < 40; ++i) pairs.emplace_back(near, i % 3 == 0 ? second : listener, far);
  std::uint64_t number = 0;
  for (const Dialled& pair : pairs) ASSERT_EQ(Call().write(pair.client, ++number).wait(), UCS_OK);
  for (; !pairs.empty(); pairs.pop_back()) {
    std::uint64_t heard = 0;
    ASSERT_EQ(Call().read_all(pairs.back().server, heard).wait(), UCS_OK);
    EXPECT_EQ(heard, number--);
  }
}

// Mercury's server finds its clients by their addresses.
TEST_P(UcpListeners, EachConnectionHasAClientAddressOfItsOwn) {
  const Node other;
  std::list<Dialled> pairs;
  std::set<std::string> seen;
  for (std::size_t i = 1; i <= 20; ++i) {
    const Dialled& pair = pairs.emplace_back(i % 3 == 0 ? other : near, listener, far);
    ucp_ep_attr_t attr{.field_mask = UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};
    ASSERT_EQ(ucp_ep_query(pair.server, &attr), UCS_OK);
    const Place client{attr.remote_sockaddr};
    EXPECT_NE(client.port(), 0);
    EXPECT_TRUE(seen.insert(client.str()).second) << client.str();
    if (i % 4 == 0) pairs.pop_front();
  }
}

TEST_P(UcpListeners, ARejectedClientHearsOfItOnceAndMayTryAgain) {
  const Endpoint client(near, to_listener(listener.place()));
  Call send;
  send.send(client, 1);
  ASSERT_EQ(ucp_listener_reject(listener, listener.next()), UCS_OK);
  EXPECT_EQ(client.await_error(), UCS_ERR_REJECTED);
  EXPECT_LT(send.wait(), UCS_OK);
  EXPECT_LT(Call().send(client, 1).wait(), UCS_OK);
  const Dialled again(near, listener, far);
  expect_joined(again.client, again.server);
  EXPECT_EQ(client.errors, 1);
  ucp_tag_recv_info_t info;
  EXPECT_EQ(ucp_tag_probe_nb(far, 0, 0, 0, &info), nullptr);
}

TEST_P(UcpListeners, AClientThatLeavesBeforeItIsAcceptedFailsTheServersEndpoint) {
  std::optional<Node> impatient(std::in_place);
  std::optional<Endpoint> client(std::in_place, *impatient, to_listener(listener.place()));
  ucp_conn_request_h request = listener.next();
  client.reset();
  impatient.reset();
  const Endpoint server(far, from_request(request));
  EXPECT_EQ(server.await_error(), UCS_ERR_CONNECTION_RESET);
}

TEST_P(UcpListeners, ConnectionsOutliveTheirListenerAndItsPortServesAnother) {
  std::optional<Listener> first(std::in_place, far);
  const Place place = first->place();
  const Dialled pair(near, *first, far);
  expect_joined(pair.client, pair.server);
  first.reset();
  EXPECT_FALSE(listening_ports().contains(place.port()));
  EXPECT_EQ(Endpoint(near, to_listener(place)).await_error(), UCS_ERR_NOT_CONNECTED);
  EXPECT_TRUE(listener.requests.empty());

  const Node successor;
  Listener second(successor, place);
  const Dialled next(near, second, successor);
  expect_joined(next.client, next.server);
  expect_joined(pair.client, pair.server);
}

TEST_P(UcpListeners, APortThatIsTakenIsBusy) {
  const Place place = listener.place();
  const ucp_listener_params_t params{
      .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
      .sockaddr = place.view(),
      .conn_handler = {[](ucp_conn_request_h, void*) {}}};
  ucp_listener_h second = nullptr;
  EXPECT_EQ(ucp_listener_create(near, &params, &second), UCS_ERR_BUSY);
}

TEST_P(UcpListeners, OverIpv6) {
  if (!has_ipv6()) GTEST_SKIP() << "there is no IPv6";
  Listener six(far, Place::loopback_ipv6());
  const Dialled pair(near, six, far);
  expect_joined(pair.client, pair.server);
}

// The server is on another host, and listens on all its interfaces.
class UcpListenersOfAHost : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_HOSTS();
    hosts_.emplace();
  }
  void serve() {
    const Inside inside(hosts_->far);
    listener_.emplace(server_.emplace(), Place::anywhere());
  }
  // The client's error, or UCS_OK if it can send.
  ucs_status_t dial() {
    const Inside inside(hosts_->near);
    const Node client;
    const Endpoint out(client, to_listener(Place::at("10.77.0.2", listener_->place().port())));
    until([&] { return out.errors > 0 || !listener_->requests.empty(); });
    if (listener_->requests.empty()) return out.error;
    const Endpoint back(*server_, from_request(listener_->next()));
    settle(out, *server_);
    return UCS_OK;
  }

 private:
  std::optional<TwoHosts> hosts_;
  std::optional<Node> server_;
  std::optional<Listener> listener_;
};

TEST_F(UcpListenersOfAHost, WithWeftOpenAnyoneIsAdmitted) {
  {
    const Setting open("WEFT_OPEN", "1");
    serve();
  }
  EXPECT_EQ(dial(), UCS_OK);
}

TEST_F(UcpListenersOfAHost, WithASecretOnlyThoseWhoHaveItAre) {
  {
    const Setting secret("WEFT_SECRET", "what the two of them share");
    serve();
    EXPECT_EQ(dial(), UCS_OK);
  }
  EXPECT_TRUE(mentions(log_of([&] { EXPECT_EQ(dial(), UCS_ERR_REJECTED); }), "secret"));
  const Setting wrong("WEFT_SECRET", "what only the client believes");
  EXPECT_TRUE(mentions(log_of([&] { EXPECT_EQ(dial(), UCS_ERR_REJECTED); }), "secret"));
}

}  // namespace
}  // namespace weft::test::ucx

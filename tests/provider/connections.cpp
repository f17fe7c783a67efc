// FI_EP_MSG: making and ending connections.
#include <netinet/in.h>

#include <thread>

#include "provider/site.hpp"
#include "support/network.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

struct Server {
  explicit Server(Info from) : info(std::move(from)) {
    fi_eq_attr attributes{.wait_obj = FI_WAIT_UNSPEC};
    fabric = opened<fid_fabric>([&](auto** it) { return fi_fabric(info->fabric_attr, it, nullptr); });
    events = opened<fid_eq>([&](auto** it) { return fi_eq_open(fabric.get(), &attributes, it, nullptr); });
    passive = opened<fid_pep>([&](auto** it) { return fi_passive_ep(fabric.get(), info.get(), it, nullptr); });
    ok(fi_pep_bind(passive.get(), &events->fid, 0));
    ok(fi_listen(passive.get()));
    std::size_t size = name.size();
    ok(fi_getname(&passive->fid, name.data(), &size));
    name.resize(size);
  }

  Info info;
  Owned<fid_fabric> fabric;
  Owned<fid_eq> events;
  Owned<fid_pep> passive;
  std::string name = std::string(FI_NAME_MAX, '\0');
};

TEST(ProviderConnections, CarryDataAndMessagesAndEndWithAnEvent) {
  for (const bool sockets : {false, true}) {
    const auto info = [&] { return sockets ? on_loopback(0, FI_SOURCE, connected) : find_info(connected); };
    Server server(info());
    Node client(info(), {});
    EXPECT_EQ(fi_inject(client.ep, "x", 1, 0), -FI_ENOTCONN);
    ok(fi_connect(client.ep, server.name.data(), "may I", 5));
    Event request = next_event(server.events.get());
    ASSERT_EQ(std::tuple(request.type, request.about, request.data),
              std::tuple(FI_CONNREQ, &server.passive->fid, "may I"));
    Node acceptor(std::move(request.info), {}, server.fabric.get());
    std::string got(5, '-');
    ok(fi_recv(acceptor.ep, got.data(), got.size(), nullptr, 77, context(1)));
    ok(fi_recv(acceptor.ep, nullptr, 0, nullptr, 77, context(2)));
    ok(fi_accept(acceptor.ep, "you may", 7));
    server.passive.reset();
    const Event welcome = next_event(client.events.get());
    ASSERT_EQ(std::tuple(welcome.type, welcome.about, welcome.data),
              std::tuple(FI_CONNECTED, &client.ep->fid, "you may"));
    ASSERT_EQ(next_event(acceptor.events.get()).type, FI_CONNECTED);
    std::string peer(server.name.size(), '\0');
    std::size_t size = peer.size();
    ok(fi_getpeer(acceptor.ep, peer.data(), &size));
    EXPECT_EQ(std::tuple(peer, acceptor.name()), std::tuple(client.name(), server.name));

    ok(fi_recv(client.ep, nullptr, 0, nullptr, 0, context(3)));
    ok(fi_inject(client.ep, "hello", 5, FI_ADDR_UNSPEC));
    ok(fi_shutdown(client.ep, 0));
    fi_cq_err_entry cancelled{};
    ASSERT_EQ(fi_cq_readerr(client.queue.get(), &cancelled, 0), 1);
    EXPECT_EQ(std::tuple(cancelled.err, cancelled.op_context), std::tuple(FI_ECANCELED, context(3)));
    EXPECT_EQ(next_event(acceptor.events.get()).type, FI_SHUTDOWN);
    EXPECT_EQ(acceptor.next().op_context, context(1));
    EXPECT_EQ(got, "hello");
    EXPECT_EQ(acceptor.next().err, FI_ECANCELED);
  }
}

TEST(ProviderConnections, ARequestThatOutlivesItsListenerIsRefused) {
  Server server(find_info(connected));
  const Node client({.adjust = connected});
  ok(fi_connect(client.ep, server.name.data(), nullptr, 0));
  const Event request = next_event(server.events.get());
  server.passive.reset();
  const auto domain =
      opened<fid_domain>([&](auto** it) { return fi_domain(server.fabric.get(), request.info.get(), it, nullptr); });
  fid_ep* endpoint = nullptr;
  EXPECT_EQ(fi_endpoint(domain.get(), request.info.get(), &endpoint, nullptr), -FI_ECONNABORTED);
  EXPECT_EQ(next_event(client.events.get()).error, FI_ECONNREFUSED);
}

TEST(ProviderConnections, AShutdownRightAfterTheAcceptReachesTheClient) {
  const Server server(find_info(connected));
  const Node client({.adjust = connected});
  ok(fi_connect(client.ep, server.name.data(), nullptr, 0));
  const Node acceptor(next_event(server.events.get()).info, {}, server.fabric.get());
  ok(fi_accept(acceptor.ep, nullptr, 0));
  ASSERT_EQ(next_event(client.events.get()).type, FI_CONNECTED);
  ok(fi_shutdown(acceptor.ep, 0));
  EXPECT_EQ(next_event(client.events.get()).type, FI_SHUTDOWN);
}

TEST(ProviderConnections, AnAcceptorIsConnectedBeforeItsClientsNextRequestComes) {
  const Server server(find_info(connected));
  const Node first({.adjust = connected});
  const Node second({.adjust = connected});
  ok(fi_connect(first.ep, server.name.data(), nullptr, 0));
  const Info request = next_event(server.events.get()).info;
  const auto domain =
      opened<fid_domain>([&](auto** it) { return fi_domain(server.fabric.get(), request.get(), it, nullptr); });
  const auto acceptor =
      opened<fid_ep>([&](auto** it) { return fi_endpoint(domain.get(), request.get(), it, nullptr); });
  ok(fi_ep_bind(acceptor.get(), &server.events->fid, 0));
  ok(fi_accept(acceptor.get(), nullptr, 0));
  ASSERT_EQ(next_event(first.events.get()).type, FI_CONNECTED);
  ok(fi_connect(second.ep, server.name.data(), nullptr, 0));
  std::this_thread::sleep_for(100ms);  // so that both are there to be read
  EXPECT_EQ(next_event(server.events.get()).type, FI_CONNECTED);
  EXPECT_EQ(next_event(server.events.get()).type, FI_CONNREQ);
}

TEST(ProviderConnections, EveryWayOfNotAcceptingIsARefusal) {
  Server server(on_loopback(0, FI_SOURCE, connected));
  const auto refusal = [&](const std::function<void()>& meanwhile) {
    const Node client(on_loopback(0, FI_SOURCE, connected), {});
    ok(fi_connect(client.ep, server.name.data(), nullptr, 0));
    meanwhile();
    const Event event = next_event(client.events.get());
    EXPECT_EQ(std::tuple(event.error, event.about), std::tuple(FI_ECONNREFUSED, &client.ep->fid));
    return event.data;
  };
  const auto request = [&] { return next_event(server.events.get()).info; };
  EXPECT_EQ(refusal([&] { ok(fi_reject(server.passive.get(), request()->handle, "busy", 4)); }), "busy");
  refusal([&] { ok(fi_close(request()->handle)); });
  refusal([&] { const Node never_accepts(request(), {}, server.fabric.get()); });
  refusal([&] { request(), server.passive.reset(); });
  refusal([] {});
}

TEST(ProviderConnections, APeerThatDiesIsReportedBeforeAndAfterTheAccept) {
  for (const bool established : {false, true}) {
    Process peer([](Pipe& pipe) {
      const Node client({.adjust = connected});
      ok(fi_connect(client.ep, pipe.read().data(), nullptr, 0));
      for (;;) next_event(client.events.get());
    });
    setenv("WEFT_PEER_TIMEOUT", established ? "30s" : (std::to_string(short_timeout().count()) + "ns").c_str(), 1);
    const Server server(find_info(connected));
    peer.pipe.write(server.name);
    const Node acceptor(next_event(server.events.get()).info, {}, server.fabric.get());
    unsetenv("WEFT_PEER_TIMEOUT");
    if (!established) peer.kill();
    ok(fi_accept(acceptor.ep, nullptr, 0));
    if (established) {
      ASSERT_EQ(next_event(acceptor.events.get()).type, FI_CONNECTED);
      peer.kill();
    }
    const Event event = next_event(acceptor.events.get());
    EXPECT_EQ(established ? event.type : event.error, established ? FI_SHUTDOWN : FI_ETIMEDOUT);
  }
}

TEST(ProviderConnections, OneClientReachesAListenerByTwoOfItsAddresses) {
  SKIP_WITHOUT_HOSTS();  // it listens on every address, so the network must be private
  const ScopedVariable secret("WEFT_SECRET", "a test");
  const std::uint16_t port = free_port();
  Site server(find_info(connected, "0.0.0.0", std::to_string(port).c_str(), FI_SOURCE));
  server.listen();
  Site client(on_loopback(port, 0, connected));
  for (std::uint32_t i = 0; i < 4; ++i) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK + (i % 2))}};
    join(client, server, {reinterpret_cast<const char*>(&address), sizeof address});
    sockaddr_in peer{};
    std::size_t size = sizeof peer;
    ok(fi_getpeer(client[i], &peer, &size));
    EXPECT_EQ(peer.sin_addr.s_addr, address.sin_addr.s_addr);
  }
  for (std::size_t i = 0; i < 4; ++i) {
    expect_to_carry(client, server, i);
    expect_to_carry(server, client, i);
  }
  ok(fi_shutdown(client[1], 0));
  EXPECT_EQ(server.expect(FI_SHUTDOWN).about, &server[1]->fid);
  for (const std::size_t i : {0, 2, 3}) expect_to_carry(client, server, i);
}

TEST(ProviderConnections, ANewListenerAtAnOldAddressIsReachedWhileAnOldConnectionLives) {
  const std::uint16_t port = free_port();
  Site server(on_loopback(port, FI_SOURCE, connected)), client(on_loopback(port, 0, connected));
  for (std::size_t i = 0; i < 3; ++i) {
    join(client, server, server.listen());
    server.passive.reset();
  }
  for (std::size_t i = 0; i < 3; ++i) expect_to_carry(client, server, i);
  client.request({static_cast<const char*>(client.info->dest_addr), client.info->dest_addrlen});
  EXPECT_EQ(next_event(client.events.get()).error, FI_ECONNREFUSED);
}

}  // namespace
}  // namespace weft::test

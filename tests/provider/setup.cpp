// Discovery, addresses, secrets and connections.
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "provider/node.hpp"
#include "support/network.hpp"
#include "support/pace.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

Info on_loopback(std::uint16_t port, std::uint64_t flags, const Adjust& adjust = {}) {
  return find_info(adjust, "127.0.0.1", std::to_string(port).c_str(), flags);
}

int outcome_of_sending(Node& node, fi_addr_t to) {
  const fi_msg message{.addr = to};
  ok(fi_sendmsg(node.ep, &message, FI_DELIVERY_COMPLETE));
  return node.next().err;
}

// The kernel reports a new link's carrier up to a second late, and until then its address comes last.
void await_carrier(const Host& host, std::string_view device) {
  const Inside inside(host);
  const int asker = checked(socket(AF_INET, SOCK_DGRAM, 0), "socket");
  ifreq request{};
  device.copy(request.ifr_name, IFNAMSIZ - 1);
  while (checked(ioctl(asker, SIOCGIFFLAGS, &request), "ioctl") == 0 && (request.ifr_flags & IFF_RUNNING) == 0) {
    std::this_thread::sleep_for(10ms);
  }
  close(asker);
}

TEST(ProviderInfo, WithoutHintsItOffersThreeTypesOfItsOwnThatNeedNoMode) {
  fi_info* first = nullptr;
  ok(fi_getinfo(FI_VERSION(1, 5), nullptr, nullptr, 0, nullptr, &first));
  const Info list(first);
  std::vector<fi_ep_type> types;
  for (const fi_info* info = first; info != nullptr; info = info->next) {
    types.push_back(info->ep_attr->type);
    EXPECT_STREQ(info->fabric_attr->prov_name, "weft");
    EXPECT_EQ(std::tuple(info->mode, info->domain_attr->mr_mode), std::tuple(0, 0));
    // An answer is a valid question.
    fi_info* again = nullptr;
    ok(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, info, &again));
    EXPECT_EQ(Info(again)->caps, info->caps);
  }
  EXPECT_EQ(types, (std::vector{FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM}));
}

TEST(ProviderInfo, OnlyTheCapabilitiesThatWereAskedForAreEnabled) {
  const auto caps_for = [](std::uint64_t caps) {
    return find_info([&](fi_info& hints) { hints.caps = caps; })->caps & ~(FI_LOCAL_COMM | FI_REMOTE_COMM);
  };
  EXPECT_EQ(caps_for(FI_TAGGED), FI_TAGGED | FI_SEND | FI_RECV);
  EXPECT_EQ(caps_for(FI_RMA | FI_READ), FI_RMA | FI_READ);
}

TEST(ProviderInfo, ARefusalNamesTheAttributeInTheLog) {
  const std::vector<std::pair<std::string, Adjust>> cases = {
      {"caps asks for FI_HMEM", [](fi_info& hints) { hints.caps = FI_MSG | FI_HMEM; }},
      {"tx_attr->msg_order asks for FI_ORDER_WAW", [](fi_info& hints) { hints.tx_attr->msg_order = FI_ORDER_WAW; }},
      {"tx_attr->inject_size is 1000000", [](fi_info& hints) { hints.tx_attr->inject_size = 1'000'000; }},
      {"rx_attr->comp_order", [](fi_info& hints) { hints.rx_attr->comp_order = FI_ORDER_STRICT; }},
      {"ep_attr->tx_ctx_cnt", [](fi_info& hints) { hints.ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT; }},
      {"ep_attr->type", [](fi_info& hints) { hints.ep_attr->type = FI_EP_SOCK_STREAM; }},
      {"domain_attr->name is \"mlx5_0\"", [](fi_info& hints) { hints.domain_attr->name = strdup("mlx5_0"); }},
      {"domain_attr->mr_mode", [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_BASIC; }},
      {"addr_format", [](fi_info& hints) { hints.addr_format = FI_SOCKADDR_IB; }},
  };
  // libfabric reads its log level once, so this needs a process in which it has not started.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  std::string pattern;
  for (const auto& [text, adjust] : cases) pattern += text + ".*";
  const auto ask = [&] {
    setenv("FI_LOG_LEVEL", "info", 1);
    _exit(static_cast<int>(std::ranges::count_if(cases, [](const auto& each) { return !!find_info(each.second); })));
  };
  EXPECT_EXIT(ask(), testing::ExitedWithCode(0), pattern);
}

TEST(ProviderObjects, WhatIsInUseCannotBeClosedAndWhatIsMissingIsRefused) {
  const Node node;
  for (fid* const object : {&node.fabric->fid, &node.domain->fid, &node.queue->fid, &node.addresses->fid}) {
    EXPECT_EQ(fi_close(object), -FI_EBUSY);
  }
  fid_ep* other = nullptr;
  EXPECT_EQ(fi_scalable_ep(node.domain.get(), node.info.get(), &other, nullptr), -FI_ENOSYS);
  EXPECT_EQ(send_with(node, FI_TRIGGER, "x", 0, nullptr), -FI_EBADFLAGS);
  EXPECT_EQ(send_with(node, 0, "x", 0, nullptr), -FI_EINVAL);  // nobody is at address 0
  ok(fi_endpoint(node.domain.get(), node.info.get(), &other, nullptr));
  const Owned<fid_ep> bare(other);
  EXPECT_EQ(fi_enable(other), -FI_ENOAV);
  EXPECT_EQ(fi_inject(other, "x", 1, 0), -FI_EOPBADSTATE);
}

TEST(ProviderAddresses, ATableTakesTheLowestFreeIndexAndForgetsWhoWasThere) {
  Node node;
  const Node first;
  Node second;
  std::size_t size = 0;
  EXPECT_EQ(fi_getname(&node.ep->fid, nullptr, &size), -FI_ETOOSMALL);
  EXPECT_LE(size, 56);
  const std::string names = first.name() + std::string(size, '\0') + first.name();
  std::array<fi_addr_t, 3> numbers{};
  EXPECT_EQ(fi_av_insert(node.addresses.get(), names.data(), 3, numbers.data(), 0, nullptr), 2);
  EXPECT_EQ(numbers, (std::array<fi_addr_t, 3>{0, FI_ADDR_NOTAVAIL, 1}));
  EXPECT_EQ(outcome_of_sending(node, 0), 0);
  ok(fi_av_remove(node.addresses.get(), numbers.data(), 1, 0));
  EXPECT_EQ(node.insert(second.name()), 0);
  std::string found(size, '\0');
  ok(fi_av_lookup(node.addresses.get(), 0, found.data(), &size));
  EXPECT_EQ(found, second.name());
  ok(fi_recv(second.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(1)));
  EXPECT_EQ(outcome_of_sending(node, 0), 0);
  EXPECT_EQ(second.next().op_context, context(1));
}

TEST(ProviderAddresses, AWorkerThatWasInsertedTwiceKeepsItsOtherNumber) {
  Nodes nodes({.adjust = [](fi_info& hints) { hints.caps |= FI_SOURCE; }});
  fi_addr_t first = 0;
  const fi_addr_t second = nodes.b.insert(nodes.a.name());
  ok(fi_av_remove(nodes.b.addresses.get(), &first, 1, 0));
  ok(fi_recv(nodes.b.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(1)));
  EXPECT_EQ(outcome_of_sending(nodes.a, 0), 0);
  EXPECT_EQ(nodes.b.next().op_context, context(1));
  EXPECT_EQ(nodes.b.source, second);
}

TEST(ProviderAddresses, OnesThatAreNeverUsedCostNoSystemCall) {
  if (sanitized) GTEST_SKIP() << "a sanitizer makes system calls of its own";
  Process child([](Pipe& /*pipe*/) {
    const Node node;
    const std::string name = node.name();
    constexpr std::size_t count = 100'000;
    std::string names;
    for (std::size_t i = 0; i < count; ++i) names += name;
    // Any call of this thread's but those for memory, and its exit, kills the process.
    std::vector<sock_filter> filter = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
    for (const std::uint32_t call : {SYS_brk, SYS_mmap, SYS_munmap, SYS_exit_group}) {
      filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
      filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
    }
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
    const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
    checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    checked(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "prctl");
    _exit(fi_av_insert(node.addresses.get(), names.data(), count, nullptr, 0, nullptr) == count ? 0 : 1);
  });
  child.join();
}

TEST(ProviderAddresses, AHostWithHundredsOfInterfacesIsReachedByItsFixedName) {
  SKIP_WITHOUT_HOSTS();
  const TwoHosts hosts;
  await_carrier(hosts.far, "eth0");
  std::string bridges;
  for (int i = 0; i < 200; ++i) {
    const std::string number = std::to_string(i);
    bridges += "link add br" + number + " up type bridge\n";
    bridges += "address add 172.16." + number + ".1/24";
    bridges += " dev br" + number + "\n";
  }
  hosts.far.ip(bridges);
  const auto node_on = [](const Host& host) {
    const Inside inside(host);
    return std::make_unique<Node>();
  };
  const std::unique_ptr<Node> server = node_on(hosts.far);
  const std::unique_ptr<Node> client = node_on(hosts.near);
  const Inside inside(hosts.near);
  EXPECT_EQ(outcome_of_sending(*client, client->insert(server->name())), 0);
}

TEST(ProviderAddresses, ASockaddrReachesWhoeverListensThereNow) {
  const std::uint16_t port = free_port();
  Node client(on_loopback(port, 0), {});
  ASSERT_EQ(client.info->addr_format, FI_SOCKADDR_IN);
  const std::string name(static_cast<char*>(client.info->dest_addr), client.info->dest_addrlen);
  client.insert(name);
  for (int life = 0; life < 2; ++life) {
    {
      const Node server(on_loopback(port, FI_SOURCE), {});
      EXPECT_EQ(server.name(), name);
      EXPECT_EQ(outcome_of_sending(client, 0), 0);
    }
    while (outcome_of_sending(client, 0) != FI_EHOSTUNREACH) {
    }
  }
}

TEST(ProviderAddresses, TheAuthorizationKeyIsTheSecret) {
  const auto with_key = [](const char* text, bool in_domain) -> Node::Shape {
    return {.adjust = [=](fi_info& hints) {
      (in_domain ? hints.domain_attr->auth_key : hints.ep_attr->auth_key) =
          reinterpret_cast<std::uint8_t*>(strdup(text));
      (in_domain ? hints.domain_attr->auth_key_size : hints.ep_attr->auth_key_size) = std::strlen(text);
    }};
  };
  const Node server(with_key("right", true));
  const auto outcome = [&](const Node::Shape& shape) {
    Node client(shape);
    return outcome_of_sending(client, client.insert(server.name()));
  };
  EXPECT_EQ(outcome(with_key("right", false)), 0);
  EXPECT_EQ(outcome(with_key("wrong", true)), FI_EACCES);
  EXPECT_EQ(outcome({}), FI_EACCES);
  setenv("WEFT_SECRET", "right", 1);
  EXPECT_EQ(outcome({}), 0);
  unsetenv("WEFT_SECRET");
}

// ---- Connections

void connected(fi_info& hints) { hints.ep_attr->type = FI_EP_MSG; }

struct Event {
  std::uint32_t type = 0;
  int error = 0;
  fid* about = nullptr;
  Info info;
  std::string data;
};

Event next_event(fid_eq* queue) {
  Event event;
  std::array<void*, 64> room{};
  const ssize_t size = fi_eq_sread(queue, &event.type, room.data(), sizeof room, -1, 0);
  if (size == -FI_EAVAIL) {
    fi_eq_err_entry entry{};
    ok(fi_eq_readerr(queue, &entry, 0));
    return {0, entry.err, entry.fid, nullptr, {static_cast<char*>(entry.err_data), entry.err_data_size}};
  }
  ok(size);
  const auto& entry = *reinterpret_cast<fi_eq_cm_entry*>(room.data());
  return {event.type, 0, entry.fid, Info(entry.info), {reinterpret_cast<const char*>(entry.data), size - sizeof entry}};
}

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

}  // namespace
}  // namespace weft::test

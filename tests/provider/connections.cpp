// FI_EP_MSG: making and ending connections, and many of them between the same two processes.
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <map>
#include <numeric>
#include <random>
#include <thread>

#include "provider/node.hpp"
#include "support/data.hpp"
#include "support/network.hpp"
#include "support/pace.hpp"
#include "support/process.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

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

// ---- Connections that share a fabric, a domain and queues

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { unsetenv(name_); }

 private:
  const char* name_;
};

// A completion queue whose entries can be asked for in any order.
class Completions {
 public:
  explicit Completions(fid_domain* its_domain) : domain(its_domain) {
    fi_cq_attr attributes{.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
    queue = opened<fid_cq>([&](auto** it) { return fi_cq_open(domain, &attributes, it, nullptr); });
    all_.push_back(this);
  }
  ~Completions() { std::erase(all_, this); }

  // The oldest entry with that context. Every queue of the process is read meanwhile.
  fi_cq_err_entry await(void* with) {
    while (!early_.contains(with)) read_all();
    return early_.extract(early_.lower_bound(with)).mapped();
  }
  // How many entries nobody has asked for, after a time in which more could have come.
  std::size_t unclaimed() const {
    for (const auto end = Clock::now() + 20ms; Clock::now() < end;) read_all();
    return early_.size();
  }
  static void read_all() {
    for (Completions* const each : all_) {
      fi_cq_err_entry entry{};
      const ssize_t result = fi_cq_read(each->queue.get(), &entry, 1);
      if (result == -FI_EAGAIN) continue;
      ok(result == -FI_EAVAIL ? fi_cq_readerr(each->queue.get(), &entry, 0) : result);
      each->early_.emplace(entry.op_context, entry);
    }
  }

  fid_domain* domain;
  Owned<fid_cq> queue;

 private:
  static inline std::vector<Completions*> all_;
  std::multimap<void*, fi_cq_err_entry> early_;
};

// One side of many connections. Unless a test adds more, it has one domain and one completion queue.
struct Site {
  explicit Site(Info from) : info(std::move(from)) {
    fi_eq_attr attributes{.wait_obj = FI_WAIT_UNSPEC};
    fabric = opened<fid_fabric>([&](auto** it) { return fi_fabric(info->fabric_attr, it, nullptr); });
    events = opened<fid_eq>([&](auto** it) { return fi_eq_open(fabric.get(), &attributes, it, nullptr); });
    add_domain();
    all.push_back(this);
  }
  ~Site() { std::erase(all, this); }

  // Endpoints take the domain and the queue that were added last.
  void add_domain() {
    domains.push_back(opened<fid_domain>([&](auto** it) { return fi_domain(fabric.get(), info.get(), it, nullptr); }));
    add_queue();
  }
  void add_queue() { queues.emplace_back(domains.back().get()); }
  fid_cntr* add_counter() {
    fi_cntr_attr attributes{.wait_obj = FI_WAIT_UNSPEC};
    const auto open = [&](auto** it) { return fi_cntr_open(domains.back().get(), &attributes, it, nullptr); };
    return counters.emplace_back(opened<fid_cntr>(open)).get();
  }
  Owned<fid_mr> expose(std::span<std::byte> memory, std::uint64_t key) const {
    return opened<fid_mr>([&](auto** it) {
      return fi_mr_reg(domains.back().get(), memory.data(), memory.size(), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0,
                       it, nullptr);
    });
  }

  std::string listen() {
    passive = opened<fid_pep>([&](auto** it) { return fi_passive_ep(fabric.get(), info.get(), it, nullptr); });
    ok(fi_pep_bind(passive.get(), &events->fid, 0));
    ok(fi_listen(passive.get()));
    std::string name(FI_NAME_MAX, '\0');
    std::size_t size = name.size();
    ok(fi_getname(&passive->fid, name.data(), &size));
    return name.substr(0, size);
  }
  fid_ep* add_endpoint(fi_info& with) {
    const auto open = [&](auto** it) { return fi_endpoint(domains.back().get(), &with, it, nullptr); };
    fid_ep* const ep = endpoints.emplace_back(opened<fid_ep>(open)).get();
    ok(fi_ep_bind(ep, &queues.back().queue->fid, FI_TRANSMIT | FI_RECV));
    ok(fi_ep_bind(ep, &events->fid, 0));
    if (before_enabling) before_enabling(ep);
    ok(fi_enable(ep));
    return ep;
  }
  void request(const std::string& name) { ok(fi_connect(add_endpoint(*info), name.data(), nullptr, 0)); }
  void accept() { ok(fi_accept(add_endpoint(*expect(FI_CONNREQ).info), nullptr, 0)); }
  // Every site of the process makes progress meanwhile, so that none has to wait for its keeper.
  Event expect(std::uint32_t type) const {
    while (all.size() > 1 && !has_event()) {
      for (const Site* const site : all) site->has_event();
    }
    Event event = next_event(events.get());
    if (event.type == type && event.error == 0) return event;
    throw std::runtime_error("event " + std::to_string(event.type) + " with error " + std::to_string(event.error) +
                             " came instead of event " + std::to_string(type));
  }
  bool has_event() const {
    std::uint32_t type = 0;
    std::array<void*, 64> room{};
    return fi_eq_read(events.get(), &type, room.data(), sizeof room, FI_PEEK) != -FI_EAGAIN;
  }
  // These two are for sides in different processes. Connections have the same number on both.
  void connect_up_to(std::size_t count, const std::string& name) {
    while (endpoints.size() < count) request(name), expect(FI_CONNECTED);
  }
  void accept_up_to(std::size_t count) {
    while (endpoints.size() < count) accept(), expect(FI_CONNECTED);
  }

  fid_ep* operator[](std::size_t number) const { return endpoints[number].get(); }
  fi_cq_err_entry await(std::uintptr_t number) { return queues.front().await(context(number)); }

  static inline std::vector<const Site*> all;
  Info info;
  Owned<fid_fabric> fabric;
  Owned<fid_eq> events;
  std::vector<Owned<fid_domain>> domains;
  std::deque<Completions> queues;
  std::vector<Owned<fid_cntr>> counters;
  Owned<fid_pep> passive;
  std::vector<Owned<fid_ep>> endpoints;
  std::function<void(fid_ep*)> before_enabling;
};

// Joins two sites of this process by one more connection.
void join(Site& client, Site& server, const std::string& name) {
  client.request(name);
  server.accept();
  client.expect(FI_CONNECTED);
  server.expect(FI_CONNECTED);
}

// Sends one message through that connection.
void expect_to_carry(Site& from, Site& to, std::size_t number, std::size_t size = 100) {
  constexpr std::uintptr_t with = 1'000'000;
  const Data sent = pattern(size, number);
  Data got(size);
  ok(fi_recv(to[number], got.data(), size, nullptr, 0, context(with)));
  ok(fi_send(from[number], sent.data(), size, nullptr, 0, context(with)));
  EXPECT_EQ(from.await(with).err, 0) << "connection " << number;
  EXPECT_EQ(to.await(with).err, 0) << "connection " << number;
  EXPECT_TRUE(got == sent) << "connection " << number;
}

struct Route {
  const char* link;
  bool by_sockaddr;
};

std::ostream& operator<<(std::ostream& out, const Route& route) {
  return out << route.link << (route.by_sockaddr ? "_sockaddr" : "");
}

class ProviderSiblings : public testing::TestWithParam<Route> {
 protected:
  static Info info() { return GetParam().by_sockaddr ? on_loopback(0, FI_SOURCE, connected) : find_info(connected); }

 private:
  ScopedVariable links_{"WEFT_LINKS", GetParam().link};
};
INSTANTIATE_TEST_SUITE_P(, ProviderSiblings,
                         testing::Values(Route{"shm", false}, Route{"shm", true}, Route{"tcp", false},
                                         Route{"tcp", true}),
                         testing::PrintToStringParamName());

// Both sides send one untagged and one tagged message on every connection. All have the same tag, the receives are
// posted in the opposite order, and half of them only after their message has come.
void expect_no_crosstalk(Site& site, const Pipe& pipe) {
  const std::size_t count = site.endpoints.size();
  std::vector<std::uint64_t> sent(2 * count);
  std::vector<std::uint64_t> got(2 * count);
  std::iota(sent.begin(), sent.end(), 1);
  const auto post_receives = [&](std::size_t parity) {
    for (std::size_t i = count; i-- > 0;) {
      if (i % 2 != parity) continue;
      ok(fi_trecv(site[i], &got[count + i], 8, nullptr, 0, 5, 0, context(2)));
      ok(fi_recv(site[i], &got[i], 8, nullptr, 0, context(2)));
    }
  };
  post_receives(0);
  pipe.sync();
  for (std::size_t i = 0; i < count; ++i) {
    ok(fi_send(site[i], &sent[i], 8, nullptr, 0, context(1)));
    ok(fi_tsend(site[i], &sent[count + i], 8, nullptr, 0, 5, context(1)));
  }
  for (std::size_t i = 0; i < 2 * count; ++i) ASSERT_EQ(site.await(1).err, 0);
  pipe.sync();
  post_receives(1);
  for (std::size_t i = 0; i < 2 * count; ++i) ASSERT_EQ(site.await(2).err, 0);
  EXPECT_EQ(got, sent);
  EXPECT_EQ(site.queues.front().unclaimed(), 0U);
  pipe.sync();
}

// Runs `body` in this process and in another. Its first argument connects the two sites up to that many times.
using Grow = std::function<void(std::size_t)>;
void on_both_sides(const std::function<Info()>& info,
                   const std::function<void(const Grow&, Site&, const Pipe&)>& body) {
  Process other([&](Pipe& pipe) {
    Site client(info());
    const std::string name = pipe.read();
    body([&](std::size_t count) { client.connect_up_to(count, name); }, client, pipe);
  });
  Site server(info());
  other.pipe.write(server.listen());
  body([&](std::size_t count) { server.accept_up_to(count); }, server, other.pipe);
}

TEST_P(ProviderSiblings, EachCarriesOnlyItsOwnMessages) {
  on_both_sides(info, [](const Grow& grow_to, Site& site, const Pipe& pipe) {
    grow_to(6);
    EXPECT_EQ(shared_mappings().empty(), GetParam().link == "tcp"sv);
    expect_no_crosstalk(site, pipe);
  });
}

TEST_P(ProviderSiblings, AThousandCostOneThreadAndNoDescriptorEach) {
  // Each process counts its own, before it opens anything.
  std::size_t threads = 0;
  const auto count_and_find = [&] { return threads = running_threads(), info(); };
  on_both_sides(count_and_find, [&](const Grow& grow_to, Site& site, const Pipe& pipe) {
    const auto held = [] { return std::array{open_descriptors(), open_sockets(), listening_ports().size()}; };
    grow_to(4);
    expect_no_crosstalk(site, pipe);
    const auto with_few = held();
    for (const std::size_t count : {std::size_t{20}, 20 + scaled(980)}) {
      grow_to(count);
      expect_no_crosstalk(site, pipe);
      ASSERT_EQ(running_threads(), threads + 1) << "with " << count << " connections";
      const auto now = held();
      for (std::size_t kind = 0; kind < now.size(); ++kind) ASSERT_LE(now[kind], with_few[kind]) << "kind " << kind;
      pipe.sync();
    }
  });
}

TEST_P(ProviderSiblings, OneThatIsFloodedDoesNotStallTheOthers) {
  const ScopedVariable only_the_floor("WEFT_UNEXPECTED_LIMIT", "0");
  Site server(info()), client(info());
  const std::string name = server.listen();
  for (int i = 0; i < 3; ++i) join(client, server, name);
  constexpr std::size_t flood = 1000;
  const Data payload = pattern(4 * kib, 1);
  for (std::size_t i = 0; i < flood; ++i) {
    ok(fi_senddata(client[1], payload.data(), payload.size(), nullptr, i, 0, context(1)));
  }
  ASSERT_LT(client.queues.front().unclaimed(), flood) << "it never ran out of credit";

  Data buffer(payload.size());
  for (const std::size_t sibling : {0, 2}) {
    expect_to_carry(client, server, sibling);
    expect_to_carry(client, server, sibling, mib);
    // It has credit of its own, so this needs no receive.
    ok(fi_send(client[sibling], payload.data(), payload.size(), nullptr, 0, context(2)));
    EXPECT_EQ(client.await(2).err, 0);
  }
  expect_to_carry(server, client, 1);
  for (std::size_t i = 0; i < flood; ++i) {
    ok(fi_recv(server[1], buffer.data(), buffer.size(), nullptr, 0, context(3)));
    const fi_cq_err_entry entry = server.await(3);
    ASSERT_EQ(std::tuple(entry.err, entry.data, entry.len), std::tuple(0, i, payload.size()));
  }
  for (std::size_t i = 0; i < flood; ++i) ASSERT_EQ(client.await(1).err, 0);
}

TEST_P(ProviderSiblings, ShuttingDownOrClosingOneLeavesTheOthers) {
  Site server(info()), client(info());
  const std::string name = server.listen();
  constexpr std::size_t count = 5;
  for (std::size_t i = 0; i < count; ++i) {
    join(client, server, name);
    for (const Site* const site : {&client, &server}) {
      ok(fi_trecv((*site)[i], nullptr, 0, nullptr, 0, 9, 0, context(1 + i)));
    }
  }
  // The first to go is the one that brought the two sides together.
  for (std::size_t i = 0; i < count - 1; ++i) {
    Site& ends = i % 2 == 0 ? client : server;
    Site& hears = i % 2 == 0 ? server : client;
    if (i < 2) {
      ok(fi_shutdown(ends[i], 0));
      EXPECT_EQ(ends.await(1 + i).err, FI_ECANCELED);
    } else {
      ends.endpoints[i].reset();
    }
    EXPECT_EQ(hears.expect(FI_SHUTDOWN).about, &hears[i]->fid);
    EXPECT_NE(hears.await(1 + i).err, 0);
    for (std::size_t other = i + 1; other < count; ++other) expect_to_carry(ends, hears, other);
    ends.endpoints[i].reset();
    hears.endpoints[i].reset();
  }
  ok(fi_tinject(client[count - 1], nullptr, 0, 0, 9));
  EXPECT_EQ(server.await(count).err, 0);
  join(client, server, name);
  expect_to_carry(client, server, count);
}

TEST_P(ProviderSiblings, WhatWasInjectedArrivesThoughItsEndpointIsClosedAndTheProcessExits) {
  constexpr std::size_t count = 500;
  constexpr std::size_t size = 8 * kib;
  Process other([](Pipe& pipe) {
    Site client(info());
    client.connect_up_to(3, pipe.read());
    const Data all = pattern(count * size, 1);
    pipe.read();
    for (std::size_t i = 0; i < count; ++i) {
      ssize_t result = 0;
      while ((result = fi_inject(client[1], &all[i * size], size, 0)) == -FI_EAGAIN) Completions::read_all();
      ok(result);
    }
    client.endpoints[1].reset();
    _exit(HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
  });
  Data got(count * size);
  Site server(info());
  other.pipe.write(server.listen());
  server.accept_up_to(3);
  for (std::size_t i = 0; i < count; ++i) ok(fi_recv(server[1], &got[i * size], size, nullptr, 0, context(1)));
  other.pipe.write("");
  other.join();
  for (std::size_t i = 0; i < count; ++i) ASSERT_EQ(server.await(1).err, 0) << "message " << i;
  EXPECT_TRUE(has_pattern(got, 1));
}

TEST_P(ProviderSiblings, AKilledPeerShutsDownEveryOne) {
  constexpr std::size_t count = 8;
  Process other([](Pipe& pipe) {
    Site client(info());
    client.connect_up_to(count, pipe.read());
    pipe.write("");
    sleep_until_killed();
  });
  Site server(info());
  other.pipe.write(server.listen());
  server.accept_up_to(count);
  std::set<fid*> open;
  for (std::size_t i = 0; i < count; ++i) {
    open.insert(&server[i]->fid);
    if (i % 2 == 0) ok(fi_recv(server[i], nullptr, 0, nullptr, 0, context(1 + i)));
  }
  other.pipe.read();
  other.kill();
  while (!open.empty()) ASSERT_EQ(open.erase(server.expect(FI_SHUTDOWN).about), 1U);
  for (std::size_t i = 0; i < count; i += 2) EXPECT_NE(server.await(1 + i).err, 0);
  EXPECT_EQ(server.queues.front().unclaimed(), 0U);
}

// Reading a queue of the target's domain shows ThreadSanitizer the order of a test's accesses and the keeper's.
void meet_sites() {
  if (sanitized) Completions::read_all(), Completions::read_all();
}

TEST_P(ProviderSiblings, EachReachesOnlyTheRegionsOfTheDomainThatAcceptedIt) {
  constexpr std::uint64_t key = 7;
  Data memory[] = {Data(mib), Data(mib)};
  Site server(info()), client(info());
  const std::string name = server.listen();
  Owned<fid_mr> regions[2];
  for (std::size_t i = 0; i < 2; ++i) {
    regions[i] = server.expose(memory[i], key);
    join(client, server, name);
    server.add_domain();
  }
  join(client, server, name);  // its domain has no region
  const auto write = [&](std::size_t number, std::size_t size) {
    const Data sent = pattern(size, number);
    meet_sites();
    ok(fi_write(client[number], sent.data(), size, nullptr, 0, 0, key, context(1)));
    return client.await(1).err;
  };
  for (const std::size_t size : {std::size_t{8}, mib}) {
    EXPECT_EQ(write(0, size), 0);
    EXPECT_EQ(write(1, size), 0);
    EXPECT_EQ(write(2, size), FI_EACCES);
    for (std::size_t i = 0; i < 2; ++i) {
      Data got(size);
      ok(fi_read(client[i], got.data(), size, nullptr, 0, 0, key, context(2)));
      EXPECT_EQ(client.await(2).err, 0);
      meet_sites();
      EXPECT_TRUE(has_pattern(got, i) && has_pattern(std::span(memory[i]).first(size), i)) << "domain " << i;
    }
  }
  regions[0].reset();
  EXPECT_EQ(write(0, 8), FI_EACCES);
  EXPECT_EQ(write(1, 8), 0);
}

TEST_P(ProviderSiblings, LargeMessagesCrossWithoutMixing) {
  constexpr std::size_t count = 3;
  constexpr std::size_t size = (2 * mib) + 3;
  std::vector<Data> sent, got(count, Data(size));
  Site server(info()), client(info());
  const std::string name = server.listen();
  for (std::size_t i = 0; i < count; ++i) {
    join(client, server, name);
    ok(fi_tsend(client[i], sent.emplace_back(pattern(size, i)).data(), size, nullptr, 0, 5, context(1 + i)));
  }
  // The oldest waits for its receive until the others have finished.
  for (const std::size_t i : {2, 1}) ok(fi_trecv(server[i], got[i].data(), size, nullptr, 0, 5, 0, context(1 + i)));
  for (const std::size_t i : {2, 1, 0}) {
    if (i == 0) {
      EXPECT_EQ(client.queues.front().unclaimed(), 0U);
      ok(fi_trecv(server[i], got[i].data(), size, nullptr, 0, 5, 0, context(1 + i)));
    }
    EXPECT_EQ(server.await(1 + i).len, size);
    EXPECT_EQ(client.await(1 + i).err, 0);
    EXPECT_TRUE(got[i] == sent[i]) << "connection " << i;
  }
}

TEST_P(ProviderSiblings, AFencedMessageAndAWritesDataFollowTheBytesToTheirOwnQueue) {
  constexpr std::uint64_t key = 7;
  constexpr std::size_t size = 4 * mib;
  Data memory(2 * size);
  Site server(info()), client(info());
  const std::string name = server.listen();
  const Owned<fid_mr> region = server.expose(memory, key);
  join(client, server, name);
  server.add_queue();
  join(client, server, name);
  const auto holds = [&](std::size_t i, const Data& sent) {
    return std::memcmp(&memory[i * size], sent.data(), size) == 0;
  };

  const Data first[] = {pattern(size, 0), pattern(size, 1)};
  for (std::size_t i = 0; i < 2; ++i) {
    ok(fi_writedata(client[i], first[i].data(), size, nullptr, 40 + i, 0, i * size, key, context(1)));
  }
  for (const std::size_t i : {1, 0}) {
    const fi_cq_err_entry entry = server.queues[i].await(nullptr);
    EXPECT_EQ(std::tuple(entry.flags, entry.data), std::tuple(FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, 40 + i));
    EXPECT_TRUE(holds(i, first[i])) << "connection " << i;
  }

  const Data second[] = {pattern(size, 2), pattern(size, 3)};
  for (std::size_t i = 0; i < 2; ++i) {
    const fi_msg empty{.context = context(1)};
    ok(fi_recv(server[i], nullptr, 0, nullptr, 0, context(2)));
    ok(fi_write(client[i], second[i].data(), size, nullptr, 0, i * size, key, context(1)));
    ok(fi_sendmsg(client[i], &empty, FI_FENCE));
  }
  for (const std::size_t i : {0, 1}) {
    EXPECT_EQ(server.queues[i].await(context(2)).err, 0);
    EXPECT_TRUE(holds(i, second[i])) << "connection " << i;
  }
  for (int i = 0; i < 6; ++i) EXPECT_EQ(client.await(1).err, 0);
  EXPECT_EQ(server.queues[0].unclaimed() + server.queues[1].unclaimed(), 0U);
}

TEST_P(ProviderSiblings, EachCountsOnlyTheRemoteAccessesThatCameThroughIt) {
  constexpr std::uint64_t key = 7;
  Data memory(24);
  Site server(info()), client(info());
  const std::string name = server.listen();
  const Owned<fid_mr> region = server.expose(memory, key);
  server.before_enabling = [&](fid_ep* ep) {
    for (const std::uint64_t flag : {FI_REMOTE_WRITE, FI_REMOTE_READ})
      ok(fi_ep_bind(ep, &server.add_counter()->fid, flag));
  };
  for (int i = 0; i < 3; ++i) join(client, server, name);
  const std::array<std::uint64_t, 6> accesses{3, 1, 0, 0, 2, 4};  // writes and reads of each connection
  std::uint64_t word = 0;
  for (std::size_t kind = 0; kind < accesses.size(); ++kind) {
    const std::size_t i = kind / 2;
    for (std::uint64_t n = 0; n < accesses[kind]; ++n) {
      ok(kind % 2 == 0 ? fi_write(client[i], &word, 8, nullptr, 0, 8 * i, key, context(1))
                       : fi_read(client[i], &word, 8, nullptr, 0, 8 * i, key, context(1)));
      ASSERT_EQ(client.await(1).err, 0);
    }
  }
  std::array<std::uint64_t, 6> counted{};
  for (std::size_t kind = 0; kind < accesses.size(); ++kind) {
    EXPECT_EQ(fi_cntr_wait(server.counters[kind].get(), accesses[kind], static_cast<int>(stretched(5s) / 1ms)), 0);
    counted[kind] = fi_cntr_read(server.counters[kind].get());
  }
  EXPECT_EQ(counted, accesses);
}

TEST_P(ProviderSiblings, CancelTakesOnlyTheOperationsOfItsOwnEndpoint) {
  const Data large(mib);
  Data got(mib);
  Site server(info()), client(info());
  const std::string name = server.listen();
  for (int i = 0; i < 3; ++i) join(client, server, name);
  for (const std::size_t i : {0, 1}) {
    ok(fi_recv(client[i], nullptr, 0, nullptr, 0, context(1)));
    ok(fi_send(client[i], large.data(), large.size(), nullptr, 0, context(2)));
  }
  for (const std::uintptr_t with : {1, 2}) {
    EXPECT_EQ(fi_cancel(&client[2]->fid, context(with)), -FI_ENOENT);
    EXPECT_EQ(fi_cancel(&client[1]->fid, context(with)), 0);
    EXPECT_EQ(client.await(with).err, FI_ECANCELED);
    EXPECT_EQ(fi_cancel(&client[1]->fid, context(with)), -FI_ENOENT);
  }
  ok(fi_inject(server[0], nullptr, 0, 0));
  ok(fi_recv(server[0], got.data(), got.size(), nullptr, 0, context(3)));
  EXPECT_EQ(client.await(1).err, 0);
  EXPECT_EQ(client.await(2).err, 0);
  EXPECT_EQ(server.await(3).len, large.size());
  expect_to_carry(server, client, 1);
}

// One connection stays throughout, and keeps the two sides together.
TEST_P(ProviderSiblings, ConnectingAndClosingAgainAndAgainLeaksNothing) {
  on_both_sides(info, [](const Grow& grow_to, Site& site, const Pipe& pipe) {
    const auto heap_after = [&](std::size_t cycles) {
      for (std::size_t cycle = 0; cycle < cycles; ++cycle) {
        grow_to(2);
        // One side ends the connection once it has heard from the other, which sends a message that nobody takes too.
        if ((cycle % 2 == 0) == (site.passive != nullptr)) {
          ok(fi_recv(site[1], nullptr, 0, nullptr, 0, context(1)));
          EXPECT_EQ(site.await(1).err, 0);
          if (cycle % 4 < 2) ok(fi_shutdown(site[1], 0));
        } else {
          ok(fi_tinject(site[1], "unwanted", 8, 0, 9));
          ok(fi_inject(site[1], nullptr, 0, 0));
          site.expect(FI_SHUTDOWN);
        }
        site.endpoints.pop_back();
        // Neither side asks again before the other has closed, and each answers meanwhile.
        pipe.write("");
        while (!pipe.readable()) Completions::read_all(), std::this_thread::yield();
        pipe.read();
      }
      return heap_bytes();
    };
    // Pools and the record of past peers stop growing, but a leak grows in every stretch.
    constexpr std::size_t stretch = 400;
    grow_to(1);
    std::size_t before = heap_after(20);
    const std::size_t descriptors = open_descriptors();
    bool level = false;
    std::string growth;
    for (int attempt = 0; attempt < 4; ++attempt) {
      const std::size_t after = heap_after(stretch);
      level = level || after < before + (stretch * 32);
      growth += " " + std::to_string(static_cast<std::ptrdiff_t>(after - before));
      before = after;
      pipe.tell(level);
      if (pipe.hear<bool>() && level) break;
    }
    EXPECT_TRUE(level) << "bytes gained in each " << stretch << " cycles:" << growth;
    EXPECT_LE(open_descriptors(), descriptors + 4);
  });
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

// ---- The cost of fi_cancel

enum class CancelOrder { oldest_first, newest_first, shuffled, one_context, last_of_four_contexts };

// The CPU time of cancelling a hundred among `posted` receives.
std::chrono::nanoseconds cost_of_cancelling(fid_ep* ep, fid_cq* queue, std::size_t posted, CancelOrder order) {
  using enum CancelOrder;
  constexpr std::size_t cancelled = 400;
  std::vector<void*> contexts(posted);
  for (std::size_t i = 0; i < posted; ++i) {
    contexts[i] = context(8 * (1 + (order == one_context ? 0 : order == last_of_four_contexts ? 4 * i / posted : i)));
    ok(fi_trecv(ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, i, 0, contexts[i]));
  }
  if (order == newest_first || order == last_of_four_contexts) std::ranges::reverse(contexts);
  if (order == shuffled) std::ranges::shuffle(contexts, std::mt19937(1));
  // The first may build an index. The least of the batches after it is the one that other load disturbed least.
  ok(fi_cancel(&ep->fid, contexts[0]));
  auto least = std::chrono::nanoseconds::max();
  for (std::size_t next = 1; next <= cancelled;) {
    const auto before = thread_cpu_time();
    for (std::size_t i = 0; i < cancelled / 4; ++i) ok(fi_cancel(&ep->fid, contexts[next++]));
    least = std::min(least, thread_cpu_time() - before);
  }
  for (std::size_t i = 0; i <= cancelled; ++i) {
    fi_cq_err_entry entry{};
    while (fi_cq_read(queue, &entry, 1) == -FI_EAGAIN) continue;
    ok(fi_cq_readerr(queue, &entry, 0));
    EXPECT_EQ(std::tuple(entry.err, entry.op_context), std::tuple(FI_ECANCELED, contexts[i]));
  }
  return least;
}

// `cost` is given the number of receives and the order.
void expect_cancel_not_to_grow(const std::function<std::chrono::nanoseconds(std::size_t, CancelOrder)>& cost) {
  using enum CancelOrder;
  for (const CancelOrder order : {oldest_first, newest_first, shuffled, one_context, last_of_four_contexts}) {
    const auto among_few = cost(500, order);
    EXPECT_LT(cost(500 + scaled(40'000), order) / 1us, (10 * among_few / 1us) + 100)
        << "order " << static_cast<int>(order);
  }
}

TEST(ProviderCancel, CostsNoMoreAmongManyReceives) {
  expect_cancel_not_to_grow([](std::size_t posted, CancelOrder order) {
    const Node node;
    return cost_of_cancelling(node.ep, node.queue.get(), posted, order);
  });
}

TEST(ProviderCancel, CostsNoMoreAmongManyReceivesOfAConnection) {
  expect_cancel_not_to_grow([](std::size_t posted, CancelOrder order) {
    Site server(find_info(connected)), client(find_info(connected));
    join(client, server, server.listen());
    return cost_of_cancelling(client[0], client.queues.front().queue.get(), posted, order);
  });
}

}  // namespace
}  // namespace weft::test

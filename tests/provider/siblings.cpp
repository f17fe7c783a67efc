// Many FI_EP_MSG connections between the same two processes, which share a worker and a session.
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>
#include <thread>

#include "provider/site.hpp"
#include "support/process.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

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
    // A queue opens its descriptors when it first sleeps, which it may not have done yet.
    std::uint32_t event = 0;
    ASSERT_EQ(fi_eq_sread(site.events.get(), &event, nullptr, 0, 200, 0), -FI_EAGAIN);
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

TEST_P(ProviderSiblings, EveryRejectionKeepsItsDataHoweverManyWaitToBeRead) {
  constexpr std::size_t count = 1100;  // more than a worker remembers of peers that have gone
  Site server(info()), client(info());
  const std::string name = server.listen();
  for (std::size_t i = 0; i < count; ++i) client.request(name);
  for (std::size_t i = 0; i < count; ++i) {
    ok(fi_reject(server.passive.get(), next_event(server.events.get()).info->handle, "no", 2));
  }
  std::this_thread::sleep_for(stretched(200ms));  // for the client's keeper to take them all in
  for (std::size_t i = 0; i < count; ++i) {
    const Event event = next_event(client.events.get());
    ASSERT_EQ(std::tuple(event.error, event.data), std::tuple(FI_ECONNREFUSED, "no")) << i;
  }
}

TEST_P(ProviderSiblings, AWriteThatTheListenersQueueServesWakesTheSleeperOnItsCounter) {
  Data memory(8);
  Site server(info()), client(info());
  const std::string name = server.listen();
  const Owned<fid_mr> region = server.expose(memory, 7);
  client.request(name);
  const Info request = server.expect(FI_CONNREQ).info;
  fi_eq_attr attributes{.wait_obj = FI_WAIT_UNSPEC};
  Owned<fid_eq> other =
      opened<fid_eq>([&](auto** it) { return fi_eq_open(server.fabric.get(), &attributes, it, nullptr); });
  std::swap(other, server.events);  // the acceptor gets a queue of its own
  fid_cntr* const counter = server.add_counter();
  server.before_enabling = [&](fid_ep* ep) { ok(fi_ep_bind(ep, &counter->fid, FI_REMOTE_WRITE)); };
  ok(fi_accept(server.add_endpoint(*request), nullptr, 0));
  client.expect(FI_CONNECTED);
  server.expect(FI_CONNECTED);
  std::swap(other, server.events);

  for (std::uint64_t writes = 1; writes <= 5; ++writes) {
    std::atomic<bool> woken = false;
    const std::jthread sleeper([&] { woken = fi_cntr_wait(counter, writes, -1) == 0; });
    std::this_thread::sleep_for(10ms);
    server.has_event();
    ok(fi_inject_write(client[0], &writes, 8, 0, 0, 7));
    while (!woken) server.has_event();
  }
  server.endpoints.clear();
}

// Linux would refuse to nest one worker's descriptor in so many.
TEST_P(ProviderSiblings, EachMayHaveAQueueOfItsOwnInTheProgramsEpollSet) {
  constexpr std::size_t count = 120;
  Site server(info()), client(info());
  const std::string name = server.listen();
  const int epoll = checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  std::vector<int> descriptors(count);
  for (std::size_t i = 0; i < count; ++i) {
    if (i != 0) server.add_queue();
    join(client, server, name);
    ok(fi_control(&server.queues[i].queue->fid, FI_GETWAIT, &descriptors[i]));
    epoll_event event{.events = EPOLLIN};
    checked(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptors[i], &event), "epoll_ctl");
    ok(fi_recv(server[i], nullptr, 0, nullptr, 0, context(i)));
  }
  const auto arm = [&](std::size_t i) {
    fid* queue = &server.queues[i].queue->fid;
    return fi_trywait(server.fabric.get(), &queue, 1) == 0;
  };
  // Only the queue that has the message is watched, though the others hold the places in the worker.
  for (const std::size_t target : {count - 1, std::size_t{0}, count / 2}) {
    for (std::size_t i = 0; i < count; ++i) {
      while (!arm(i)) continue;
    }
    ok(fi_inject(client[target], nullptr, 0, 0));
    fi_cq_tagged_entry entry{};
    for (bool armed = true;; armed = arm(target)) {
      pollfd readable{.fd = descriptors[target], .events = POLLIN};
      ASSERT_EQ(armed ? poll(&readable, 1, static_cast<int>(stretched(10s) / 1ms)) : 1, 1) << target;
      if (fi_cq_read(server.queues[target].queue.get(), &entry, 1) == 1) break;
    }
    EXPECT_EQ(entry.op_context, context(target));
  }
  close(epoll);
}

TEST_P(ProviderSiblings, EachMayHaveAThreadAsleepOnItsQueue) {
  constexpr std::size_t count = 110;
  Site server(info()), client(info());
  const std::string name = server.listen();
  for (std::size_t i = 0; i < count; ++i) {
    if (i != 0) server.add_queue();
    join(client, server, name);
    ok(fi_recv(server[i], nullptr, 0, nullptr, 0, context(i)));
  }
  std::vector<std::jthread> sleepers(count);
  for (std::size_t i = 0; i < count; ++i) {
    sleepers[i] = std::jthread([i, queue = server.queues[i].queue.get()] {
      fi_cq_tagged_entry entry{};
      EXPECT_EQ(fi_cq_sread(queue, &entry, 1, nullptr, -1), 1);
      EXPECT_EQ(entry.op_context, context(i));
    });
  }
  std::this_thread::sleep_for(100ms);
  // Those that fell asleep first leave first, so the rest have no thread left that the worker wakes directly.
  for (std::size_t i = 0; i < count; ++i) {
    ok(fi_inject(client[i], nullptr, 0, 0));
    sleepers[i].join();
  }
}

}  // namespace
}  // namespace weft::test

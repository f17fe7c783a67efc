// Workers that share a Context: its keeper, its port and its regions.
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <latch>
#include <thread>

#include "support/pair.hpp"
#include "support/system.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

static_assert(std::is_nothrow_move_constructible_v<Context> && std::is_move_assignable_v<Context>);
static_assert(!std::is_copy_constructible_v<Context>);
static_assert(!std::is_convertible_v<Context&, Worker> && !std::is_convertible_v<Options, Context>);

std::vector<Worker> workers_of(Context& context, std::size_t count) {
  std::vector<Worker> workers;
  workers.reserve(count);
  while (workers.size() < count) workers.emplace_back(context);
  return workers;
}

// Nobody drives the other end, so this needs its keeper.
std::error_code reach(const Peer& peer) { return peer.send(tag, {}, {.until = Until::delivered}).wait().error; }

using Tally = std::vector<std::uint64_t>;

Tally messages_at(const std::vector<Worker>& workers) {
  Tally tally(workers.size());
  std::ranges::transform(workers, tally.begin(), [](const Worker& each) { return each.counters().messages_received; });
  return tally;
}

// The parameter is the link.
class SharedContext : public testing::TestWithParam<std::string> {
 protected:
  static Options listening() { return {.listen = "127.0.0.1:0", .links = GetParam(), .settings = {{"log", "off"}}}; }
  static Worker outsider() { return Worker({.links = GetParam(), .settings = {{"log", "off"}}}); }
  // A new worker outside the context dials `address`, and stays.
  Peer visit(const Address& address) { return visitors_.emplace_back(outsider()).connect(address); }
  void visit_times(int count, const Address& address) {
    for (int i = 0; i < count; ++i) EXPECT_EQ(reach(visit(address)), no_error);
  }

 private:
  std::vector<Worker> visitors_;
};
INSTANTIATE_TEST_SUITE_P(, SharedContext, testing::Values("shm", "tcp", "udp"),
                         [](const auto& each) { return each.param; });

// ---- Addresses

TEST_P(SharedContext, EachWorkersAddressReachesExactlyThatWorker) {
  Context context({.links = GetParam()});
  std::vector<Worker> workers = workers_of(context, 4);
  Worker client = outsider();
  std::set<std::uint64_t> ids;
  for (const std::uint64_t i : {2, 0, 3, 1}) {
    const Peer peer = client.connect(workers[i].address());
    peer.send(tag, {}, {.until = Until::delivered, .data = i}).get();
    EXPECT_EQ(peer.link(), GetParam());
    ids.insert(peer.id());
  }
  EXPECT_EQ(ids.size(), 4U);
  ASSERT_EQ(messages_at(workers), (Tally{1, 1, 1, 1}));
  for (std::uint64_t i = 0; i < 4; ++i) {
    const Outcome got = workers[i].receive(tag, {}).get();
    EXPECT_EQ(got.data, i);
    got.peer.send(tag, {}, {.data = i}).get();
    EXPECT_EQ(client.receive(tag, {}, {.from = client.connect(workers[i].address())}).get().data, i);
  }
}

TEST_P(SharedContext, TwoOfItsWorkersTalkToEachOther) {
  Context context({.links = GetParam()});
  Worker first(context);
  Worker second(context);
  const Peer to_second = first.connect(second.address());
  const Peer to_first = second.connect(first.address());
  const Data payloads[] = {pattern(large, 0), pattern(large, 1)};
  Data buffers[] = {Data(large), Data(large)};
  Request requests[] = {to_second.send(tag, payloads[0]), to_first.send(tag, payloads[1]),
                        second.receive(tag, buffers[0], {.from = to_first}),
                        first.receive(tag, buffers[1], {.from = to_second})};
  for (Request& request : requests) request.get();
  EXPECT_TRUE(buffers[0] == payloads[0] && buffers[1] == payloads[1]);
  EXPECT_FALSE(to_second == first.connect(first.address()));
  to_second.close().get();
  EXPECT_EQ(second.receive(tag, {}, {.from = to_first}).wait().error, Errc::peer_closed);
}

TEST_P(SharedContext, ThoseWhoDialItsPortGoToTheWorkerWithTheFewestPeers) {
  Context context(listening());
  std::vector<Worker> workers = workers_of(context, 3);
  visit_times(2, workers[0].address());
  visit_times(4, context.address());
  ASSERT_EQ(messages_at(workers), (Tally{2, 2, 2}));

  workers.emplace_back(context);
  visit_times(2, context.address());
  ASSERT_EQ(messages_at(workers), (Tally{2, 2, 2, 2}));

  // Peers that have gone no longer count.
  for (int i = 0; i < 2; ++i) workers[1].receive(tag, {}).get().peer.close().get();
  visit_times(2, context.address());
  EXPECT_EQ(messages_at(workers), (Tally{2, 4, 2, 2}));
}

TEST_P(SharedContext, ManyWhoDialItsPortAtOnceAreEachAdmittedOnce) {
  Context context(listening());
  std::vector<Worker> workers = workers_of(context, 3);
  std::vector<Peer> peers(12);
  for (Peer& peer : peers) peer = visit(context.address());
  std::vector<Request> greetings(peers.size());
  for (std::uint64_t i = 0; i < peers.size(); ++i) {
    greetings[i] = peers[i].send(tag, {}, {.until = Until::delivered, .data = i});
  }
  for (Request& greeting : greetings) greeting.get();
  Tally arrivals(peers.size());
  for (Worker& worker : workers) {
    while (const std::optional<Claim> claim = worker.claim(tag)) ++arrivals.at(claim->info().data.value());
  }
  EXPECT_EQ(arrivals, Tally(peers.size(), 1));
}

TEST_P(SharedContext, AWorkerThatStoppedListeningOrWasDestroyedGetsNoPeers) {
  Context context(listening());
  EXPECT_EQ(reach(visit(context.address())), Errc::unreachable);
  std::vector<Worker> workers = workers_of(context, 3);
  const Peer kept = visit(workers[0].address());
  ASSERT_EQ(reach(kept), no_error);
  workers[0].stop_listening();
  const Address destroyed = workers[2].address();
  workers.pop_back();
  visit_times(3, context.address());
  EXPECT_EQ(reach(visit(workers[0].address())), Errc::unreachable);
  EXPECT_EQ(reach(visit(destroyed)), Errc::unreachable);
  EXPECT_EQ(messages_at(workers), (Tally{1, 3}));

  workers[1].stop_listening();
  EXPECT_EQ(reach(visit(context.address())), Errc::unreachable);
  EXPECT_EQ(reach(kept), no_error);

  workers.emplace_back(context);
  visit_times(1, context.address());
  EXPECT_EQ(messages_at(workers), (Tally{2, 3, 1}));
}

TEST(ContextPort, AdmitsNobodyWithoutListenOrASecret) {
  Context context({.settings = {{"log", "off"}}});
  const Worker worker(context);
  Worker client;
  EXPECT_EQ(reach(client.connect(context.address())), Errc::access_denied);
  EXPECT_EQ(reach(client.connect(worker.address())), no_error);
  EXPECT_EQ(worker.counters().messages_received, 1U);
}

TEST(ContextPort, WithASecretAdmitsOnlyThoseWhoShareIt) {
  Context context({.secret = "right", .settings = {{"log", "off"}}});
  const Worker worker(context);
  for (const Address& address : {context.address(), worker.address()}) {
    for (const std::string secret : {"right", "wrong", ""}) {
      Worker client({.secret = secret});
      EXPECT_EQ(reach(client.connect(address)), secret == "right" ? no_error : Errc::access_denied) << secret;
    }
  }
  EXPECT_EQ(worker.counters().messages_received, 2U);
}

TEST(ContextPort, IsTheOnlyOneAndTheKeeperTheOnlyThreadUntilAllIsDestroyed) {
  const std::size_t threads = running_threads();
  const std::size_t descriptors = open_descriptors();
  {
    const std::uint16_t port = free_port();
    const std::string listen = "127.0.0.1:" + std::to_string(port);
    Context context({.listen = listen, .links = "tcp"});
    EXPECT_EQ(context.address().str(), listen);
    std::vector<Worker> workers = workers_of(context, 8);
    for (std::size_t i = 1; i < 8; ++i) ASSERT_EQ(reach(workers[0].connect(workers[i].address())), no_error);
    EXPECT_EQ(listening_ports(), std::set{port});
    EXPECT_EQ(running_threads(), threads + 1);
  }
  EXPECT_EQ(running_threads(), threads);
  EXPECT_EQ(open_descriptors(), descriptors);
}

// ---- Regions

// Through `peer`, adds 1 to the first word, and leaves a pattern in the rest.
void expect_access(const Peer& peer, const RemoteKey& key, std::uint64_t seed) {
  const Data sent = pattern(key.size() - 8, seed);
  Data got(sent.size());
  peer.put(key, 8, sent).get();
  peer.get(key, 8, got).get();
  EXPECT_TRUE(got == sent);
  peer.atomic<std::uint64_t>(AtomicOp::add, key, 0, 1).get();
  peer.flush().get();
}

TEST_P(SharedContext, EveryRegionIsReachedThroughEveryWorkerEvenALaterOne) {
  constexpr std::size_t size = 300 * kib;
  Data memory[] = {Data(size), Data(size)};
  Context context({.links = GetParam()});
  std::vector<Worker> workers = workers_of(context, 2);
  const Region regions[] = {context.expose(memory[0]), context.allocate(size), workers[0].expose(memory[1]),
                            workers[1].allocate(size)};
  workers.emplace_back(context);
  Worker client = outsider();
  for (std::uint64_t i = 0; i < workers.size(); ++i) {
    const Peer peer = client.connect(workers[i].address());
    for (const Region& region : regions) {
      expect_access(peer, region.key(), i);
      // This shows ThreadSanitizer that the keeper's writes came first.
      workers[i].counters();
      EXPECT_TRUE(has_pattern(region.bytes().subspan(8), i));
      EXPECT_EQ(region.bytes()[0], static_cast<std::byte>(i + 1));
    }
  }
}

TEST(ContextRegions, WhatWasAllocatedIsMappedThroughEveryWorker) {
  Context context;
  std::vector<Worker> workers = workers_of(context, 1);
  const Region regions[] = {context.allocate(4096), workers[0].allocate(4096)};
  workers.emplace_back(context);
  Worker client;
  for (const Worker& worker : workers) {
    const Peer peer = client.connect(worker.address());
    for (const Region& region : regions) {
      expect_access(peer, region.key(), 1);
      const std::uint64_t direct = peer.counters().direct_accesses;
      const std::uint64_t served = worker.counters().accesses_served;
      expect_access(peer, region.key(), 2);
      EXPECT_EQ(peer.counters().direct_accesses, direct + 3);
      EXPECT_EQ(worker.counters().accesses_served, served);
    }
  }
}

TEST_P(SharedContext, ItsRegionsKeepTheirRightsAndAreUnknownToOtherContexts) {
  const Data constant = pattern(64, 1);
  Data memory(64);
  Data got(64);
  Context context(listening());
  Context another(listening());
  const Worker worker(context);
  const Worker stranger(another);
  const Region read_only = context.expose_read_only(constant);
  const Region write_only = context.expose(memory, Access::write);
  const Region allocated = context.allocate(64, Access::read);
  const Peer peer = visit(worker.address());
  EXPECT_EQ(peer.put(read_only.key(), 0, got).wait().error, Errc::access_denied);
  EXPECT_EQ(peer.put(allocated.key(), 0, constant).wait().error, Errc::access_denied);
  EXPECT_EQ(peer.get(write_only.key(), 0, got).wait().error, Errc::access_denied);
  EXPECT_EQ(peer.get(read_only.key(), 1, got).wait().error, Errc::out_of_range);
  EXPECT_EQ(peer.get(read_only.key(), 0, got).wait().error, no_error);
  EXPECT_TRUE(got == constant && all_zero(allocated.bytes()));

  const Peer elsewhere = visit(stranger.address());
  for (const Region* const region : {&read_only, &allocated}) {
    EXPECT_EQ(elsewhere.get(region->key(), 0, got).wait().error, Errc::access_denied);
  }
}

// Two workers are driven by threads of their own, and the third is left to the keeper.
TEST_P(SharedContext, NothingLandsThroughAnyWorkerOnceAnotherThreadHasDestroyedTheRegion) {
  constexpr std::size_t count = 3;
  constexpr std::size_t share = 300 * kib;
  Context context(listening());
  std::vector<Worker> workers = workers_of(context, count);
  std::vector<Peer> peers(count);
  for (std::size_t i = 0; i < count; ++i) peers[i] = visit(workers[i].address());
  Data memory(count * share);
  const Data payload = pattern(share, 1);
  for (std::size_t round = 0; round < 8; ++round) {
    const bool allocated = round % 4 == 3;
    std::optional<Region> region = allocated        ? context.allocate(memory.size())
                                   : round % 2 == 0 ? context.expose(memory)
                                                    : workers[0].expose(memory);
    const RemoteKey key = region->key();
    std::latch flowing(count);
    std::vector<std::jthread> drivers, writers;
    for (std::size_t i = 0; i < count; ++i) {
      drivers.emplace_back([&, i](const std::stop_token& stop) {
        while (i != 0 && !stop.stop_requested()) workers[i].wait(1ms);
      });
      writers.emplace_back([&, i] {
        const auto put = [&] {
          return peers[i].put(key, i * share, {payload.data(), i == 1 ? 64 : share}).wait().error;
        };
        std::error_code error = put();
        EXPECT_EQ(error, no_error);
        flowing.count_down();
        while (!error) error = put();
        EXPECT_EQ(error, Errc::access_denied);
      });
    }
    flowing.wait();
    region.reset();
    std::ranges::fill(memory, std::byte{0});
    writers.clear();
    ASSERT_TRUE(all_zero(memory)) << "round " << round;
  }
}

// ---- Lifetimes

TEST_P(SharedContext, WorkersAndRegionsOutliveItAndEachOther) {
  std::optional<Context> context(std::in_place, listening());
  const Address port = context->address();
  std::vector<Worker> workers = workers_of(*context, 2);
  Data memory(4096);
  const Region regions[] = {context->allocate(4096), context->expose(memory), workers[1].allocate(4096)};
  context.reset();
  workers.pop_back();
  for (const Address& address : {workers[0].address(), port}) {
    const Peer peer = visit(address);
    for (const Region& region : regions) expect_access(peer, region.key(), 1);
  }
  workers.clear();
  for (const Region& region : regions) {
    EXPECT_TRUE(has_pattern(region.bytes().subspan(8), 1));
    fill(region.bytes(), 2);
  }
}

TEST(ContextLifetime, MovingItKeepsItsPortWorkersAndRegions) {
  Context first({.listen = "127.0.0.1:0"});
  const std::string address = first.address().str();
  const Worker early(first);
  const Region region = first.allocate(4096);
  Context second(std::move(first));
  Context third;
  third = std::move(second);
  EXPECT_EQ(third.address().str(), address);
  const Worker late(third);
  Worker client;
  for (const Worker* const worker : {&early, &late}) expect_access(client.connect(worker->address()), region.key(), 1);
}

TEST(ContextLifetime, ABadSettingIsRefusedWhenItIsMade) {
  const Thrown error = thrown([] { const Context context({.settings = {{"eager_limit", "plenty"}}}); });
  EXPECT_EQ(error.code, Errc::invalid_argument);
  EXPECT_TRUE(mentions(error.text, "eager_limit"));
}

TEST(ContextLifetime, InAForkedChildItsCallsThrowAndItsDestructorDoesNothing) {
  std::optional<Context> context(std::in_place, Options{.listen = "127.0.0.1:0"});
  std::optional<Worker> worker(std::in_place, *context);
  std::optional<Region> region = context->allocate(4096);
  in_forked_child([&] {
    Data memory(8);
    EXPECT_TRUE(mentions(thrown([&] { const Worker another(*context); }).text, "fork"));
    EXPECT_THROW(context->address(), Error);
    EXPECT_THROW(context->expose(memory), Error);
    EXPECT_THROW(context->expose_read_only(memory), Error);
    EXPECT_THROW(context->allocate(8), Error);
    region.reset();
    worker.reset();
    context.reset();
  });
  Worker client;
  const Peer peer = client.connect(context->address());
  EXPECT_EQ(reach(peer), no_error);
  expect_access(peer, region->key(), 1);
}

// ---- Threads

TEST(ContextThreads, ItsWorkersAreThreadSafeIfItIs) {
  Context context({.thread_safe = true});
  Worker worker(context);
  const Peer itself = worker.connect(worker.address());
  const std::size_t each = scaled(2000);
  std::vector<std::jthread> threads(4);
  for (std::uint64_t number = 0; number < 4; ++number) {
    threads[number] = std::jthread([&, number] {
      for (std::uint64_t i = 0; i < each; ++i) {
        itself.send(Tag{number}, {}, {.data = i}).get();
        ASSERT_EQ(worker.receive(Tag{number}, {}).get().data, i);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(worker.counters().messages_received, 4 * each);
}

TEST_P(SharedContext, ThreadsMakeAndDestroyWorkersAndRegionsAtOnce) {
  Context context(listening());
  const Worker lasting(context);
  const Address address = lasting.address();
  const std::size_t rounds = scaled(16) + 2;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::size_t round = 0; round < rounds; ++round) {
        Worker worker(context);
        const Region region = round % 2 == 0 ? context.allocate(4096) : worker.allocate(4096);
        const Peer peer = worker.connect(address);
        EXPECT_EQ(reach(peer), no_error);
        expect_access(peer, region.key(), round);
        // One that is destroyed by a thread that did not make it.
        std::thread([unused = Worker(context)] {}).join();
      }
    });
  }
  threads.clear();
  EXPECT_EQ(lasting.counters().messages_received, 4 * rounds);
}

TEST_P(SharedContext, AWorkerWhoseOwnerStaysInsideTheLibraryDoesNotHoldUpTheOthers) {
  Context context(listening());
  std::vector<Worker> workers = workers_of(context, 3);
  Data memory(large);
  const Region region = context.expose(memory);
  const Peer to_stuck = visit(workers[1].address());
  ASSERT_EQ(reach(to_stuck), no_error);
  const Peer back = workers[1].receive(tag, {}).get().peer;
  const Address others[] = {workers[0].address(), workers[2].address()};

  std::latch inside(1), may_return(1);
  const std::jthread owner([&] {
    const auto pack = [&](std::span<std::byte>) { return inside.count_down(), may_return.wait(), std::size_t{0}; };
    while (back.try_send_packed(handler, pack) == Errc::would_block) workers[1].progress();
  });
  inside.wait();
  // This gives the keeper a reason to turn to the worker that it cannot have.
  Request held_up = to_stuck.send(tag, {}, {.until = Until::delivered});
  std::this_thread::sleep_for(100ms);
  const Data payload = pattern(large, 1);
  for (const Address& address : others) {
    EXPECT_EQ(visit(address).put(region.key(), 0, payload).timeout(stretched(10s)).wait().error, no_error);
  }
  may_return.count_down();
  EXPECT_EQ(held_up.wait().error, no_error);
}

// The parameter says whether each worker has a thread asleep in wait().
class IdleContext : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(, IdleContext, testing::Bool(),
                         [](const auto& each) { return each.param ? "in_wait" : "never_called"; });

TEST_P(IdleContext, ThreeHundredWorkersTakeOneThreadAndUnderOnePercentOfACore) {
  Process limited([](Pipe& /*pipe*/) {
    const rlimit usual{1024, 1024};
    checked(setrlimit(RLIMIT_NOFILE, &usual), "setrlimit");
    const std::size_t threads = running_threads();
    Context context;
    std::vector<Worker> workers = workers_of(context, scaled(300));
    EXPECT_EQ(running_threads(), threads + 1);
    const Address last = workers.back().address();

    std::atomic<bool> stop = false;
    std::vector<std::jthread> sleepers(GetParam() ? workers.size() : 0);
    std::latch started(std::ssize(sleepers));
    for (std::size_t i = 0; i < sleepers.size(); ++i) {
      sleepers[i] = std::jthread([&, i] {
        started.count_down();
        while (!stop) workers[i].wait();
      });
    }
    started.wait();
    // Each spins before it sleeps, which takes a while on a loaded machine. One quiet stretch is the proof.
    std::this_thread::sleep_for(300ms);
    constexpr Duration stretch = 1500ms;
    const Duration limit = stretched(stretch / 100);
    Duration used = forever;
    for (int attempt = 0; attempt < 4 && used >= limit; ++attempt) {
      const Duration before = cpu_time();
      std::this_thread::sleep_for(stretch);
      used = cpu_time() - before;
    }
    EXPECT_LT(used / 1us, limit / 1us);
    EXPECT_EQ(running_threads(), threads + 1 + sleepers.size());

    // They are idle, not deaf.
    Worker client;
    EXPECT_EQ(reach(client.connect(last)), no_error);
    stop = true;
    for (Worker& worker : workers) worker.wake();
  });
  limited.join();
}

}  // namespace
}  // namespace weft::test

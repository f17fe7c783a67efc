// Buffers that stay registered between messages.
#include <sys/mman.h>
#include <sys/syscall.h>

#include <fstream>
#include <list>
#include <random>
#include <thread>

#include "adapter/weft/hosts.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

using Buffers = OnModel;

std::size_t alive() { return model::counters().alive.registrations; }

// Once a process has a watch on its pages, it keeps it.
void without_userfaultfd(const std::function<void()>& body) {
  in_forked_child([&] {
    deny_system_call(SYS_userfaultfd);
    body();
  });
}

TEST_F(Buffers, OneThatIsReusedIsNeitherRegisteredAgainNorCopied) {
  for (const model::Profile profile : {model::Profile::mlx5, model::Profile::omnipath, model::Profile::no_srq}) {
    use(profile);
    Two two;
    for (const std::size_t size : {16 * kib, 64 * kib + 1, 256 * kib, mib, 40 * mib}) {
      Data from(size), to(size);
      two.message(from, to);
      if (size == 40 * mib) two.until([] { return model::counters().registered_bytes >= 80 * mib; });
      EXPECT_TRUE(moves_in_place(from, 3 * size, [&] {
        for (int i = 0; i < 3; ++i) two.message(from, to);
      }));
    }
  }
}

TEST_F(Buffers, PutsGetsAndListsReuseTheirsToo) {
  Two two;
  const Region region = two.far.allocate(2 * mib);
  Data local(2 * mib);
  const std::span<std::byte> bytes = local;
  const std::array<Bytes, 2> pieces{bytes.last(100 * kib), bytes.first(mib)};
  const auto access = [&] {
    two.finish(two.peer.put(region.key(), 0, local));
    two.finish(two.peer.get(region.key(), 0, bytes.subspan(3, 20 * kib)));
    Request receive = two.far.receive(tag, region.bytes());
    two.finish(two.peer.send_vector(tag, pieces));
    two.finish(std::move(receive));
  };
  access();
  EXPECT_TRUE(moves_in_place(local, (3 * mib) + (120 * kib), access));
}

TEST_F(Buffers, BelowTheThresholdTheyAreCopied) {
  for (const auto& [threshold, size] : {std::pair{"auto", 16 * kib - 1}, {"1MiB", mib - 1}, {"inf", 2 * mib}}) {
    Two two({{"ib_pin_threshold", threshold}});
    Data from(size), to(size);
    const model::Counters done = during([&] { two.message(from, to); });
    EXPECT_EQ(done.rdma_bytes, 0);
    EXPECT_GE(done.send_bytes, size);
  }
}

TEST_F(Buffers, ASmallSendStillNeedsNoReceiveEvenWithNoMemoryToLend) {
  Two two({{"unexpected_limit", "0"}});
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    const Data from = pattern(60 * kib, seed);
    Data to(from.size());
    two.finish(two.peer.send(tag, from, {.until = Until::delivered}));
    two.finish(two.far.receive(tag, to));
    EXPECT_TRUE(has_pattern(to, seed));
    two.message(std::span(to).first(8), std::span(to).last(8));
    two.finish(two.peer.flush());  // the credit has come back
  }
}

TEST_F(Buffers, PagesThatAreGivenBackAreUnpinnedWithoutACall) {
  Two two;
  Data to(mib);
  two.message(std::span(to).first(mib / 2), std::span(to).last(mib / 2));
  const std::size_t before = alive();
  {
    const Pages from(mib / 2);
    two.message(from.bytes(), std::span(to).last(mib / 2));
    EXPECT_EQ(alive(), before + 1);
  }
  while (alive() != before) usleep(1000);
}

TEST_F(Buffers, TheLimitHoldsAndTheLeastRecentlyUsedGoesFirst) {
  Two two({{"ib_pin_limit", "4MiB"}});
  const Pages to(mib), first(mib), second(mib), third(mib), fourth(mib), too_long(5 * mib), room(5 * mib);
  const auto registrations = [&](const Pages& from) {
    return during([&] { two.message(from.bytes(), to.bytes()); }).registrations;
  };
  EXPECT_GE(registrations(first), 2);
  const std::size_t locked = model::counters().alive.locked_bytes;
  EXPECT_EQ(registrations(second) + registrations(third), 2);
  EXPECT_EQ(registrations(first), 0);
  EXPECT_EQ(registrations(fourth), 1);
  EXPECT_EQ(registrations(first) + registrations(third), 0);
  EXPECT_EQ(registrations(second), 1);
  EXPECT_EQ(during([&] { two.message(too_long.bytes(), room.bytes()); }).rdma_bytes, 5 * mib);
  EXPECT_EQ(registrations(second), 0);
  EXPECT_EQ(model::counters().alive.locked_bytes, locked + (2 * mib));
}

TEST_F(Buffers, TheyMakeWayForEachOtherAndForQueuesAtTheLockedMemoryLimit) {
  Two two;
  const Pages to(512 * kib);
  std::list<Pages> sources;
  two.message(sources.emplace_back(512 * kib).bytes(), to.bytes());
  model::set_locked_limit(model::counters().alive.locked_bytes + mib);
  const model::Counters done = during([&] {
    for (int i = 0; i < 8; ++i) two.message(sources.emplace_back(512 * kib).bytes(), to.bytes());
  });
  EXPECT_EQ(done.rdma_bytes, 4 * mib);
  EXPECT_GT(done.refused_for_memory, 0);
  EXPECT_EQ(warnings(), "");

  const std::size_t cached = alive();
  model::fail_queue_pairs(1);
  Worker third = worker_on("far");
  model::set_locked_limit(model::unlimited);
  const Peer peer = two.near.connect(third.address());
  two.finish(peer.send(tag, {}, {.until = Until::delivered}));
  EXPECT_EQ(peer.link(), "rc");
  EXPECT_LT(alive(), cached);
}

TEST_F(Buffers, SmallOnesDoNotDisplaceThoseInUse) {
  Two two({{"ib_pin_limit", "128KiB"}});
  const Pages pool(mib);
  const auto round = [&] {
    for (std::size_t at = 0; at < mib; at += 64 * kib) {
      two.message(pool.bytes().subspan(at, 32 * kib), pool.bytes().subspan(at + (32 * kib), 32 * kib));
    }
  };
  round();
  const Clock::time_point start = Clock::now();
  const model::Counters done = during(round);
  // Each second, those that have not been used in it may go.
  EXPECT_LE(done.registrations, 4 * (1 + ((Clock::now() - start) / 500ms)));
}

TEST_F(Buffers, ACancelledReceiveTakesItsKeyBack) {
  Two two;
  Data from(mib), to(mib);
  two.message(from, to);
  const std::size_t before = alive();
  Request send = two.peer.send(tag, from);
  two.until([&] { return two.far.probe(tag).has_value(); });
  model::hold_work();  // or the keepers might finish the message first
  Request receive = two.far.receive(tag, to);
  receive.cancel();
  EXPECT_EQ(receive.wait().error, Errc::cancelled);
  EXPECT_EQ(alive(), before - 1);
  std::ranges::fill(to, std::byte{});
  model::release_work();
  two.finish(std::move(send));
  EXPECT_TRUE(all_zero(to));
  two.message(from, to);
  EXPECT_TRUE(moves_in_place(from, mib, [&] { two.message(from, to); }));
}

TEST_F(Buffers, ALongOneIsPinnedWhileItsFirstMessageIsCopied) {
  Two two;
  Data from(40 * mib), to(40 * mib);
  model::hold_registrations(32 * mib);
  two.message(from, to);
  EXPECT_EQ(model::counters().alive.held_registrations, 1);
  model::release_registrations();
  two.until([] { return model::counters().registered_bytes >= 80 * mib; });
  two.message(from, to);
  EXPECT_TRUE(moves_in_place(from, from.size(), [&] { two.message(from, to); }));
}

TEST_F(Buffers, SharedMemoryIsNotKeptSinceOthersCanReplaceItsPages) {
  Two two;
  void* const shared = mmap(nullptr, 2 * mib, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const std::span bytes(static_cast<std::byte*>(shared), 2 * mib);
  const std::size_t before = alive();
  EXPECT_EQ(during([&] { two.message(bytes.first(mib), bytes.last(mib)); }).rdma_bytes, mib);
  EXPECT_EQ(alive(), before);
  munmap(shared, 2 * mib);
}

TEST_F(Buffers, WithoutUserfaultfdOnlyThoseInRegionsAreKept) {
  without_userfaultfd([] {
    Two two;
    Data from(mib), to(mib);
    const std::size_t before = alive();
    EXPECT_EQ(during([&] { two.message(from, to); }).rdma_bytes, mib);
    EXPECT_EQ(during([&] { two.message(std::span(from).first(64 * kib), to); }).rdma_bytes, 0);
    EXPECT_EQ(alive(), before);
    {
      const Region source = two.near.expose(from), target = two.far.allocate(mib);
      two.message(from, target.bytes());
      EXPECT_TRUE(moves_in_place(from, mib + (16 * kib), [&] {
        two.message(from, target.bytes());
        two.message(std::span(from).last(16 * kib), target.bytes().subspan(5));
      }));
    }
    EXPECT_EQ(alive(), before);
  });
}

TEST_F(Buffers, ANewRegionAtAnOldAddressIsPinnedAfreshThoughTheOldOneIsStillOpen) {
  without_userfaultfd([] {
    Two two;
    const Pages from(mib);
    const Region old = two.near.expose(from.bytes()), target = two.far.allocate(mib);
    two.message(from.bytes(), target.bytes());
    from.replace();
    const Region fresh = two.near.expose(from.bytes());
    EXPECT_EQ(during([&] { two.message(from.bytes(), target.bytes()); }).registrations, 1);
  });
}

TEST_F(Buffers, OneStaysRegisteredThoughARegionIsOpenedAroundEachMessage) {
  Two two;
  Data from(mib), to(mib);
  const auto message = [&] {
    const Region source = two.near.expose(from), target = two.far.expose(to);
    two.message(from, to);
  };
  message();
  EXPECT_TRUE(moves_in_place(from, mib, message));
}

TEST_F(Buffers, AGrowingHeapDoesNotUseUpTheMappingsOfTheProcess) {
  if (sanitized) GTEST_SKIP() << "a sanitizer's allocator has no such heap";
  Two two;
  Data to(16 * kib);
  std::vector<std::unique_ptr<std::byte[]>> blocks;
  for (int i = 0; i < 12'000; ++i) {
    blocks.push_back(std::make_unique_for_overwrite<std::byte[]>(120 * kib));
    two.message({blocks.back().get(), to.size()}, to);
  }
  std::ifstream maps("/proc/self/maps");
  EXPECT_LT(std::count(std::istreambuf_iterator<char>(maps), {}, '\n'), 4500);
}

TEST_F(Buffers, WorkersOfSeveralThreadsShareTheLimitsWhileTheyFreeMemory) {
  const auto churn = [](Two& two, std::uint64_t seed) {
    std::mt19937_64 random(seed);
    Data to(mib);
    for (std::size_t round = 0; round < scaled(400); ++round) {
      const Pages from((16 + (random() % 1000)) * kib);
      std::optional<Region> region;
      if (random() % 4 == 0) region = two.near.expose(from.bytes());
      for (std::uint64_t i = random() % 3; i < 3; ++i) two.message(from.bytes(), to);
    }
  };
  std::list<Two> pairs;
  for (int i = 0; i < 3; ++i) pairs.emplace_back("near", "far", SettingMap{{"ib_pin_limit", "4MiB"}});
  const std::size_t locked = model::counters().alive.locked_bytes;
  model::set_locked_limit(locked + (4 * mib));
  {
    std::list<std::jthread> threads;
    for (Two& two : pairs) threads.emplace_back(churn, std::ref(two), threads.size());
  }
  EXPECT_GT(model::counters().rdma_bytes, scaled(400) * 100 * kib);
  pairs.clear();
  while (model::counters().alive.locked_bytes != 0) usleep(1000);
}

TEST_F(Buffers, OnDemandPagingNeedsNoWatch) {
  model::set_devices({{.name = "near", .odp = true}, {.name = "far", .odp = true}});
  without_userfaultfd([] {
    Two two;
    Data from(mib), to(mib);
    EXPECT_EQ(during([&] { two.message(from, to); }).on_demand_registrations, 2);
    EXPECT_TRUE(moves_in_place(from, mib, [&] { two.message(from, to); }));
  });
}

TEST_F(Buffers, TheyAskForRelaxedOrderingAndRegionsDoNot) {
  for (const bool relaxed : {true, false}) {
    Two two({{"ib_pci_relaxed_ordering", relaxed ? "yes" : "no"}});
    Data from(mib), to(mib);
    EXPECT_EQ(during([&] { two.message(from, to); }).relaxed_registrations, relaxed ? 2 : 0);
    const Region region = two.far.allocate(mib);
    const model::Counters done = during([&] { two.finish(two.peer.put(region.key(), 0, from)); });
    EXPECT_EQ(done.registrations, 1);
    EXPECT_EQ(done.relaxed_registrations, 0);
  }
}

}  // namespace
}  // namespace weft::test

// Which way device memory takes, what explain() says of it, and what each way asks of the driver.
#include <fstream>
#include <sstream>

#include "device/cuda.hpp"
#include "device/rig.hpp"

namespace weft::test {
namespace {

const std::string large_by_ipc = "device memory: " + std::to_string(large) + " bytes by IPC";
const std::string large_staged = "device memory: " + std::to_string(large) + " bytes through pinned buffers";

LINK_SUITE(DeviceWays, device_ways);

TEST_P(DeviceWays, ExplainNamesTheWayAtBothEnds) {
  const std::string name = GetParam().name;
  const std::string way = name == "ipc" ? large_by_ipc : large_staged;
  run(
      [&](Side& near) {
        EXPECT_FALSE(mentions(near.peer.explain(), "device memory"));
        send_pattern(near, 1);
        EXPECT_TRUE(mentions(near.peer.explain(), way));
        if (name == "ipc") return;
        EXPECT_TRUE(mentions(near.peer.explain(), name == "tcp" ? "IPC needs shm" : "WEFT_DEVICE_IPC is off"));
      },
      [&](Side& far) {
        expect_pattern(far, 1);
        EXPECT_TRUE(mentions(far.peer.explain(), way));
      });
}

void scatter_blocks(Stage& stage, bool batches) {
  constexpr std::size_t count = 4096, block = 256;
  if (!batches) stand_in::set(Control::batch_call, 0);
  const auto expect_calls = [&] {
    if (real_driver()) return;
    const std::uint64_t calls = stand_in::count(Count::copy_calls);
    EXPECT_TRUE(batches ? calls < count / 50 : stand_in::count(Count::batch_calls) == 0) << calls;
  };
  stage.run(
      [&](Side& near) {
        const DeviceBuffer source = patterned(count * block, 1), back = zeroed(count * block);
        const Region from = near.worker->expose_in(source.placed()), to = near.worker->expose_in(back.placed());
        std::vector<Segment> segments(count);
        for (std::size_t i = 0; i < count; ++i) segments[i] = {i * block, (count - 1 - i) * block, block};
        const auto key = near.hear<RemoteKey>();
        near.peer.put(key, from, segments).get();
        near.peer.get(key, to, segments).get();
        EXPECT_TRUE(holds(back, 1));
        expect_calls();
        near.sync();
      },
      [&](Side& far) {
        const DeviceBuffer memory = zeroed(count * block);
        const Region region = far.worker->expose_in(memory.placed());
        far.tell(region.key());
        far.sync();
        EXPECT_EQ(memory.read((count - 1) * block, block), pattern(block, 1));
        expect_calls();
      });
}

TEST_P(DeviceWays, ThousandsOfBlocksAreBatched) { scatter_blocks(*stage, true); }

TEST_P(DeviceWays, ADriverWithoutBatchesCopiesBlocksSingly) {
  NEEDS_STAND_IN();
  scatter_blocks(*stage, false);
}

TEST_P(DeviceWays, TwoDevicesAreUsedAndTheThreadKeepsItsOwn) {
  const auto both_ways = [](Side& side) {
    const int last = device_count() - 1;
    const cu::OnDevice on(last);
    for (const int device : {0, last}) {
      const DeviceBuffer source = patterned(large, device, device), target = zeroed(large, last - device);
      Request sent = side.peer.send_from(tag, source.placed());
      side.worker->receive_into(tag, target.placed()).get();
      sent.get();
      EXPECT_TRUE(holds(target, device));
    }
    cu::Context now = nullptr;
    cu::calls().ctx_get_current(&now);
    EXPECT_EQ(now, on.context);
  };
  run(both_ways, both_ways);
}

TEST_P(DeviceWays, TwoWorkersOfOneProcessNeedNoMapping) {
  const DeviceBuffer source = patterned(large, 1), target = zeroed(large);
  Worker first = near_worker(), second = near_worker();
  const Peer peer = first.connect(second.address());
  Request received = second.receive_into(tag, target.placed());
  Request sent = peer.send_from(tag, source.placed());
  drive_until(first, [&] { return second.progress(), sent.done() && received.done(); });
  sent.get();
  received.get();
  EXPECT_TRUE(holds(target, 1));
  EXPECT_TRUE(mentions(peer.explain(), GetParam().name == "ipc" ? large_by_ipc : large_staged));
}

TEST_P(DeviceWays, SendsThatAwaitTheirReceivesKeepNoPinnedMemory) {
  NEEDS_STAND_IN();
  constexpr std::size_t count = 12, size = 9 * kib;
  run(
      [](Side& near) {
        const DeviceBuffer source = patterned(size, 1);
        std::vector<Request> sends;
        std::uint64_t pinned_for_one = 0;
        while (sends.size() < count) {
          sends.push_back(near.peer.send_from(tag, source.placed(), {.until = Until::matched}));
          near.peer.send_from(other_tag, source.placed(), {.until = Until::delivered}).get();
          if (pinned_for_one == 0) pinned_for_one = stand_in::count(Count::pinned_bytes);
        }
        EXPECT_EQ(stand_in::count(Count::pinned_bytes), pinned_for_one);
        near.sync();
        for (Request& send : sends) send.get();
      },
      [](Side& far) {
        Data ignored(size);
        for (std::size_t i = 0; i < count; ++i) far.worker->receive(other_tag, ignored).get();
        far.sync();
        for (std::size_t i = 0; i < count; ++i) expect_pattern(far, 1, size);
      });
}

TEST(DeviceOrder, AShortGetIsNotOvertakenThroughAMapping) {
  Stage(by_ipc()).run(
      [](Side& near) {
        const DeviceBuffer target = zeroed(kib);
        const Data before = pattern(kib, 1), after = pattern(kib, 2);
        const auto key = near.hear<RemoteKey>();
        while (near.peer.counters().direct_accesses == 0) near.peer.put(key, 0, before).get();
        near.other->stop();
        Request get = near.peer.get(key, 0, target.placed());
        near.peer.put(key, 0, after).get();
        near.other->resume();
        get.get();
        EXPECT_TRUE(holds(target, 1));
        near.sync();
      },
      [](Side& far) {
        const Region region = far.worker->allocate(kib);
        far.tell(region.key());
        far.sync();
      });
}

TEST(DeviceIpc, AWorkerLendsToItself) {
  const DeviceBuffer source = patterned(large, 1), target = zeroed(large);
  Worker worker;
  const Peer itself = worker.connect(worker.address());
  Request sent = itself.send_from(tag, source.placed());
  worker.receive_into(tag, target.placed()).get();
  sent.get();
  EXPECT_TRUE(holds(target, 1));
  EXPECT_TRUE(mentions(itself.explain(), "bytes by IPC"));
  EXPECT_FALSE(mentions(itself.explain(), "pinned"));
}

TEST(DeviceIpc, MemoryThatCannotBeSharedIsStagedAndStillReceives) {
  const auto unshareable = [] {
    return std::array{DeviceBuffer(Memory::cuda_managed, large), DeviceBuffer(Memory::cuda, large, 0, Allocator::pool),
                      DeviceBuffer(Memory::cuda, large, 0, Allocator::virtual_memory)};
  };
  Stage(by_ipc()).run(
      [&](Side& near) {
        const auto buffers = unshareable();
        for (const DeviceBuffer& buffer : buffers) near.worker->receive_into(tag, buffer.placed()).get();
        EXPECT_FALSE(mentions(near.peer.explain(), "pinned"));
        for (const DeviceBuffer& buffer : buffers) near.peer.send_from(tag, buffer.placed()).get();
        EXPECT_TRUE(mentions(near.peer.explain(), std::to_string(3 * large) + " bytes through pinned buffers"));
        EXPECT_TRUE(mentions(near.peer.explain(), "does not share managed memory, nor that of pools"));
      },
      [](Side& far) {
        for (std::uint64_t seed = 0; seed < 3; ++seed) send_pattern(far, seed);
        for (std::uint64_t seed = 0; seed < 3; ++seed) expect_pattern(far, seed);
      });
}

TEST(DeviceIpc, AGrantIsNeverShared) {
  Stage(by_ipc()).run(
      [](Side& near) {
        const DeviceBuffer target = zeroed(large);
        near.peer.get(near.hear<RemoteKey>(), 0, target.placed()).get();
        EXPECT_TRUE(holds(target, 1));
        near.sync();
      },
      [](Side& far) {
        const DeviceBuffer memory = patterned(2 * large, 1);
        const Region region = far.worker->expose_in(memory.placed());
        const Region grant = region.grant(far.peer, 0, large);
        far.tell(grant.key());
        far.sync();
        EXPECT_TRUE(mentions(far.peer.explain(), large_staged + " (a grant is never shared)"));
      });
}

TEST(DeviceIpc, APeerThatCannotMapGetsTheBytesAllTheSame) {
  NEEDS_STAND_IN();
  stand_in::set(Control::refuse_opens, 1);
  Stage(by_ipc()).run(
      [](Side& near) {
        send_pattern(near, 1);
        EXPECT_TRUE(mentions(near.peer.explain(), large_staged + " (the peer could not map"));
      },
      [](Side& far) {
        expect_pattern(far, 1);
        EXPECT_TRUE(mentions(far.peer.explain(), "CUDA_ERROR_MAP_FAILED"));
      });
}

TEST(DeviceIpc, MappingsFollowBufferIdsAndEndWithTheirAllocations) {
  static constexpr std::uint64_t allocations = 3, uses = 4;
  Stage(by_ipc()).run(
      [](Side& near) {
        for (std::uint64_t seed = 0; seed < allocations; ++seed) {
          const DeviceBuffer source = patterned(large, seed);  // where the last one was
          for (std::uint64_t use = 0; use < uses; ++use) near.peer.send_from(tag, source.placed()).get();
        }
        EXPECT_FALSE(mentions(near.peer.explain(), "pinned")) << near.peer.explain();
      },
      [](Side& far) {
        for (std::uint64_t message = 0; message < allocations * uses; ++message) expect_pattern(far, message / uses);
        if (real_driver()) return;
        EXPECT_EQ(stand_in::count(Count::opens), allocations);
        far.until([] { return stand_in::count(Count::mappings) == 0; });
      });
}

TEST(DeviceIpc, MappingsEndWithTheirPeer) {
  NEEDS_STAND_IN();
  Stage(by_ipc()).run(
      [](Side& near) {
        expect_pattern(near, 1);
        EXPECT_EQ(stand_in::count(Count::mappings), 1U);
        near.other->kill();
        near.until([] { return stand_in::count(Count::mappings) == 0; });
      },
      [](Side& far) {
        const DeviceBuffer source = patterned(large, 1);
        far.peer.send_from(tag, source.placed()).get();
        sleep_until_killed();
      });
}

TEST(DriverLoading, OnlyNamingADevicesMemoryLoadsIt) {
  if (!real_driver()) GTEST_SKIP() << "device.loading runs this, with the stand-in on the library path";
  const auto is_loaded = [] {
    std::ostringstream maps;
    maps << std::ifstream("/proc/self/maps").rdbuf();
    return maps.str().find("/libcuda.so") != std::string::npos;
  };
  Data source = pattern(large, 1), target(large);
  Worker worker;
  const Peer itself = worker.connect(worker.address());
  Request sent = itself.send_from(tag, {Memory::any, source});
  worker.receive_into(tag, {Memory::any, target}).get();
  sent.get();
  EXPECT_EQ(target, source);
  EXPECT_EQ(worker.expose_in({Memory::any, target}).memory(), Memory::host);
  EXPECT_EQ(memory_at(source.data()), Memory::host);
  EXPECT_FALSE(is_loaded());
  const Region region = worker.allocate_in(Memory::cuda, kib);
  EXPECT_TRUE(is_loaded());
  EXPECT_EQ(memory_at(region.bytes().data()), Memory::cuda);
}

}  // namespace
}  // namespace weft::test

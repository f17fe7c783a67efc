// Operations, regions, workers and peers that end while a copy is under way. Afterwards no copy may touch the buffer.
#include <thread>

#include "device/rig.hpp"

namespace weft::test {
namespace {

// Copies that nobody waits for are still pending when the test looks.
void slow_copies_down() { stand_in::set(Control::delay_us, 150'000); }

void expect_no_late_copy() {
  await([] { return !copy_is_pending(); });
  EXPECT_EQ(stand_in::count(Count::faults), 0U);
}

class DeviceEndings : public LinkTest {
 protected:
  void SetUp() override {
    NEEDS_STAND_IN();
    LinkTest::SetUp();
  }

  // `end` ends a receive while the device is copying into it.
  void end_a_landing(const std::function<void(Side&, Request&)>& end) {
    run(
        [&](Side& near) {
          slow_copies_down();
          const DeviceBuffer target = zeroed(16 * many_chunks);
          Request receive = near.worker->receive_into(tag, target.placed(), {.from = near.peer});
          near.until(copy_is_pending);
          end(near, receive);
          EXPECT_TRUE(receive.done());
          EXPECT_FALSE(copy_is_pending());
          target.fill({});
          if (near.other->running()) near.sync();
          expect_no_late_copy();
          const Data after = target.read();
          EXPECT_TRUE(all_zero(after));
        },
        [](Side& far) {
          const DeviceBuffer source(Memory::cuda, 16 * many_chunks);
          std::ignore = far.peer.send_from(tag, source.placed()).wait();
          far.sync();
        });
  }
};
ON_LINKS(DeviceEndings, device_ways);

TEST_P(DeviceEndings, NothingLandsInACancelledReceive) {
  end_a_landing([](Side& near, Request& receive) {
    receive.cancel();
    EXPECT_EQ(receive.wait().error, Errc::cancelled);
    EXPECT_EQ(near.peer.error(), no_error);
  });
}

TEST_P(DeviceEndings, NothingLandsAfterATimeout) {
  end_a_landing([](Side&, Request& receive) {
    receive = std::move(receive).timeout(1ms);
    EXPECT_EQ(receive.wait().error, Errc::timed_out);
  });
}

TEST_P(DeviceEndings, NothingLandsAfterTheSenderIsKilled) {
  end_a_landing([](Side& near, Request& receive) {
    near.other->kill();
    EXPECT_EQ(receive.wait().error, Errc::peer_failed);
  });
}

TEST_P(DeviceEndings, ADestroyedWorkerLeavesNoCopyAndNoMemory) {
  end_a_landing([](Side& near, Request&) {
    near.worker.reset();
    EXPECT_EQ(stand_in::count(Count::pinned_bytes), 0U);
    EXPECT_EQ(stand_in::count(Count::mappings), 0U);
  });
}

TEST_P(DeviceEndings, NothingLandsInAClosedRegion) {
  run(
      [](Side& near) {
        slow_copies_down();
        const DeviceBuffer memory = zeroed(16 * many_chunks);
        std::optional region = near.worker->expose_in(memory.placed());
        near.tell(region->key());
        near.until(copy_is_pending);
        region.reset();
        EXPECT_FALSE(copy_is_pending());
        memory.fill({});
        near.sync();
        expect_no_late_copy();
        const Data after = memory.read();
        EXPECT_TRUE(all_zero(after));
      },
      [](Side& far) {
        const DeviceBuffer source(Memory::cuda, 16 * many_chunks);
        EXPECT_EQ(far.peer.put(far.hear<RemoteKey>(), 0, source.placed()).wait().error, Errc::access_denied);
        far.sync();
      });
}

// The copy that reads the source is the far side's with IPC, and else the near side's.
TEST_P(DeviceEndings, ACancelledPutNeverLandsWhatIsWrittenAfterwards) {
  const bool lent = GetParam().name == "ipc";
  slow_copies_down();
  run(
      [&](Side& near) {
        {
          const DeviceBuffer source = zeroed(many_chunks);
          Request put = near.peer.put(near.hear<RemoteKey>(), 0, source.placed());
          lent ? near.sync() : near.until(copy_is_pending);
          put.cancel();
          ASSERT_TRUE(put.done());
          source.fill(std::byte{0xee});
        }
        std::ignore = near.peer.flush().wait();
        expect_no_late_copy();
        near.sync();
      },
      [&](Side& far) {
        const DeviceBuffer memory = zeroed(many_chunks);
        const Region region = far.worker->expose_in(memory.placed());
        far.tell(region.key());
        if (lent) {
          far.until(copy_is_pending);
          far.sync();
        }
        far.sync();
        expect_no_late_copy();
        const Data after = memory.read();
        EXPECT_TRUE(all_zero(after));
      });
}

// The peer is stopped, so no answer to the cancel gives the session a turn.
TEST_P(DeviceEndings, StreamsBehindACancelledOneGoOn) {
  run(
      [](Side& near) {
        const DeviceBuffer source = zeroed(many_chunks);
        const Data behind = pattern(32 * kib, 1);
        const auto key = near.hear<RemoteKey>();
        near.other->stop();
        stand_in::set(Control::delay_us, 60'000'000);  // only the cancel ends its copy
        Request put = near.peer.put(key, 0, source.placed());
        Request send = near.peer.send(tag, behind);
        near.linger();
        put.cancel();
        near.until([&] { return send.done(); });
        EXPECT_EQ(send.wait().error, no_error);
        near.other->resume();
        near.sync();
      },
      [](Side& far) {
        const DeviceBuffer memory = zeroed(many_chunks);
        const Region region = far.worker->expose_in(memory.placed());
        far.tell(region.key());
        Data behind(32 * kib);
        far.worker->receive(tag, behind).get();
        EXPECT_TRUE(has_pattern(behind, 1));
        far.sync();
      },
      {.settings = {{"peer_timeout", "inf"}}});
}

TEST_P(DeviceEndings, APutToAStoppedPeerTimesOutAndIsNotReadLater) {
  run(
      [](Side& near) {
        const DeviceBuffer source = zeroed(many_chunks);
        const auto key = near.hear<RemoteKey>();
        near.other->stop();
        EXPECT_EQ(near.peer.put(key, 0, source.placed()).timeout(50ms).wait().error, Errc::timed_out);
        source.fill(std::byte{0xee});
        near.other->resume();
        std::ignore = near.peer.flush().wait();
        near.sync();
      },
      [](Side& far) {
        const DeviceBuffer memory = zeroed(many_chunks);
        const Region region = far.worker->expose_in(memory.placed());
        far.tell(region.key());
        far.sync();
        expect_no_late_copy();
        const Data after = memory.read();
        EXPECT_TRUE(all_zero(after));
      });
}

// With IPC the peer has begun its copy, and never says that it has ended.
TEST_P(DeviceEndings, ASendEndsWhenItsReceiverIsKilledInMidCopy) {
  run(
      [](Side& near) {
        {
          const DeviceBuffer source(Memory::cuda, many_chunks);
          Request send = near.peer.send_from(tag, source.placed(), {.until = Until::delivered});
          drive_until_readable(*near.worker, near.pipe);
          near.other->kill();
          EXPECT_EQ(send.wait().error, Errc::peer_failed);
        }
        expect_no_late_copy();
      },
      [](Side& far) {
        const DeviceBuffer target(Memory::cuda, many_chunks);
        stand_in::set(Control::hold, 1);
        const Request receive = far.worker->receive_into(tag, target.placed());
        const std::jthread reporter([&] {
          await(copy_is_pending);
          far.tell(0);
        });
        far.until([] { return false; });
      });
}

}  // namespace
}  // namespace weft::test

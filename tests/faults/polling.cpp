// Programs that compute, and call progress() now and then. That must cost them neither their core nor their transfers.
#include <sched.h>

#include <atomic>
#include <limits>
#include <thread>

#include "support/system.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

LINK_SUITE(RarePolls, main_links);

// It must dwarf a burst of polls, which a sanitizer makes some fifty times slower.
constexpr Duration step_of_work = sanitized ? 160us : 20us;

void poll_times(Worker& worker, int count) {
  for (int call = 0; call < count; ++call) worker.progress();
}

void compute_for(Duration time) {
  for (const auto end = Clock::now() + time; Clock::now() < end;) continue;
}

// This thread and one that only computes share a core. Whatever else runs there slows both alike.
class BesideABusyThread : public testing::Test {
 protected:
  void SetUp() override {
    checked(sched_getaffinity(0, sizeof cores_, &cores_), "sched_getaffinity");
    cpu_set_t one{};
    CPU_SET(checked(sched_getcpu(), "sched_getcpu"), &one);
    checked(sched_setaffinity(0, sizeof one, &one), "sched_setaffinity");
    rival_ = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        compute_for(50us);
        rivals_time = thread_cpu_time();
      }
    });
  }
  void TearDown() override { sched_setaffinity(0, sizeof cores_, &cores_); }

  Worker worker;
  std::atomic<Duration> rivals_time{};

 private:
  cpu_set_t cores_{};
  std::jthread rival_;
};

TEST_F(BesideABusyThread, ALoopThatComputesAndPollsKeepsItsShareOfTheCore) {
  for (const int burst : {1, 3}) {
    const Request pending = worker.receive(tag, {});
    const Duration own_start = thread_cpu_time();
    const Duration rivals_end = rivals_time.load() + 150ms;
    while (rivals_time.load() < rivals_end) {
      compute_for(step_of_work);
      poll_times(worker, burst);
    }
    EXPECT_GT((thread_cpu_time() - own_start) / 1ms, 150 / 2) << "in bursts of " << burst;
  }
}

TEST_F(BesideABusyThread, ALoopThatComputesAndPollsHardlyEverYieldsEvenAfterABusyWait) {
  watch_system_calls([&](const SystemCalls& calls) {
    sched_yield();
    ASSERT_EQ(calls.yields, 1U);
    for (const int burst : {1, 3}) {
      // Here the worker may learn that the core is contended.
      for (const Request wait = worker.receive(tag, {}).timeout(20ms); !wait.done();) worker.progress();
      const std::size_t before = calls.yields;
      for (int step = 0; step < 3000; ++step) {
        compute_for(step_of_work);
        poll_times(worker, burst);
        ASSERT_LT(calls.yields - before, 10U) << "after " << step << " steps, in bursts of " << burst;
      }
    }
  });
}

// Starts a transfer, and calls its argument with a test for the transfer's end.
using AwaitEnd = std::function<void(const std::function<bool()>& ended)>;
using Transfer = std::function<void(const AwaitEnd&)>;

// How many periods of 10 ms a transfer takes if each ends with `burst` calls of progress().
int periods_taken(Worker& worker, int burst, const Transfer& transfer) {
  const auto one_period = [&] {
    std::this_thread::sleep_for(10ms);
    poll_times(worker, burst);
  };
  for (int period = 0; period < 3; ++period) one_period();
  int periods = 0;
  transfer([&](const std::function<bool()>& ended) {
    for (; !ended(); ++periods) one_period();
  });
  return periods;
}

// Other load can slow any one transfer, so one good pair is the proof.
void expect_polls_not_to_slow(Worker& worker, const Transfer& transfer) {
  for (const int burst : {1, 4}) {
    int without = 0;
    int with = std::numeric_limits<int>::max();
    const auto good = [&] { return with <= (2 * without) + 5; };
    for (int attempt = 0; attempt < 5 && !good(); ++attempt) {
      without = periods_taken(worker, 0, transfer);
      with = periods_taken(worker, burst, transfer);
    }
    ASSERT_TRUE(good()) << with << " periods with bursts of " << burst << " calls, and " << without << " with no call";
  }
}

Data bulk_payload() { return pattern(scaled(48 * mib), 1); }

TEST_P(RarePolls, DoNotSlowALargeReceive) {
  run(
      [](Side& near) {
        Data buffer(bulk_payload().size());
        expect_polls_not_to_slow(*near.worker, [&](const AwaitEnd& await) {
          Request receive = near.worker->receive(tag, buffer);
          near.tell(true);
          await([&] { return receive.done(); });
          receive.get();
        });
        near.tell(false);
        EXPECT_TRUE(has_pattern(buffer, 1));
      },
      [](Side& far) {
        const Data payload = bulk_payload();
        while (far.hear<bool>()) far.peer.send(tag, payload).get();
      });
}

TEST_P(RarePolls, DoNotSlowALargeSend) {
  run(
      [](Side& near) {
        const Data payload = bulk_payload();
        expect_polls_not_to_slow(*near.worker, [&](const AwaitEnd& await) {
          near.tell(true);
          Request send = near.peer.send(tag, payload, {.until = Until::delivered});
          await([&] { return send.done(); });
          send.get();
        });
        near.tell(false);
      },
      [](Side& far) {
        Data buffer(bulk_payload().size());
        while (far.hear<bool>()) far.worker->receive(tag, buffer).get();
        EXPECT_TRUE(has_pattern(buffer, 1));
      });
}

// Such puts finish inside their posting call, so this owner is nearly always in the library and never makes progress.
TEST(PostingOnly, DoesNotKeepTheKeeperOut) {
  for (const bool thread_safe : {false, true}) {
    Worker poster({.thread_safe = thread_safe});
    Worker target({.links = "shm"});
    Worker reader({.peer_timeout = short_timeout()});
    const Data payload(4 * mib);
    const Region mapped = target.allocate(payload.size());
    const Region readable = poster.expose_read_only(payload);
    const Peer to_target = poster.connect(target.address());
    const Peer to_poster = reader.connect(poster.address());
    to_target.put(mapped.key(), 0, payload).get();
    const std::jthread owner([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) to_target.put(mapped.key(), 0, payload).get();
    });
    Data word(8);
    for (int i = 0; i < 5; ++i) EXPECT_EQ(to_poster.get(readable.key(), 0, word).wait().error, no_error);
  }
}

// The target has posted nothing, so only what arrives can tell it that there is work.
TEST_P(RarePolls, DoNotSlowAStreamOfPutsIntoTheCaller) {
  run(
      [](Side& near) {
        Data memory(bulk_payload().size());
        const Region region = near.worker->expose(memory);
        near.tell(region.key());
        expect_polls_not_to_slow(*near.worker, [&](const AwaitEnd& await) {
          near.tell(true);
          await([&] { return near.pipe.readable(); });
          near.pipe.read();
        });
        near.tell(false);
        near.sync();
        EXPECT_TRUE(has_pattern(memory, 1));
      },
      [](Side& far) {
        const Data payload = bulk_payload();
        const auto key = far.hear<RemoteKey>();
        while (far.hear<bool>()) {
          for (std::size_t offset = 0; offset < payload.size(); offset += 64 * kib) {
            const auto piece = std::span(payload).subspan(offset, std::min(64 * kib, payload.size() - offset));
            far.peer.put(key, offset, piece).detach();
          }
          far.peer.flush().get();
          far.pipe.write("");
        }
        far.sync();
      });
}

TEST_P(RarePolls, FindAWaitingMessageAmongManyQuietPeers) {
  constexpr std::size_t count = 64;
  Worker worker = near_worker();
  std::vector<Worker> senders;
  std::vector<Peer> peers;
  for (std::size_t i = 0; i < count; ++i) {
    peers.push_back(senders.emplace_back(near_worker()).connect(worker.address()));
    Request greeting = peers[i].send(tag, {});
    Request receive = worker.receive(tag, {});
    while (!greeting.done() || !receive.done()) worker.progress(), senders[i].progress();
  }
  for (const int burst : {1, 3}) {
    int late = 0;
    for (std::size_t round = 0; round < 16; ++round) {
      // A busy wait, in which the worker finds all of them quiet.
      for (const auto end = Clock::now() + 2ms; Clock::now() < end;) poll_times(worker, 6000);
      const std::size_t chosen = round * 27 % count;
      Request receive = worker.receive(tag, {});
      peers[chosen].send(tag, {}).get();
      senders[chosen].progress();
      for (int period = 0; period < 3 && !receive.done(); ++period) {
        std::this_thread::sleep_for(2ms);
        poll_times(worker, burst);
      }
      late += receive.done() ? 0 : 1;
      receive.get();
    }
    // On a loaded machine the kernel may still hold a packet.
    EXPECT_LE(late, 2) << "in bursts of " << burst;
  }
  for (const Peer& peer : peers) peer.abort();
}

}  // namespace
}  // namespace weft::test

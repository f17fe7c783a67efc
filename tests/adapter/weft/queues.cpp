// Queues, and the locked memory that they take.
#include <list>

#include "adapter/weft/hosts.hpp"

namespace weft::test {
namespace {

using Queues = OnModel;

TEST_F(Queues, AHundredPeersGetRcOnFourPortsUnder8MiB) {
  static constexpr int peers = 100;
  model::set_devices({{.name = "a0", .gigabits = 400},
                      {.name = "a1", .gigabits = 400},
                      {.name = "a2", .gigabits = 400},
                      {.name = "a3", .gigabits = 400},
                      {.name = "far", .gigabits = 400}});
  Process others([](Pipe& pipe) {
    Context context({.settings = {{"links", "rc,tcp"}, {"rdma_devices", "far"}}});
    std::list<Worker> workers;
    for (int i = 0; i < peers; ++i) pipe.write(workers.emplace_back(context).address().str());
    pipe.sync();
  });
  model::set_locked_limit(8 * mib);
  {
    Worker worker = worker_on("a*");
    for (int i = 0; i < peers; ++i) {
      const Peer peer = worker.connect(others.pipe.read());
      peer.send(tag, {}, {.until = Until::delivered}).get();
      EXPECT_EQ(peer.link(), "rc") << i;
    }
    EXPECT_EQ(model::counters().alive.contexts, 1);
  }
  others.pipe.sync();
}

TEST_F(Queues, ADialFailsAtOnceIfTheListenerLacksLockedMemory) {
  const SettingMap patient{{"links", "rc"}, {"peer_timeout", "inf"}};
  Process other([&](Pipe& pipe) {
    model::set_locked_limit(mib);
    const Worker worker = worker_on("far", patient);
    pipe.write(worker.address().str());
    pipe.sync();
  });
  Worker worker = worker_on("near", patient);
  const Peer peer = worker.connect(other.pipe.read());
  EXPECT_EQ(peer.send(tag, {}).wait().error, Errc::unreachable);
  EXPECT_TRUE(mentions(peer.explain(), "far:1: registering"));
  EXPECT_TRUE(mentions(peer.explain(), "ulimit -l"));
  other.pipe.sync();
}

TEST_F(Queues, TheyAreOneShortOfAPowerOfTwo) {
  const Two two;
  EXPECT_EQ(model::counters().last.cq_entries, 4095);
  EXPECT_EQ(model::counters().last.srq_depth, 4095);
  // Three queues of 256 KiB, a queue pair of 128 KiB, and the first buffers.
  EXPECT_LE(model::counters("near").alive.locked_bytes, (896 + 1044) * kib);
}

TEST_F(Queues, RdmaComesBackAfterAQueuePairCouldNotBeMade) {
  // Once at the end that starts a transfer, and once at the other.
  for (const bool at_the_target : {false, true}) {
    Two two({{"ib_tx_min_inline", "0"}, {"ib_pin_limit", "0"}});
    const Region region = two.far.allocate(mib);
    const Data source = pattern(mib, 1);
    const auto put = [&] { two.finish(two.peer.put(region.key(), 0, source)); };
    // Each takes 64 KiB.
    model::set_locked_limit(model::counters().alive.locked_bytes + mib + ((at_the_target ? 100 : 36) * kib));
    put();
    EXPECT_TRUE(has_pattern(region.bytes(), 1));
    EXPECT_EQ(two.peer.counters().direct_accesses, 0);
    EXPECT_TRUE(mentions(warnings(), (at_the_target ? "far"s : "near"s) + ":1 copies to a peer instead of using RDMA"));
    model::set_locked_limit(model::unlimited);
    while (two.peer.counters().direct_accesses == 0) put();
  }
}

TEST_F(Queues, WithoutASharedOneTheirBoundIsNamed) {
  use(model::Profile::no_srq);
  Two two({{"ib_rx_queue_len", "20"}});
  EXPECT_EQ(two.peer.link(), "rc");
  EXPECT_EQ(model::counters().alive.srqs, 0);
  const Worker third = worker_on("far");
  const Peer peer = two.near.connect(third.address());
  two.finish(peer.send(tag, {}, {.until = Until::delivered}));
  EXPECT_EQ(peer.link(), "tcp");
  EXPECT_TRUE(mentions(warnings(), "WEFT_IB_RX_QUEUE_LEN"));
}

TEST_F(Queues, UdFollowsTheSettings) {
  Data from(mib), to(mib);
  {
    Two two({{"links", "ud"}});
    two.message(from, to);
    const model::Counters usual = model::counters();
    EXPECT_GT(usual.inline_bytes, 0);
    EXPECT_GT(usual.longest_send_chain, 2);
    EXPECT_GT(usual.longest_receive_chain, 3);
  }
  model::reset_counters();
  Two two({{"links", "ud"},
           {"ib_tx_queue_len", "7"},
           {"ib_rx_queue_len", "63"},
           {"ib_tx_max_batch", "2"},
           {"ib_rx_max_batch", "3"},
           {"ib_tx_max_poll", "1"},
           {"ib_rx_max_poll", "5"},
           {"ib_tx_min_inline", "0"}});
  two.message(from, to);
  const model::Counters tuned = model::counters();
  EXPECT_EQ(tuned.last.send_depth, 7);
  EXPECT_EQ(tuned.last.receive_depth, 63);
  EXPECT_EQ(tuned.longest_send_chain, 2);
  EXPECT_EQ(tuned.longest_receive_chain, 3);
  EXPECT_EQ(tuned.inline_bytes, 0);
  EXPECT_TRUE(mentions(thrown([] { Two({{"links", "ud"}, {"ib_alloc", "heap"}}); }).text, "WEFT_IB_ALLOC"));
}

}  // namespace
}  // namespace weft::test

// The model carries out work as an adapter does.
#include <poll.h>

#include <algorithm>

#include "adapter/self/fixture.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

using ModelWork = ModelTest;

TEST_F(ModelWork, AStoppedProcessIsServedAndADeadOneIsNot) {
  Process other([](Pipe& pipe) {
    Rig b("b");
    b.memory[0] = 40;
    b.receive({b.word().addr + 8, 8, b.mr->lkey});
    b.connect(pipe.hear<RigAddress>());
    pipe.tell(b.address());
    sleep_until_killed();
  });
  Rig a("a");
  other.pipe.tell(a.address());
  a.connect(other.pipe.hear<RigAddress>());
  other.stop();
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_READ}) {
    a.post(opcode, a.word());
    EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
  }
  EXPECT_EQ(a.memory[0], 41);
  other.kill();
  for (int i = 0; i < 2; ++i) a.post(IBV_WR_RDMA_WRITE, a.word(), 0);
  EXPECT_EQ(a.next().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(a.next().status, IBV_WC_WR_FLUSH_ERR);
}

TEST_F(ModelWork, OnlyInlineDataIsReadWhenItIsPosted) {
  Rig a("roce");
  Rig b("roce");
  a.connect(b);
  for (const unsigned flags : {0U, unsigned{IBV_SEND_INLINE}}) {
    model::hold_work();
    a.memory[0] = 1;
    a.post(IBV_WR_RDMA_WRITE, a.word(), flags | IBV_SEND_SIGNALED);
    a.memory[0] = 2;
    model::release_work();
    a.next();
    EXPECT_EQ(b.memory[0], flags == 0 ? 2 : 1);
  }
}

TEST_F(ModelWork, QueuePairsOvertakeEachOther) {
  Rig first("a");
  Rig second("a");
  Rig first_peer("b");
  Rig second_peer("b");
  first.connect(first_peer);
  RigAddress same_word = second_peer.address();
  const Verb<ibv_mr> shared = second_peer.pin(first_peer.memory.data(), 8);
  same_word.memory = first_peer.word().addr;
  same_word.rkey = shared->rkey;
  second.connect(same_word);
  second_peer.connect(second.address());
  first.memory[0] = 1;
  for (int tries = 0; tries < 1000 && first_peer.memory[0] != 1; ++tries) {
    for (const Rig* each : {&first, &second}) each->post(IBV_WR_RDMA_WRITE, each->word());
    for (const Rig* each : {&first, &second}) each->next();
  }
  EXPECT_EQ(first_peer.memory[0], 1);
}

TEST_F(ModelWork, ASendWaitsForAReceiveAsLongAsItMay) {
  Rig a("a");
  Rig b("b", {.rnr_retry = 2});
  a.connect(b);
  a.post(IBV_WR_SEND, a.word());
  EXPECT_TRUE(a.stays_quiet());
  b.receive(b.word());
  EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b.next().byte_len, 8);
  b.post(IBV_WR_SEND, b.word());
  EXPECT_EQ(b.next().status, IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_F(ModelWork, PacketsBetweenFabricsVanish) {
  Rig a("a");
  Rig b("apart");
  a.connect(b);
  a.post(IBV_WR_RDMA_WRITE, a.word());
  EXPECT_EQ(a.next().status, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(ModelWork, AStaleRkeyFailsBothEnds) {
  Rig a("a");
  Rig b("b", {.shared = true});
  a.connect(b);
  b.mr.reset();
  a.post(IBV_WR_RDMA_WRITE, a.word());
  EXPECT_EQ(a.next().status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(b.next_event(), IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(b.next_event(), IBV_EVENT_QP_LAST_WQE_REACHED);
}

TEST_F(ModelWork, DeregisteringUnderWorkIsAProtectionErrorAndTheKeyIsReused) {
  Rig a("a");
  Rig b("b");
  a.connect(b);
  const ibv_sge word = a.word();
  model::hold_work();
  a.post(IBV_WR_RDMA_WRITE, word);
  a.mr.reset();
  model::release_work();
  EXPECT_EQ(a.next().status, IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(a.pin(a.memory.data(), 8)->rkey, word.lkey);
}

TEST_F(ModelWork, LocalBuffersGoByIovaOnMlx5AndByAddressOnOmniPath) {
  for (const std::string_view device : {"a", "omnipath"}) {
    Rig a(device);
    Rig b(device);
    a.connect(b);
    const std::uint64_t iova = a.word().addr + (1ULL << 48);
    const Verb<ibv_mr> moved(ibv_reg_mr_iova2(a.pd.get(), a.memory.data(), 8, iova, 0), ibv_dereg_mr);
    EXPECT_EQ(a.post(IBV_WR_RDMA_WRITE, {iova, 8, moved->lkey}), device == "a" ? 0 : EINVAL);
    EXPECT_EQ(a.post(IBV_WR_RDMA_WRITE, {a.word().addr, 8, moved->lkey}), 0);
    EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
    if (device == "a") {
      EXPECT_EQ(a.next().status, IBV_WC_LOC_PROT_ERR);
    }
  }
}

TEST_F(ModelWork, EfaWantsSignalsAndCompletesInAnyOrder) {
  Rig a("efa", {.type = IBV_QPT_UD, .depth = 64});
  Rig b("efa", {.type = IBV_QPT_UD});
  a.connect(b);
  b.receive({b.word().addr, 48, b.mr->lkey});
  a.memory[0] = 5;
  EXPECT_EQ(a.post(IBV_WR_SEND, a.word(), 0), EINVAL);
  model::hold_work();
  std::vector<std::uint64_t> ids(64);
  for (std::size_t id = 0; id < ids.size(); ++id) a.post(IBV_WR_SEND, a.word(), IBV_SEND_SIGNALED, id);
  model::release_work();
  for (std::uint64_t& id : ids) id = a.next().wr_id;
  EXPECT_FALSE(std::ranges::is_sorted(ids));
  EXPECT_EQ(b.next().byte_len, 48);
  EXPECT_EQ(b.memory[5], 5);
}

TEST_F(ModelWork, RdmaIsCountedByWhereItsBufferLies) {
  Rig a("a");
  Rig b("b");
  a.connect(b);
  model::watch(a.memory.data(), 8);
  a.post(IBV_WR_RDMA_WRITE, a.word(), 0);
  a.post(IBV_WR_RDMA_READ, {a.word().addr + 8, 16, a.mr->lkey});
  a.next();
  EXPECT_EQ(model::counters("a").rdma_bytes, 24);
  EXPECT_EQ(model::counters().watched_rdma_bytes, 8);
  EXPECT_EQ(model::counters("b").rdma_bytes, 0);
}

TEST_F(ModelWork, ARemovedDeviceReportsOnceAndIsThenReadyForEver) {
  Rig a("a");
  Rig b("b");
  a.connect(b);
  model::remove_device("a");
  EXPECT_EQ(a.next_event(), IBV_EVENT_DEVICE_FATAL);
  ibv_async_event event{};
  EXPECT_EQ(ibv_get_async_event(a.context.get(), &event), -1);
  EXPECT_EQ(errno, EIO);
  pollfd descriptors[] = {{a.context->async_fd, POLLIN}, {a.channel->fd, POLLIN}};
  EXPECT_EQ(poll(descriptors, 2, 0), 2);
  EXPECT_EQ(a.post(IBV_WR_SEND, a.word()), EIO);
  EXPECT_EQ(open_modelled("a"), nullptr);
  b.post(IBV_WR_SEND, b.word());
  EXPECT_EQ(b.next().status, IBV_WC_RETRY_EXC_ERR);
}

}  // namespace
}  // namespace weft::test

// The model pins, charges and describes as an adapter does.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <thread>

#include "adapter/self/fixture.hpp"

#if WEFT_HAVE_MLX5
#include <infiniband/mlx5dv.h>
#endif

namespace weft::test {
namespace {

using ModelResources = ModelTest;

const auto page_bytes = static_cast<std::size_t>(getpagesize());

char* map_pages(std::size_t count, int protection = PROT_READ | PROT_WRITE) {
  return static_cast<char*>(mmap(nullptr, count * page_bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

TEST_F(ModelResources, OnlyMappedMemoryWithTheRightsCanBePinned) {
  const Rig rig("a");
  char* const pages = map_pages(2, PROT_READ);
  EXPECT_NE(rig.pin(pages, 2 * page_bytes, IBV_ACCESS_REMOTE_READ), nullptr);
  EXPECT_EQ(rig.pin(pages, 1), nullptr);
  EXPECT_EQ(errno, EFAULT);
  munmap(pages + page_bytes, page_bytes);
  EXPECT_EQ(rig.pin(pages, page_bytes + 1, 0), nullptr);
  EXPECT_EQ(errno, EFAULT);
  munmap(pages, page_bytes);
}

TEST_F(ModelResources, ARegistrationOutlivesItsMapping) {
  Rig a("a");
  Rig b("b");
  a.connect(b);
  char* const page = map_pages(1);
  const Verb<ibv_mr> gone = a.pin(page, 8);
  munmap(page, page_bytes);
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    a.post(opcode, {reinterpret_cast<std::uintptr_t>(page), 8, gone->lkey});
    EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
  }
}

TEST_F(ModelResources, EachRegistrationIsChargedInWholePagesUnlessItIsOnDemand) {
  const Rig rig("rich");
  const Rig plain("a");
  char* const pages = map_pages(2);
  model::set_locked_limit(model::counters().alive.locked_bytes + 3 * page_bytes);
  const Verb<ibv_mr> across = rig.pin(pages + page_bytes - 1, 2);
  const Verb<ibv_mr> again = rig.pin(pages, 1);
  EXPECT_TRUE(across && again);
  EXPECT_EQ(rig.pin(pages, 1), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  EXPECT_NE(rig.pin(pages, 1, IBV_ACCESS_ON_DEMAND), nullptr);
  EXPECT_EQ(plain.pin(pages, 1, IBV_ACCESS_ON_DEMAND), nullptr);
  munmap(pages, 2 * page_bytes);
}

TEST_F(ModelResources, OnlyMlx5ChargesQueuesAndItRoundsThemUp) {
  const auto cost = [](std::string_view device, int entries) {
    const Verb<ibv_context> context = open_modelled(device);
    const Verb<ibv_cq> cq(ibv_create_cq(context.get(), entries, nullptr, nullptr, 0), ibv_destroy_cq);
    return model::counters().alive.locked_bytes;
  };
  EXPECT_EQ(cost("a", 4095), 256 << 10);
  EXPECT_EQ(cost("a", 4096), 512 << 10);
  EXPECT_EQ(cost("omnipath", 4096), 0);
}

TEST_F(ModelResources, AHeldRegistrationHoldsUpNoOther) {
  Rig rig("a");
  model::hold_registrations(100);
  const std::jthread large([&] { EXPECT_NE(rig.pin(rig.memory.data(), 100), nullptr); });
  while (model::counters().alive.held_registrations == 0) std::this_thread::yield();
  EXPECT_NE(rig.pin(rig.memory.data(), 99), nullptr);
  model::release_registrations();
}

TEST_F(ModelResources, PlacementIsInOrderOnlyOnceConnected) {
  Rig a("a");
  Rig b("b");
  EXPECT_EQ(ibv_query_qp_data_in_order(a.qp.get(), IBV_WR_RDMA_WRITE, 0), 0);
  a.connect(b);
  EXPECT_EQ(ibv_query_qp_data_in_order(a.qp.get(), IBV_WR_RDMA_WRITE, 0), 1);
}

TEST_F(ModelResources, ADeviceListsItsCpus) {
  std::string cpus;
  std::ifstream(std::string(open_modelled("rich")->device->ibdev_path) + "/device/local_cpulist") >> cpus;
  EXPECT_EQ(cpus, "0-3,8");
}

#if WEFT_HAVE_MLX5
TEST_F(ModelResources, DevxTellsTheLevelsWithAdaptiveRouting) {
  mlx5dv_context_attr devx{.flags = MLX5DV_CONTEXT_FLAGS_DEVX};
  ibv_device* const device = open_modelled("rich")->device;
  const Verb<ibv_context> context(mlx5dv_open_device(device, &devx), ibv_close_device);
  const std::array<std::uint8_t, 16> command{0x07, 0x62, 0, 0, 0, 0, 0, 0, 0, 1};
  std::array<std::uint8_t, 528> answer{};
  ASSERT_EQ(mlx5dv_devx_general_cmd(context.get(), command.data(), command.size(), answer.data(), answer.size()), 0);
  EXPECT_EQ(answer[98] << 8 | answer[99], 0x0106);
}
#endif

}  // namespace
}  // namespace weft::test

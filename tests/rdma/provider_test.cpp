// The provider's remote memory on rc. Runs in tools/rdma-lab, from rxe0 to rxe1.
#include "provider/site.hpp"
#include "rdma/device_counters.hpp"
#include "support/network.hpp"

namespace weft::test {
namespace {

// Makes something whose workers use only that device.
template <class F>
auto on_device(const char* device, F make) {
  const ScopedVariable links("WEFT_LINKS", "rc");
  const ScopedVariable interfaces("WEFT_INTERFACES", "lo");
  const ScopedVariable devices("WEFT_RDMA_DEVICES", device);
  const ScopedVariable patience("WEFT_PEER_TIMEOUT", "120s");
  return make();
}

class ProviderOnRc : public testing::Test {
  const Inside where_the_devices_are_{Host::machine()};
};

Adjust with_mode(int mr_mode, std::uint64_t order = 0) {
  return [=](fi_info& hints) {
    hints.domain_attr->mr_mode = mr_mode;
    hints.tx_attr->msg_order = order;
  };
}

struct Accessed {
  explicit Accessed(const Node::Shape& shape)
      : near(on_device("rxe0", [&] { return Node(shape); })), far(on_device("rxe1", [&] { return Node(shape); })) {
    near.insert(far.name());
    region = far.expose(memory.bytes().data(), big, 1);
    if (far.info->domain_attr->mr_mode == FI_MR_BASIC) base = reinterpret_cast<std::uintptr_t>(memory.bytes().data());
  }
  testing::AssertionResult writes_by_rdma(std::uint64_t seed) {
    const Data sent = pattern(big, seed);
    const testing::AssertionResult result = went_by_rdma("rxe1", [&] {
      ok(fi_write(near.ep, sent.data(), big, nullptr, 0, base, fi_mr_key(region.get()), nullptr));
      EXPECT_EQ(near.next().err, 0);
    });
    EXPECT_TRUE(has_pattern(memory.bytes(), seed));
    return result;
  }

  Node near, far;
  Pages memory{big};
  Owned<fid_cntr> counter;
  Owned<fid_mr> region;
  std::uint64_t base = 0;
};

TEST_F(ProviderOnRc, WritesAndReadsGoByRdma) {
  for (const Adjust& adjust :
       {with_mode(FI_MR_ALLOCATED), with_mode(FI_MR_BASIC), with_mode(FI_MR_ALLOCATED, FI_ORDER_RAW)}) {
    Accessed two({.adjust = adjust});
    EXPECT_TRUE(two.writes_by_rdma(1));
    const std::uint64_t key = fi_mr_key(two.region.get());
    Data got(big);
    EXPECT_TRUE(went_by_rdma("rxe0", [&] {
      ok(fi_read(two.near.ep, got.data(), big, nullptr, 0, two.base, key, nullptr));
      EXPECT_EQ(two.near.next().err, 0);
    }));
    EXPECT_TRUE(has_pattern(got, 1));
    ok(fi_read(two.near.ep, got.data(), 8, nullptr, 0, two.base - 4, key, nullptr));
    EXPECT_EQ(two.near.next().err, FI_EINVAL);

    // The first access has told the adapter's key, so these start at once, and the buffer changes under them.
    for (std::uint64_t i = 0; i < 16; ++i) {
      fill(std::span(got).first(4 * kib), i);
      ok(fi_inject_write(two.near.ep, got.data(), 4 * kib, 0, two.base + (i * 4 * kib), key));
    }
    fill(got, 99);
    ok(send_with(two.near, FI_FENCE | FI_DELIVERY_COMPLETE, {}, 0, nullptr));
    EXPECT_EQ(two.near.next().err, 0);
    for (std::uint64_t i = 0; i < 16; ++i)
      EXPECT_TRUE(has_pattern(two.memory.bytes().subspan(i * 4 * kib, 4 * kib), i));
  }
}

TEST_F(ProviderOnRc, ARegionWhosePagesMayChangeIsNotPinned) {
  Accessed two({.adjust = with_mode(0)});
  EXPECT_FALSE(two.writes_by_rdma(1));
  two.memory.replace();
  EXPECT_FALSE(two.writes_by_rdma(2));
  const ScopedVariable promise("WEFT_PROVIDER_PINS", "yes");
  EXPECT_TRUE(Accessed({.adjust = with_mode(0)}).writes_by_rdma(3));
}

TEST_F(ProviderOnRc, AKeyThatIsUsedAgainLeadsToTheNewMemory) {
  Accessed two({.adjust = with_mode(FI_MR_ALLOCATED)});
  EXPECT_TRUE(two.writes_by_rdma(1));
  two.region.reset();
  two.memory.replace();
  two.region = two.far.expose(two.memory.bytes().data(), big, 1);
  std::ignore = two.writes_by_rdma(2);  // the old adapter key may be tried first
  EXPECT_TRUE(two.writes_by_rdma(3));
}

TEST_F(ProviderOnRc, ACounterAtTheTargetMissesNoWrite) {
  Accessed at_endpoint({.adjust = with_mode(FI_MR_ALLOCATED), .before_enabling = [](Node& node) {
                          ok(fi_ep_bind(node.ep, &node.counters.emplace_back(node.counter())->fid, FI_REMOTE_WRITE));
                        }});
  EXPECT_FALSE(at_endpoint.writes_by_rdma(1));
  EXPECT_EQ(fi_cntr_read(at_endpoint.far.counters[0].get()), 1);

  Accessed at_region({.adjust = with_mode(FI_MR_ALLOCATED)});
  EXPECT_TRUE(at_region.writes_by_rdma(1));
  at_region.counter = at_region.far.counter();
  ok(fi_mr_bind(at_region.region.get(), &at_region.counter->fid, FI_REMOTE_WRITE));
  EXPECT_FALSE(at_region.writes_by_rdma(2));
  EXPECT_EQ(fi_cntr_read(at_region.counter.get()), 1);
}

TEST_F(ProviderOnRc, ConnectionsToTwoDomainsWithOneKeyReachTheirOwnMemory) {
  const Adjust adjust = [](fi_info& hints) { connected(hints), hints.domain_attr->mr_mode = FI_MR_ALLOCATED; };
  Site server(find_info(adjust));
  Site client(find_info(adjust));
  const std::string name = on_device("rxe1", [&] { return server.listen(); });
  std::array<Data, 2> memory{Data(big), Data(big)};
  std::vector<Owned<fid_mr>> regions;
  for (Data& each : memory) {
    server.add_domain();
    regions.push_back(server.expose(each, 1));
    on_device("rxe0", [&] { join(client, server, name); });
  }
  for (std::size_t i = 0; i < 4; ++i) {
    const Data sent = pattern(big, i);
    EXPECT_TRUE(went_by_rdma("rxe1", [&] {
      ok(fi_write(client[i % 2], sent.data(), big, nullptr, 0, 0, 1, context(1)));
      EXPECT_EQ(client.await(1).err, 0);
    }));
    EXPECT_TRUE(memory[i % 2] == sent);
  }
}

}  // namespace
}  // namespace weft::test

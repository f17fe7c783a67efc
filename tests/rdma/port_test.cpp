// Ports on real verbs. Runs in tools/rdma-lab.
#include "rdma/port.hpp"

#include <gtest/gtest.h>
#include <net/if.h>

#include "rdma/port_list.hpp"
#include "support/network.hpp"

namespace weft::rdma {
namespace {

std::unique_ptr<Port> open_port(const std::string& device) {
  const Settings settings({.settings = {{"rdma_devices", device}}});
  const PortList list(settings, settings.log(), Service::datagrams);
  return std::make_unique<Port>(list.entries().front().info, list.config(), Service::datagrams);
}

TEST(RdmaPort, PrefersIpv4AndSharesHandles) {
  const test::Inside machine(test::Host::machine());
  const auto here = open_port("rxe0");
  const auto there = open_port("rxe1");
  std::vector<DeviceAddress> addresses;
  for (const Source& source : there->plan().sources) addresses.push_back(source.address);
  const Route route = here->route_to(addresses);
  EXPECT_EQ(route.from.entry.gid.str(), "10.99.0.1");
  EXPECT_EQ(route.from.entry.prefix_length, 24);
  EXPECT_EQ(route.to.gid.str(), "10.99.0.2");
  EXPECT_EQ(here->handle(route), here->handle(route));
  EXPECT_NE(here->handle(route), here->handle(route, 1));
  EXPECT_EQ(here->route_to(std::span(addresses).subspan(1)).to.gid.str(), "fd99::2");
}

TEST(RdmaPort, AsksTheKernelForRoutes) {
  const test::Inside machine(test::Host::machine());
  const auto routed = [](const char* to) { return kernel_has_route(if_nametoindex("veth0"), *Gid::parse(to)); };
  EXPECT_TRUE(routed("10.99.0.77"));
  EXPECT_TRUE(routed("fd99::77"));
  EXPECT_FALSE(routed("10.98.0.1"));
  EXPECT_FALSE(routed("fd98::1"));
}

}  // namespace
}  // namespace weft::rdma

// The decisions of src/rdma/, on described ports: most concern InfiniBand, which no test machine has.
#include <gtest/gtest.h>

#include <random>

#include "rdma/reach.hpp"

namespace weft::rdma {
namespace {

using Given = std::map<std::string, std::string>;
using enum RoceVersion;

Config config(const Given& given = {}) { return Config(Settings({.settings = given})); }
Gid gid(const std::string& text) { return Gid::parse(text).value(); }
bool always_routed(unsigned /*netdev*/, const Gid& /*to*/) { return true; }

PortInfo ib(const std::string& address = "fe80::1", std::uint16_t lid = 7,
            std::vector<std::uint16_t> pkeys = {0xffff}) {
  return {.device = "ib", .lid = lid, .pkeys = std::move(pkeys), .gids = {{.gid = gid(address)}}};
}
PortInfo member(std::uint16_t pkey) { return ib("fe80::1", 7, {pkey}); }

PortInfo roce(const std::vector<std::string>& addresses, RoceVersion version = v2) {
  PortInfo port{.device = "eth", .layer = PortInfo::Layer::ethernet};
  for (const std::string& text : addresses) {
    port.gids.push_back(
        {static_cast<std::uint8_t>(port.gids.size()), gid(text), version, 2, gid(text).ipv4() ? 24U : 64U});
  }
  return port;
}

PortInfo with_mtu(PortInfo port, Mtu mtu) {
  port.mtu = mtu;
  return port;
}

PortPlan plan(const PortInfo& port, const Given& given = {}) { return plan_port(port, config(given)); }
Source source(const PortInfo& port, const Given& given = {}) { return plan(port, given).sources.at(0); }

Buffer packed(const DeviceAddress& address) {
  Writer out;
  address.pack(out);
  return out.take();
}

DeviceAddress unpacked(ConstSpan bytes) {
  Reader in(bytes);
  return DeviceAddress::unpack(in);
}

// What a peer learns of `port`.
DeviceAddress seen(const PortInfo& port, const Given& given = {}) {
  return unpacked(packed(source(port, given).address));
}

// The size and flags of a port's packed address, which must also survive the trip.
std::pair<int, int> shape(const PortInfo& port, const Given& given = {}) {
  const DeviceAddress address = source(port, given).address;
  const Buffer bytes = packed(address);
  EXPECT_EQ(unpacked(bytes), address);
  return {bytes.size(), static_cast<int>(bytes[0])};
}

std::string obstacle(const PortInfo& from, const PortInfo& to, const Given& given = {}) {
  return why_unreachable(source(from, given), seen(to, given), config(given), always_routed);
}

PathAttributes path(const PortInfo& from, const DeviceAddress& to, const Given& given = {}, unsigned index = 0) {
  return path_attributes(plan(from, given), {source(from, given), to}, config(given), index);
}

Route route(const PortInfo& from, const PortInfo& to, const RouteCheck& has_route = always_routed) {
  Writer out;
  pack_addresses(addresses_of(plan(to).sources), out);
  const Buffer bytes = out.take();
  Reader in(bytes);
  return choose_route(plan(from).sources, unpack_addresses(in), config(), has_route);
}

std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(accepted)";
}

#define EXPECT_SAYS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)
#define EXPECT_REFUSED(expression, part) EXPECT_SAYS(refusal([&] { (void)(expression); }), part)

const Given global{{"ib_is_global", "y"}};

TEST(RdmaAddress, HoldsOnlyWhatDiffersFromTheDefaults) {
  EXPECT_EQ(shape(ib()), std::pair(3, 0x00));
  EXPECT_EQ(shape(ib(), global), std::pair(11, 0x40));
  EXPECT_EQ(shape(ib("fec0:0:0:5::1")), std::pair(5, 0x10));
  EXPECT_EQ(shape(ib("fec0:0:0:5::1"), global), std::pair(13, 0x50));
  EXPECT_EQ(shape(ib("2001:db8:0:1::1")), std::pair(19, 0x60));
  EXPECT_EQ(shape(ib("fec0:0:12:1::1")), std::pair(19, 0x60));
  EXPECT_EQ(shape(with_mtu(member(0x8001), Mtu::b2048)), std::pair(6, 0x06));
  EXPECT_EQ(packed(seen(with_mtu(member(0x8001), Mtu::b2048)))[3], std::byte{4});
  EXPECT_EQ(shape(with_mtu(roce({"10.0.0.1"}), Mtu::b1024)), std::pair(18, 0x4a));
  EXPECT_EQ(shape(roce({"fd00::1"})), std::pair(17, 0x58));
}

TEST(RdmaAddress, IsGlobalWhereThePortNeedsIt) {
  PortInfo port = ib();
  port.grh_required = true;
  EXPECT_TRUE(seen(port).whole_gid);
  port = ib("fe80::1", 0);
  port.layer = PortInfo::Layer::unspecified;
  EXPECT_TRUE(seen(port).whole_gid);
}

TEST(RdmaAddress, RefusesWhatIsMalformed) {
  const auto read = [](std::vector<std::uint8_t> bytes) {
    bytes.resize(32);
    return unpacked(std::as_bytes(std::span(bytes)));
  };
  EXPECT_REFUSED(read({0x30}), "two subnets");
  EXPECT_REFUSED(read({0x80}), "unknown flag");
  EXPECT_REFUSED(read({0x98}), "RoCE version");
  EXPECT_REFUSED(read({0x48}), "IP family");
  EXPECT_REFUSED(read({0x02, 1, 0, 0}), "MTU");
  EXPECT_REFUSED(read({0x02, 1, 0, 6}), "MTU");
  EXPECT_REFUSED(read({0x01, 1, 0, 255}), "GID index");
  const Buffer longest =
      packed({.gid = gid("2001:db8::1"), .whole_gid = true, .mtu = Mtu::b512, .gid_index = 3, .pkey = 5});
  ASSERT_EQ(longest.size(), 23);
  EXPECT_EQ(unpacked(longest).str(), "InfiniBand gid 2001:db8::1 index 3 mtu 512 pkey 0x0005");
  for (std::size_t size = 0; size < longest.size(); ++size) {
    EXPECT_REFUSED(unpacked(ConstSpan(longest).first(size)), "cut short");
  }
}

TEST(RdmaAddress, WhatIsReadFromRandomBytesCanBePackedAgain) {
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 2000; ++round) {
    Buffer bytes(random() % 24);
    for (std::byte& each : bytes) each = static_cast<std::byte>(random());
    std::optional<DeviceAddress> address;
    refusal([&] { address = unpacked(bytes); });
    if (!address) continue;
    ++accepted;
    EXPECT_EQ(unpacked(packed(*address)), *address);
  }
  EXPECT_GT(accepted, 100);
}

TEST(RdmaReach, Partitions) {
  EXPECT_EQ(obstacle(member(0xffff), member(0x7fff)), "");
  EXPECT_SAYS(obstacle(member(0x7fff), member(0x7fff)), "limited");
  EXPECT_SAYS(obstacle(member(0x8001), member(0x8002)), "different partitions");
}

TEST(RdmaReach, LinkLayers) {
  EXPECT_SAYS(obstacle(ib(), roce({"10.0.0.1"})), "InfiniBand and the other RoCE");
  EXPECT_SAYS(obstacle(roce({"10.0.0.1"}), ib()), "InfiniBand and the other RoCE");
}

TEST(RdmaReach, InfinibandSubnets) {
  EXPECT_SAYS(obstacle(ib("fec0:0:0:1::1"), ib("fec0:0:0:2::1")), "prefixes differ");
  EXPECT_SAYS(obstacle(ib("fec0:0:0:1::1"), ib("fec0:0:0:2::1"), global), "prefixes differ");
  EXPECT_EQ(obstacle(ib("fec0:0:12:1::1"), ib("fec0:0:34:2::1")), "");
  EXPECT_SAYS(obstacle(ib("fec0:0:12:1::1"), ib("fec0:0:34:2::1"), {{"ib_flid_route", "n"}}), "prefixes differ");
  EXPECT_SAYS(obstacle(ib("fec0:0:12:1::1"), ib("fec0:0:0:2::1")), "no FLID");
}

TEST(RdmaReach, RoceVersionsAndFamilies) {
  EXPECT_SAYS(obstacle(roce({"10.0.0.1"}), roce({"10.0.0.2"}, v1)), "versions differ");
  EXPECT_SAYS(obstacle(roce({"10.0.0.1"}), roce({"fd00::2"})), "families differ");
  EXPECT_EQ(obstacle(roce({"10.0.0.1"}), roce({"fd00::2"}, any)), "");
  EXPECT_EQ(obstacle(roce({"10.0.0.1"}, v1), roce({"fd00::2"}, v1)), "");
  EXPECT_EQ(obstacle(roce({"10.0.0.1"}), roce({"fd00::2"}), {{"ib_roce_reachability_mode", "all"}}), "");
}

TEST(RdmaReach, LocalSubnet) {
  const auto with_length = [](const std::string& bits) {
    return obstacle(roce({"10.0.0.1"}), roce({"10.0.1.1"}),
                    {{"ib_roce_local_subnet", "y"}, {"ib_roce_subnet_prefix_len", bits}});
  };
  EXPECT_SAYS(with_length("24"), "subnets differ");
  EXPECT_EQ(with_length("23"), "");
  EXPECT_EQ(with_length("0"), "");
  EXPECT_SAYS(with_length("inf"), "subnets differ");
  EXPECT_SAYS(with_length("auto"), "subnets differ");
  EXPECT_REFUSED(with_length("33"), "above 32");
}

TEST(RdmaReach, DeviceScope) {
  const auto same = [](const PortInfo& from, const DeviceAddress& to) {
    return why_unreachable(source(from), to, config(), always_routed, Scope::device).empty();
  };
  EXPECT_TRUE(same(ib(), seen(ib())));
  EXPECT_FALSE(same(ib(), seen(ib("fe80::1", 8))));
  EXPECT_FALSE(same(ib(), seen(ib("fe80::2"), global)));
  EXPECT_TRUE(same(roce({"10.0.0.1"}), seen(roce({"10.0.0.1"}))));
  EXPECT_FALSE(same(roce({"10.0.0.1"}), seen(roce({"10.0.0.2"}))));
}

TEST(RdmaReach, ChoosesByRouteAndValueNotByIndex) {
  const PortInfo here = roce({"fe80::1", "10.0.0.1", "fd00:1::1"});
  const PortInfo there = roce({"fd00:2::1", "fe80::2", "10.0.1.1"});
  EXPECT_EQ(route(here, there).to.gid, gid("10.0.1.1"));
  const Route only_ipv6 = route(here, there, [](unsigned, const Gid& to) { return !to.ipv4(); });
  EXPECT_EQ(only_ipv6.from.entry.index, 2);
  EXPECT_EQ(only_ipv6.to.gid, gid("fd00:2::1"));
  EXPECT_EQ(route(here, roce({"10.0.1.1", "fd00:1::2"})).to.gid, gid("fd00:1::2"));
  EXPECT_REFUSED(route(here, there, [](unsigned, const Gid&) { return false; }), "10.0.0.1 to 10.0.1.1: the port's");
}

TEST(RdmaPlan, Pkey) {
  const auto chosen = [](const PortInfo& port, const std::string& wanted) {
    const PortPlan made = plan(port, {{"ib_pkey", wanted}});
    return std::pair<int, int>(made.pkey_index, made.sources[0].address.pkey);
  };
  const PortInfo port = ib("fe80::1", 7, {0x7fff, 0, 0x8002, 0xffff});
  EXPECT_EQ(chosen(port, "auto"), std::pair(2, 0x8002));
  EXPECT_EQ(chosen(port, "0x7fff"), std::pair(3, 0xffff));
  EXPECT_REFUSED(chosen(port, "3"), "not in partition 0x3");
  EXPECT_REFUSED(chosen(port, "0x8002"), "give 1 to 32767");
  EXPECT_EQ(chosen(ib("fe80::1", 7, {0, 5, 6}), "auto"), std::pair(1, 5));
  EXPECT_REFUSED(chosen(ib("fe80::1", 7, {0, 0}), "auto"), "pkey table is empty");
  EXPECT_EQ(chosen(roce({"10.0.0.1"}), "5"), std::pair(0, 0xffff));
}

TEST(RdmaPlan, Gid) {
  PortInfo port = roce({"fe80::1", "fd00::1", "10.0.0.1", "10.1.0.1", "10.2.0.1"});
  port.gids[2].version = v1;
  const auto order = [&](const Given& given) {
    std::vector<int> indexes;
    for (const Source& each : plan(port, given).sources) indexes.push_back(each.entry.index);
    return indexes;
  };
  EXPECT_EQ(order({}), (std::vector{3, 4, 1, 0, 2}));
  port.gids[3].assigned = false;
  EXPECT_EQ(order({}), (std::vector{4, 1, 0, 2}));
  EXPECT_EQ(order({{"ib_gid_index", "1"}}), std::vector{1});
  EXPECT_EQ(order({{"ib_roce_subnets", "10.2.0.0/16,fd00::/8"}}), (std::vector{4, 1}));
  EXPECT_EQ(order({{"ib_roce_subnets", "^10.0.0.0/8"}}), (std::vector{1, 0}));
  EXPECT_REFUSED(order({{"ib_gid_index", "9"}}), "no GID at index 9");
  EXPECT_REFUSED(order({{"ib_roce_subnets", "11.0.0.0/8"}}), "none of its GIDs");
  EXPECT_REFUSED(order({{"ib_roce_subnets", "10.0.0.0"}}), "not a subnet");
  EXPECT_REFUSED(order({{"ib_roce_subnets", "10.0.0.0/8"}, {"ib_gid_index", "1"}}), "only one");

  port = ib();
  port.gids.push_back({.index = 1, .gid = gid("fec0:0:12:1:14:500:0:1")});
  EXPECT_EQ(order({}), std::vector{1});
  EXPECT_EQ(order({{"ib_flid_route", "n"}}), std::vector{0});
  EXPECT_REFUSED(plan(ib("fe80::")), "no GID");
}

TEST(RdmaPlan, Mtu) {
  const auto agreed = [](Mtu here, Mtu there) { return route(with_mtu(ib(), here), with_mtu(ib(), there)).mtu(); };
  EXPECT_EQ(agreed(Mtu::b4096, Mtu::b1024), Mtu::b1024);
  EXPECT_EQ(agreed(Mtu::b1024, Mtu::b4096), Mtu::b1024);
  EXPECT_EQ(agreed(Mtu::b1024, Mtu::b2048), Mtu::b1024);
  PortInfo connectx3 = ib();
  connectx3.vendor = 0x02c9;
  connectx3.part = 4103;
  EXPECT_EQ(plan(connectx3).mtu, Mtu::b2048);
  EXPECT_EQ(plan(connectx3, {{"ib_path_mtu", "4096"}}).mtu, Mtu::b4096);
  EXPECT_EQ(plan(ib(), {{"ib_path_mtu", "512"}}).mtu, Mtu::b512);
  EXPECT_REFUSED(plan(with_mtu(ib(), Mtu::b1024), {{"ib_path_mtu", "2048"}}), "active MTU of 1024");
}

TEST(RdmaPlan, Paths) {
  PortInfo port = roce({"10.0.0.1"});
  EXPECT_EQ(plan(port).paths, 1);
  port.speed = 128;
  EXPECT_EQ(plan(port).paths, 2);
  port.lag_ports = 4;
  EXPECT_EQ(plan(port).paths, 4);
  EXPECT_EQ(plan(port, {{"ib_num_paths", "1"}}).paths, 1);
  EXPECT_REFUSED(plan(port, {{"ib_roce_path_factor", "0x2000"}}), "too large for 4 paths");
  EXPECT_EQ(config({{"ib_lid_path_bits", "5,3-1"}}).lid_path_bits, (std::vector<std::uint8_t>{5, 3, 2, 1}));
  EXPECT_REFUSED(plan(ib(), {{"ib_lid_path_bits", "1"}}), "LMC of 0");
  EXPECT_REFUSED(config({{"ib_lid_path_bits", "0-128"}}), "0 to 127");
}

TEST(RdmaPlan, Ports) {
  const std::vector<PortInfo> ports{{.device = "mlx5_0", .speed = 4, .width = 2},
                                    {.device = "mlx5_1", .speed = 64, .width = 2},
                                    {.device = "mlx5_1", .number = 2, .speed = 32, .width = 2}};
  const auto names = [&](const std::vector<std::string>& wanted) {
    std::string all;
    for (const PortInfo& port : select_ports(ports, wanted)) all += port.name() + " ";
    return all;
  };
  EXPECT_EQ(names({}), "mlx5_1:1 mlx5_1:2 mlx5_0:1 ");
  EXPECT_EQ(names({"mlx5_0", "mlx5_1:2"}), "mlx5_0:1 mlx5_1:2 ");
  EXPECT_REFUSED(names({"mlx50"}), "did you mean mlx5_0:1?");
  EXPECT_REFUSED(plan({.active = false}), "subnet manager");
}

TEST(RdmaPath, WithinAnInfinibandSubnet) {
  const DeviceAddress by_lid = seen(ib("fe80::2", 0x10));
  const PathAttributes plain{.port = 1, .lid = 0x10};
  EXPECT_EQ(path(ib(), by_lid), plain);
  EXPECT_EQ(path(ib(), by_lid, global), plain);

  const DeviceAddress whole = seen(ib("fe80::2", 0x10), global);
  EXPECT_EQ(path(ib(), whole), plain);
  EXPECT_EQ(path(ib(), whole, global).global, (PathAttributes::Header{gid("fe80::2"), 0, 255, 0}));
  EXPECT_REFUSED(path(ib(), {.whole_gid = true}, global), "not valid");

  PortInfo port = ib();
  port.lmc = 2;
  const Given bits{{"ib_lid_path_bits", "0-7"}};
  EXPECT_EQ(plan(port, bits).path_bits, (std::vector<std::uint8_t>{0, 1, 2, 3}));
  EXPECT_EQ(plan(port, bits).paths, 4);
  EXPECT_EQ(path(port, by_lid, bits, 5), (PathAttributes{.port = 1, .lid = 0x11, .source_path_bits = 1}));
}

TEST(RdmaPath, BetweenInfinibandSubnets) {
  const PathAttributes routed = path(ib("fec0:0:12:1::1"), seen(ib("fec0:0:34:2::1", 9)));
  EXPECT_EQ(routed.lid, 0x34);
  EXPECT_TRUE(routed.global);
  const PathAttributes direct = path(ib("fec0:0:12:1::1"), seen(ib("fec0:0:34:1::1", 9)));
  EXPECT_EQ(direct.lid, 9);
  EXPECT_TRUE(direct.global);
}

TEST(RdmaPath, Roce) {
  PortInfo port = roce({"10.0.0.1"});
  DeviceAddress peer = seen(roce({"10.0.0.2"}));
  EXPECT_EQ(path(port, peer, {{"ib_roce_path_factor", "2"}}, 1),
            (PathAttributes{
                .port = 1, .traffic_class = 106, .udp_source_port = 0xc002, .global = {{peer.gid, 0, 255, 0xffffd}}}));
  port.traffic_class = 96;
  EXPECT_EQ(path(port, peer).traffic_class, 96);
  peer.gid_index = 4;
  const Given given{{"ib_sl", "3"}, {"ib_reverse_sl", "5"}, {"ib_traffic_class", "8"}, {"ib_hop_limit", "9"}};
  EXPECT_EQ(path(port, peer, given), (PathAttributes{1, 3, 8, 0, 0xc000, 0, {{peer.gid, 4, 9, 0xfffff}}}));
  EXPECT_EQ(path_attributes(plan(port), {source(port), peer}, config(given), 0, true).service_level, 5);
}

}  // namespace
}  // namespace weft::rdma

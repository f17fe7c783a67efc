// Implements Gid and DeviceAddress, and defines the packed form of an address.
#include "rdma/address.hpp"

#include <arpa/inet.h>
#include <endian.h>

#include <algorithm>

namespace weft::rdma {
namespace {

// The flags in the first byte of a packed address.
constexpr unsigned has_gid_index = 0x01;
constexpr unsigned has_mtu = 0x02;
constexpr unsigned has_pkey = 0x04;
constexpr unsigned is_roce = 0x08;
// The upper four bits, on RoCE.
constexpr unsigned is_ipv6 = 0x10;
constexpr unsigned version_shift = 5;
// The same bits, on InfiniBand.
constexpr unsigned has_subnet_number = 0x10;
constexpr unsigned has_prefix = 0x20;
constexpr unsigned has_interface_id = 0x40;
constexpr unsigned unassigned = 0x80;

constexpr std::uint8_t no_gid_index = 255;

[[noreturn]] void malformed(std::string_view why) { fail(Errc::invalid_argument, "a bad RDMA address: {}", why); }

// Empty for an unknown value.
std::string_view name_of(RoceVersion version) {
  switch (version) {
    case RoceVersion::v1: return "RoCE v1";
    case RoceVersion::v1_5: return "RoCE v1.5";
    case RoceVersion::v2: return "RoCE v2";
    case RoceVersion::any: return "RoCE";
  }
  return "";
}

unsigned flags_of(const DeviceAddress& address) {
  const unsigned common = (address.gid_index ? has_gid_index : 0) | (address.mtu != Mtu::b4096 ? has_mtu : 0) |
                          (address.pkey != default_pkey ? has_pkey : 0);
  const Gid& gid = address.gid;
  if (address.roce) {
    return common | is_roce | (gid.ipv4() ? 0 : is_ipv6) | static_cast<unsigned>(*address.roce) << version_shift;
  }
  const unsigned subnet = gid.site_local() ? has_subnet_number : has_prefix;
  return common | (address.whole_gid ? has_interface_id : 0) | (gid.link_local() ? 0 : subnet);
}

DeviceAddress unpack_roce(unsigned flags, Reader& in) {
  const auto version = static_cast<RoceVersion>(flags >> version_shift);
  if (name_of(version).empty()) malformed("an unknown RoCE version");
  const Gid gid(in.raw(16));
  if (gid.ipv4() == ((flags & is_ipv6) != 0)) malformed("its GID is not of its IP family");
  return {.roce = version, .gid = gid, .whole_gid = true};
}

DeviceAddress unpack_infiniband(unsigned flags, Reader& in) {
  if ((flags & unassigned) != 0) malformed("an unknown flag");
  if ((flags & has_subnet_number) != 0 && (flags & has_prefix) != 0) malformed("two subnets");
  const auto lid = in.get<std::uint16_t>();
  const bool whole_gid = (flags & has_interface_id) != 0;
  const std::uint64_t interface_id = whole_gid ? in.get<std::uint64_t>() : 0;
  std::uint64_t prefix = default_prefix;
  if ((flags & has_subnet_number) != 0) prefix = 0xfec0'0000'0000'0000 | in.get<std::uint16_t>();
  if ((flags & has_prefix) != 0) prefix = in.get<std::uint64_t>();
  return {.lid = lid, .gid = {prefix, interface_id}, .whole_gid = whole_gid};
}

}  // namespace

Gid::Gid(std::uint64_t prefix, std::uint64_t interface_id) {
  store(bytes.data(), htobe64(prefix));
  store(bytes.data() + 8, htobe64(interface_id));
}

Gid::Gid(ConstSpan ip) : Gid(0, 0xffff'0000'0000) { std::ranges::copy_backward(ip, bytes.end()); }

std::optional<Gid> Gid::parse(const std::string& text) {
  std::array<std::byte, 16> ip{};
  if (inet_pton(AF_INET, text.c_str(), ip.data()) == 1) return Gid(ConstSpan(ip).first(4));
  if (inet_pton(AF_INET6, text.c_str(), ip.data()) == 1) return Gid(ip);
  return std::nullopt;
}

std::uint64_t Gid::prefix() const { return be64toh(load<std::uint64_t>(bytes.data())); }

std::uint64_t Gid::interface_id() const { return be64toh(load<std::uint64_t>(bytes.data() + 8)); }

std::uint16_t Gid::flid() const {
  return prefix() >> 32 == 0xfec0'0000 ? static_cast<std::uint16_t>(prefix() >> 16) : 0;
}

bool Gid::shares_subnet(const Gid& other, unsigned bits) const {
  const std::uint64_t high = prefix() ^ other.prefix();
  const int same = high != 0 ? std::countl_zero(high) : 64 + std::countl_zero(interface_id() ^ other.interface_id());
  return ipv4() == other.ipv4() && static_cast<unsigned>(same) >= std::min(bits + (ipv4() ? 96 : 0), 128U);
}

std::string Gid::str() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(ipv4() ? AF_INET : AF_INET6, ip().data(), text.data(), text.size());
}

void DeviceAddress::pack(Writer& out) const {
  const unsigned flags = flags_of(*this);
  out.put(static_cast<std::uint8_t>(flags));
  if (roce) {
    out.raw(gid.bytes);
  } else {
    out.put(lid);
    if (whole_gid) out.put(gid.interface_id());
    if ((flags & has_subnet_number) != 0) out.put(gid.subnet_number());
    if ((flags & has_prefix) != 0) out.put(gid.prefix());
  }
  if ((flags & has_mtu) != 0) out.put(mtu);
  if (gid_index) out.put(*gid_index);
  if ((flags & has_pkey) != 0) out.put(pkey);
}

DeviceAddress DeviceAddress::unpack(Reader& in) {
  const unsigned flags = in.get<std::uint8_t>();
  DeviceAddress address = (flags & is_roce) != 0 ? unpack_roce(flags, in) : unpack_infiniband(flags, in);
  if ((flags & has_mtu) != 0) address.mtu = in.get<Mtu>();
  if (bytes_in(address.mtu) == 0) malformed("an unknown MTU");
  if ((flags & has_gid_index) != 0) address.gid_index = in.get<std::uint8_t>();
  if (address.gid_index == no_gid_index) malformed("an invalid GID index");
  if ((flags & has_pkey) != 0) address.pkey = in.get<std::uint16_t>();
  return address;
}

std::string DeviceAddress::str() const {
  std::string text(roce ? name_of(*roce) : "InfiniBand");
  if (lid != 0) text += fmt::format(" lid {}", lid);
  text += " gid " + gid.str();
  if (gid_index) text += fmt::format(" index {}", *gid_index);
  return text + fmt::format(" mtu {} pkey {:#06x}", bytes_in(mtu), pkey);
}

}  // namespace weft::rdma

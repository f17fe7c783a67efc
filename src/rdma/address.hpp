// The address of an InfiniBand or RoCE port, and its wire encoding. Plain values; no verbs calls.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "base/bytes.hpp"

namespace weft::rdma {

inline constexpr std::uint64_t default_prefix = 0xfe80'0000'0000'0000;
inline constexpr std::uint16_t default_pkey = 0xffff;
inline constexpr std::uint16_t full_member = 0x8000;  // the membership bit of a pkey; the other bits are the partition

// On InfiniBand, a subnet prefix and an interface id. On RoCE, an IP address.
struct Gid {
  Gid() = default;
  Gid(std::uint64_t prefix, std::uint64_t interface_id);
  explicit Gid(ConstSpan ip);                                // 4 or 16 bytes, in network order
  static std::optional<Gid> parse(const std::string& text);  // as an IPv4 or IPv6 address

  std::uint64_t prefix() const;
  std::uint64_t interface_id() const;
  std::uint16_t flid() const;  // the floating LID that routes between subnets; 0 if there is none
  std::uint16_t subnet_number() const { return static_cast<std::uint16_t>(prefix()); }
  bool site_local() const { return prefix() >> 16 == 0xfec0'0000'0000; }
  bool link_local() const { return prefix() == default_prefix; }
  bool ipv4() const { return prefix() == 0 && interface_id() >> 32 == 0xffff; }
  ConstSpan ip() const { return ConstSpan(bytes).last(ipv4() ? 4 : 16); }
  // Whether both have the same IP family and the same first `bits`. A larger count compares the whole address.
  bool shares_subnet(const Gid& other, unsigned bits) const;
  std::string str() const;
  auto operator<=>(const Gid&) const = default;

  std::array<std::byte, 16> bytes{};
};

// The values are part of the wire format.
enum class RoceVersion : std::uint8_t { v1 = 0, v1_5 = 1, v2 = 2, any = 3 };

// The values are those of ibv_mtu, and part of the wire format.
enum class Mtu : std::uint8_t { b256 = 1, b512 = 2, b1024 = 3, b2048 = 4, b4096 = 5 };

// 0 for an unknown value.
constexpr std::size_t bytes_in(Mtu mtu) {
  switch (mtu) {
    case Mtu::b256: return 256;
    case Mtu::b512: return 512;
    case Mtu::b1024: return 1024;
    case Mtu::b2048: return 2048;
    case Mtu::b4096: return 4096;
  }
  return 0;
}

constexpr Mtu min_mtu(Mtu a, Mtu b) { return bytes_in(b) < bytes_in(a) ? b : a; }

struct DeviceAddress {
  std::optional<RoceVersion> roce{};  // empty on InfiniBand
  std::uint16_t lid = 0;
  Gid gid{default_prefix, 0};
  bool whole_gid = false;  // else only its prefix is known, which is enough within an InfiniBand subnet
  Mtu mtu = Mtu::b4096;
  std::optional<std::uint8_t> gid_index{};  // the source GID that the reader must use
  std::uint16_t pkey = default_pkey;

  // 3 to 23 bytes: a byte of flags, then the fields that differ from their defaults.
  void pack(Writer& out) const;
  static DeviceAddress unpack(Reader& in);  // throws Error
  std::string str() const;
  bool operator==(const DeviceAddress&) const = default;
};

}  // namespace weft::rdma

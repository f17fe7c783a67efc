// The kinds of registration: virtual addresses with the provider's keys, several pieces, and raw keys.
#include <gtest/gtest.h>

#include <array>

#include "provider/node.hpp"
#include "support/data.hpp"
#include "support/pace.hpp"

namespace weft::test {
namespace {

const Node::Shape basic{.adjust = [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_BASIC; }};

std::uint64_t address_of(const void* memory) { return reinterpret_cast<std::uintptr_t>(memory); }

int outcome_of(Node& node, ssize_t posted) {
  ok(posted);
  const int error = node.next().err;
  meet_keepers();
  return error;
}

TEST(ProviderRegions, BasicRegistrationHasVirtualAddressesAndTheProvidersKeys) {
  Nodes nodes(basic);
  EXPECT_EQ(nodes.a.info->domain_attr->mr_mode, FI_MR_BASIC);
  std::array<std::uint64_t, 4> words{};
  const Owned<fid_mr> region = nodes.b.expose(&words[1], 16, 0);
  const Owned<fid_mr> other = nodes.b.expose(&words[3], 8, 0);
  const std::uint64_t key = fi_mr_key(region.get());
  EXPECT_NE(key, fi_mr_key(other.get()));
  const std::uint64_t value = 5;
  meet_keepers();
  const auto write = [&](std::uint64_t address) {
    return outcome_of(nodes.a, fi_write(nodes.a.ep, &value, 8, nullptr, 0, address, key, nullptr));
  };
  EXPECT_EQ(write(address_of(&words[2])), 0);
  for (const std::uint64_t outside : {std::uint64_t{0}, address_of(&words[1]) - 1, address_of(&words[2]) + 1}) {
    EXPECT_EQ(write(outside), FI_EINVAL);
  }
  std::uint64_t before = 0;
  EXPECT_EQ(outcome_of(nodes.a, fi_fetch_atomic(nodes.a.ep, &value, 1, nullptr, &before, nullptr, 0,
                                                address_of(&words[2]), key, FI_UINT64, FI_SUM, nullptr)),
            0);
  EXPECT_EQ(before, 5);
  EXPECT_EQ(words, (std::array<std::uint64_t, 4>{0, 0, 10, 0}));
}

TEST(ProviderRegions, ARawKeyLeadsToItsRegion) {
  for (const Node::Shape& shape : {Node::Shape{}, basic}) {
    Nodes nodes(shape);
    std::uint64_t word = 9;
    const Owned<fid_mr> region = nodes.b.expose(&word, sizeof word, 1234);
    std::array<std::uint8_t, 16> raw{};
    std::size_t size = 0;
    std::uint64_t base = 1;
    EXPECT_EQ(fi_mr_raw_attr(region.get(), &base, nullptr, &size, 0), -FI_ETOOSMALL);
    EXPECT_EQ(size, nodes.b.info->domain_attr->mr_key_size);
    ok(fi_mr_raw_attr(region.get(), &base, raw.data(), &size, 0));
    std::uint64_t key = 0;
    ok(fi_mr_map_raw(nodes.a.domain.get(), base, raw.data(), size, &key, 0));
    std::uint64_t got = 0;
    meet_keepers();
    EXPECT_EQ(outcome_of(nodes.a, fi_read(nodes.a.ep, &got, 8, nullptr, 0, base, key, nullptr)), 0);
    EXPECT_EQ(got, 9);
    EXPECT_EQ(fi_mr_unmap_key(nodes.a.domain.get(), key), 0);
  }
}

TEST(ProviderRegions, SeveralPiecesAreOneRange) {
  for (const Node::Shape& shape : {Node::Shape{}, basic}) {
    Nodes nodes(shape);
    std::array<Data, 4> parts{Data(1000), Data(), Data(300 * kib), Data(24)};
    std::vector<iovec> pieces;
    pieces.reserve(parts.size());
    for (Data& part : parts) pieces.push_back({part.data(), part.size()});
    const std::size_t total = 1024 + (300 * kib);
    const auto region = opened<fid_mr>([&](auto** it) {
      return fi_mr_regv(nodes.b.domain.get(), pieces.data(), pieces.size(), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0,
                        it, nullptr);
    });
    const std::uint64_t key = fi_mr_key(region.get());
    const std::uint64_t base = shape.adjust ? address_of(parts[0].data()) : 0;
    Data expected(total);
    using Range = std::pair<std::size_t, std::size_t>;
    for (const auto& [offset, size] :
         {Range(0, total), Range(990, 20), Range(1000, 8), Range(total - 30, 30), Range(total, 0)}) {
      const std::span sent = std::span(expected).subspan(offset, size);
      fill(sent, offset);
      meet_keepers();
      EXPECT_EQ(outcome_of(nodes.a, fi_write(nodes.a.ep, sent.data(), size, nullptr, 0, base + offset, key, nullptr)),
                0);
      Data joined;
      for (const Data& part : parts) joined.insert(joined.end(), part.begin(), part.end());
      EXPECT_TRUE(joined == expected) << offset;
      Data got(size);
      EXPECT_EQ(outcome_of(nodes.a, fi_read(nodes.a.ep, got.data(), size, nullptr, 0, base + offset, key, nullptr)), 0);
      EXPECT_TRUE(has_pattern(got, offset)) << offset;
    }
    const std::array<std::uint64_t, 2> zeros{};
    EXPECT_EQ(outcome_of(nodes.a, fi_write(nodes.a.ep, zeros.data(), 8, nullptr, 0, base + total - 7, key, nullptr)),
              FI_EINVAL);
    const auto clear = [&](std::size_t offset) {
      return outcome_of(nodes.a, fi_atomic(nodes.a.ep, zeros.data(), 2, nullptr, 0, base + offset, key, FI_UINT64,
                                           FI_ATOMIC_WRITE, nullptr));
    };
    EXPECT_EQ(clear(992), FI_EINVAL);
    EXPECT_EQ(clear(total - 24), 0);
    EXPECT_TRUE(all_zero(std::span(parts[3]).first(16)));
    EXPECT_FALSE(all_zero(std::span(parts[0]).last(8)));
  }
}

}  // namespace
}  // namespace weft::test

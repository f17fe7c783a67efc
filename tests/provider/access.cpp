// Remote memory and atomics.
#include <gtest/gtest.h>

#include <array>

#include "provider/node.hpp"
#include "support/data.hpp"
#include "support/pace.hpp"

namespace weft::test {
namespace {

constexpr std::uint64_t region_key = 0x8000'0000'0000'0001;

TEST(ProviderAccess, WritesAreVisibleWhenTheyCompleteAndReadsBringThemBack) {
  Nodes nodes;
  Data memory(2 * mib);
  const Owned<fid_mr> region = nodes.b.expose(memory.data(), memory.size(), region_key);
  EXPECT_EQ(fi_mr_key(region.get()), region_key);
  for (const std::size_t size : {0 * kib, kib, mib + 1}) {
    const Data sent = pattern(size, size);
    meet_keepers();
    ok(fi_write(nodes.a.ep, sent.data(), size, nullptr, 0, 3, region_key, context(1)));
    const fi_cq_err_entry write = nodes.a.next();
    EXPECT_EQ(std::tuple(write.err, write.op_context, write.flags), std::tuple(0, context(1), FI_RMA | FI_WRITE));
    meet_keepers();
    EXPECT_TRUE(has_pattern(std::span(memory).subspan(3, size), size));
    Data got(size);
    const std::array<iovec, 2> halves{{{got.data(), size / 2}, {got.data() + (size / 2), size - (size / 2)}}};
    ok(fi_readv(nodes.a.ep, halves.data(), nullptr, 2, 0, 3, region_key, context(2)));
    EXPECT_EQ(nodes.a.next().flags, FI_RMA | FI_READ);
    EXPECT_TRUE(got == sent);
  }
}

TEST(ProviderAccess, KeysRightsAndBoundsAreEnforced) {
  Nodes nodes;
  std::uint64_t word = 5;
  std::uint64_t other = 6;
  Owned<fid_mr> region = nodes.b.expose(&word, sizeof word, region_key, FI_REMOTE_READ);
  const Owned<fid_mr> local = nodes.b.expose(&word, sizeof word, 2, FI_SEND | FI_READ);
  fid_mr* duplicate = nullptr;
  EXPECT_EQ(fi_mr_reg(nodes.b.domain.get(), &other, 8, FI_REMOTE_WRITE, 0, region_key, 0, &duplicate, nullptr),
            -FI_ENOKEY);
  const auto read = [&](std::uint64_t offset, std::uint64_t with) {
    ok(fi_read(nodes.a.ep, &other, sizeof other, nullptr, 0, offset, with, nullptr));
    return nodes.a.next().err;
  };
  ok(fi_inject_write(nodes.a.ep, &other, sizeof other, 0, 0, region_key));
  EXPECT_EQ(nodes.a.next().err, FI_EACCES);
  EXPECT_EQ(read(0, 2), FI_EACCES);
  EXPECT_EQ(read(1, region_key), FI_EINVAL);
  EXPECT_EQ(read(0, region_key), 0);
  EXPECT_EQ(std::tuple(word, other), std::tuple(5, 5));
  region.reset();
  EXPECT_EQ(read(0, region_key), FI_EACCES);
}

// MPICH registers a dynamic window so.
TEST(ProviderAccess, ARegionMayBeTheWholeAddressSpaceAndOlderThanItsEndpoint) {
  Owned<fid_mr> region;
  Node target({.before_enabling = [&](Node& node) { region = node.expose(nullptr, UINTPTR_MAX, region_key); }});
  Node node;
  node.insert(target.name());
  std::uint64_t word = 0;
  meet_keepers();
  ok(fi_write(node.ep, &region_key, sizeof region_key, nullptr, 0, reinterpret_cast<std::uintptr_t>(&word), region_key,
              nullptr));
  EXPECT_EQ(node.next().err, 0);
  meet_keepers();
  EXPECT_EQ(word, region_key);
  region.reset();
}

TEST(ProviderAccess, AWritesDataAndAFencedMessageComeAfterItsBytes) {
  Nodes nodes;
  Data memory(4 * mib);
  const Owned<fid_mr> region = nodes.b.expose(memory.data(), memory.size(), region_key);
  std::string none;
  ok(receive_with(nodes.b, 0, none, 0, context(1)));
  const Data first = pattern(memory.size(), 1);
  ok(fi_writedata(nodes.a.ep, first.data(), first.size(), nullptr, 42, 0, 0, region_key, nullptr));
  const fi_cq_err_entry entry = nodes.b.next();
  EXPECT_EQ(std::tuple(entry.op_context, entry.flags, entry.data, nodes.b.source),
            std::tuple(nullptr, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, 42, 0));
  EXPECT_EQ(entry.len, first.size());
  EXPECT_TRUE(memory == first);

  const Data second = pattern(memory.size(), 2);
  meet_keepers();
  ok(fi_write(nodes.a.ep, second.data(), second.size(), nullptr, 0, 0, region_key, nullptr));
  ok(send_with(nodes.a, FI_FENCE, {}, 0, nullptr));
  EXPECT_EQ(nodes.b.next().op_context, context(1));
  EXPECT_TRUE(memory == second);
}

// Each large access leaves as a stream, which the small one after it would overtake.
TEST(ProviderAccess, AnEndpointThatAsksForOrderHasItAtAnySize) {
  constexpr std::uint64_t orders = FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_SAW;
  Nodes nodes({.adjust = [](fi_info& hints) { hints.tx_attr->msg_order = orders; }});
  EXPECT_EQ(nodes.a.info->tx_attr->msg_order & orders, orders);
  EXPECT_EQ(find_info()->tx_attr->msg_order & orders, 0);
  Data memory(4 * mib);
  ASSERT_GT(nodes.a.info->ep_attr->max_order_waw_size, memory.size());
  const Owned<fid_mr> region = nodes.b.expose(memory.data(), memory.size(), region_key);
  const std::size_t last = memory.size() - 8;
  const Data first = pattern(memory.size(), 1);
  const Data second = pattern(memory.size(), 2);
  const Data word = pattern(8, 3);
  Data after_write(8);
  Data before_write(memory.size());
  std::string none;
  ok(receive_with(nodes.b, 0, none, 0, context(1)));
  meet_keepers();
  ok(fi_write(nodes.a.ep, first.data(), first.size(), nullptr, 0, 0, region_key, nullptr));
  ok(fi_read(nodes.a.ep, after_write.data(), 8, nullptr, 0, last, region_key, nullptr));
  ok(fi_read(nodes.a.ep, before_write.data(), memory.size(), nullptr, 0, 0, region_key, nullptr));
  ok(fi_write(nodes.a.ep, word.data(), 8, nullptr, 0, last, region_key, nullptr));
  ok(fi_write(nodes.a.ep, second.data(), second.size(), nullptr, 0, 0, region_key, nullptr));
  ok(fi_write(nodes.a.ep, word.data(), 8, nullptr, 0, last, region_key, nullptr));
  ok(send_with(nodes.a, 0, {}, 0, nullptr));
  EXPECT_EQ(nodes.b.next().op_context, context(1));
  EXPECT_TRUE(has_pattern(std::span(memory).first(last), 2));
  EXPECT_TRUE(has_pattern(std::span(memory).last(8), 3));
  for (int i = 0; i < 7; ++i) EXPECT_EQ(nodes.a.next().err, 0);
  EXPECT_TRUE(std::ranges::equal(after_write, std::span(first).last(8)));
  EXPECT_TRUE(before_write == first);
}

TEST(ProviderAccess, CountersAtBothEndsTellReadsFromWrites) {
  Nodes nodes({.bind_flags = FI_SELECTIVE_COMPLETION, .before_enabling = [](Node& node) {
                 for (const std::uint64_t flag : {FI_READ, FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE}) {
                   ok(fi_ep_bind(node.ep, &node.counters.emplace_back(node.counter())->fid, flag));
                 }
               }});
  std::array<std::uint64_t, 2> words{};
  const Owned<fid_cntr> of_region = nodes.b.counter();
  const Owned<fid_mr> counted = nodes.b.expose(words.data(), 8, 1);
  const Owned<fid_mr> other = nodes.b.expose(&words[1], 8, 2);
  ok(fi_mr_bind(counted.get(), &of_region->fid, FI_REMOTE_WRITE));
  std::uint64_t got = 0;
  ok(fi_inject_write(nodes.a.ep, &region_key, 8, 0, 0, 1));
  ok(fi_inject_atomic(nodes.a.ep, &region_key, 1, 0, 0, 1, FI_UINT64, FI_BXOR));
  ok(fi_write(nodes.a.ep, &region_key, 8, nullptr, 0, 0, 2, nullptr));
  ok(fi_read(nodes.a.ep, &got, 8, nullptr, 0, 0, 2, nullptr));
  ok(fi_fetch_atomic(nodes.a.ep, nullptr, 1, nullptr, &got, nullptr, 0, 0, 2, FI_UINT64, FI_ATOMIC_READ, nullptr));
  for (const auto& [counter, count] : {std::pair(nodes.b.counters[3].get(), 3), std::pair(nodes.b.counters[2].get(), 2),
                                       std::pair(nodes.a.counters[0].get(), 2), std::pair(nodes.a.counters[1].get(), 3),
                                       std::pair(of_region.get(), 2)}) {
    EXPECT_EQ(fi_cntr_wait(counter, count, -1), 0);
    EXPECT_EQ(fi_cntr_read(counter), count);
  }
  ok(fi_fetch_atomic(nodes.a.ep, &region_key, 1, nullptr, &got, nullptr, 0, 0, 1, FI_UINT64, FI_SUM, nullptr));
  EXPECT_EQ(fi_cntr_wait(of_region.get(), 3, -1), 0);
  ok(fi_inject_write(nodes.a.ep, &region_key, 8, 0, 0, 3));
  EXPECT_EQ(fi_cntr_wait(nodes.a.counters[1].get(), 4, -1), -FI_EAVAIL);
}

// As fi_atomic(3) defines it.
template <class T>
T expected(fi_op operation, T word, T operand, T compare) {
  const auto bits = [](T value) { return static_cast<std::int64_t>(value); };
  switch (operation) {
    case FI_MIN: return std::min(word, operand);
    case FI_MAX: return std::max(word, operand);
    case FI_SUM: return word + operand;
    case FI_PROD: return word * operand;
    case FI_LOR: return word || operand;
    case FI_LAND: return word && operand;
    case FI_BOR: return bits(word) | bits(operand);
    case FI_BAND: return bits(word) & bits(operand);
    case FI_LXOR: return !word != !operand;
    case FI_BXOR: return bits(word) ^ bits(operand);
    case FI_ATOMIC_READ: return word;
    case FI_CSWAP: return compare == word ? operand : word;
    case FI_CSWAP_NE: return compare != word ? operand : word;
    case FI_CSWAP_LE: return compare <= word ? operand : word;
    case FI_CSWAP_LT: return compare < word ? operand : word;
    case FI_CSWAP_GE: return compare >= word ? operand : word;
    case FI_CSWAP_GT: return compare > word ? operand : word;
    case FI_MSWAP: return (bits(operand) & bits(compare)) | (bits(word) & ~bits(compare));
    default: return operand;
  }
}

// Returns how many operations were called valid.
template <class T>
int check_atomics(Nodes& nodes, fi_datatype type) {
  using Words = std::array<T, 5>;
  const Words start{6, 6, 6, 0, static_cast<T>(-1)};
  const Words operands{3, 0, 9, 5, 1};
  const Words comparands{5, 6, 7, 0, 2};
  Words memory{};
  const Owned<fid_mr> region = nodes.b.expose(memory.data(), sizeof memory, region_key);
  fid_ep* const ep = nodes.a.ep;
  int valid = 0;
  for (int number = 0; number < FI_ATOMIC_OP_LAST; ++number) {
    const auto operation = static_cast<fi_op>(number);
    const bool compares = operation >= FI_CSWAP;
    std::size_t count = 0;
    const int answer = (compares ? fi_compare_atomicvalid : fi_fetch_atomicvalid)(ep, type, operation, &count);
    memory = start;
    meet_keepers();
    Words before{};
    const ssize_t result = compares
                               ? fi_compare_atomic(ep, operands.data(), 5, nullptr, comparands.data(), nullptr,
                                                   before.data(), nullptr, 0, 0, region_key, type, operation, nullptr)
                               : fi_fetch_atomic(ep, operands.data(), 5, nullptr, before.data(), nullptr, 0, 0,
                                                 region_key, type, operation, nullptr);
    EXPECT_EQ(result, answer);
    if (result != 0) continue;
    ++valid;
    EXPECT_EQ(nodes.a.next().flags, FI_ATOMIC | FI_READ);
    meet_keepers();
    Words after{};
    for (std::size_t i = 0; i < 5; ++i) after[i] = expected(operation, start[i], operands[i], comparands[i]);
    EXPECT_TRUE(before == start && memory == after) << "type " << type << ", operation " << number;
  }
  return valid;
}

TEST(ProviderAccess, EveryAtomicThatIsCalledValidDoesWhatItsNameSays) {
  Nodes nodes;
  for (const int valid :
       {check_atomics<std::int8_t>(nodes, FI_INT8), check_atomics<std::uint8_t>(nodes, FI_UINT8),
        check_atomics<std::int16_t>(nodes, FI_INT16), check_atomics<std::uint16_t>(nodes, FI_UINT16),
        check_atomics<std::int32_t>(nodes, FI_INT32), check_atomics<std::uint32_t>(nodes, FI_UINT32),
        check_atomics<std::int64_t>(nodes, FI_INT64), check_atomics<std::uint64_t>(nodes, FI_UINT64)}) {
    EXPECT_EQ(valid, 19);
  }
  EXPECT_EQ(check_atomics<float>(nodes, FI_FLOAT), 15);
  EXPECT_EQ(check_atomics<double>(nodes, FI_DOUBLE), 15);
  std::size_t count = 0;
  EXPECT_EQ(fi_atomicvalid(nodes.a.ep, FI_LONG_DOUBLE, FI_SUM, &count), -FI_EOPNOTSUPP);
  EXPECT_EQ(fi_atomicvalid(nodes.a.ep, FI_INT32, FI_ATOMIC_READ, &count), -FI_EOPNOTSUPP);
  EXPECT_EQ(fi_atomicvalid(nodes.a.ep, FI_INT32, FI_CSWAP, &count), -FI_EOPNOTSUPP);
}

TEST(ProviderAccess, AtomicsTakeAsManyWordsAsTheySayAndVectorsOfAnyShape) {
  Nodes nodes;
  std::size_t count = 0;
  ok(fi_atomicvalid(nodes.a.ep, FI_INT32, FI_SUM, &count));
  std::vector<int> memory(count + 1);
  const std::vector<int> ones(count + 1, 1);
  const Owned<fid_mr> region = nodes.b.expose(memory.data(), memory.size() * sizeof(int), region_key);
  EXPECT_EQ(fi_atomic(nodes.a.ep, ones.data(), count + 1, nullptr, 0, 0, region_key, FI_INT32, FI_SUM, nullptr),
            -FI_EMSGSIZE);
  ok(fi_atomic(nodes.a.ep, ones.data(), count, nullptr, 0, 0, region_key, FI_INT32, FI_SUM, nullptr));
  EXPECT_EQ(nodes.a.next().flags, FI_ATOMIC | FI_WRITE);
  meet_keepers();
  EXPECT_EQ(std::tuple(memory[0], memory[count - 1], memory[count]), std::tuple(1, 1, 0));

  memory[1] = 2;
  meet_keepers();
  std::array operands{10, 20, 30};
  std::array comparands{1, 2, 3};
  std::array before{0, 0, 0};
  const std::array<fi_ioc, 2> from{{{&operands[2], 1}, {operands.data(), 2}}};
  const std::array<fi_ioc, 2> against{{{comparands.data(), 2}, {&comparands[2], 1}}};
  std::array<fi_ioc, 2> to{{{&before[1], 2}, {before.data(), 1}}};
  ok(fi_compare_atomicv(nodes.a.ep, from.data(), nullptr, 2, against.data(), nullptr, 2, to.data(), nullptr, 2, 0, 0,
                        region_key, FI_INT32, FI_CSWAP, context(1)));
  EXPECT_EQ(nodes.a.next().op_context, context(1));
  EXPECT_EQ(before, (std::array{1, 1, 2}));
  meet_keepers();
  EXPECT_EQ(std::tuple(memory[0], memory[1], memory[2]), std::tuple(30, 10, 1));
}

}  // namespace
}  // namespace weft::test

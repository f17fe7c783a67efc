// Atomics: every operation on every type of word, and many processes on one word.
#include <algorithm>
#include <atomic>
#include <limits>

#include "support/target.hpp"

namespace weft::test {
namespace {

LINK_SUITE(Atomics, every_way);
LINK_SUITE(SharedWord, process_ways);

template <class T>
T apply(AtomicOp op, T word, T operand) {
  if (op == AtomicOp::load) return word;
  if (op == AtomicOp::min) return std::min(word, operand);
  if (op == AtomicOp::max) return std::max(word, operand);
  if (op == AtomicOp::exchange) return operand;
  if constexpr (std::is_floating_point_v<T>) {
    return word + operand;
  } else {
    if (op == AtomicOp::bit_and) return word & operand;
    if (op == AtomicOp::bit_or) return word | operand;
    if (op == AtomicOp::bit_xor) return word ^ operand;
    return static_cast<T>(static_cast<std::uint64_t>(word) + static_cast<std::uint64_t>(operand));
  }
}

// Works on the second word of the region, and leaves it zero. Returns what went wrong.
template <class T>
std::string first_mistake(const Peer& peer, const RemoteKey& key) {
  using enum AtomicOp;
  using Limits = std::numeric_limits<T>;
  constexpr std::uint64_t offset = sizeof(T);
  std::vector<AtomicOp> ops = {exchange, add, min, max, load};
  if (Limits::is_integer) ops.insert(ops.end(), {bit_xor, bit_and, bit_or});
  const T operands[] = {T{1}, static_cast<T>(-3), Limits::max(), T{77}, Limits::lowest(), T{0}};

  T word{};
  T before{};
  bool fetch = false;
  for (std::size_t shift = 0; shift < 3; ++shift) {
    for (std::size_t i = 0; i < ops.size() * std::size(operands); ++i, fetch = !fetch) {
      const AtomicOp op = ops[i % ops.size()];
      const T operand = operands[(i + (i / ops.size() * shift) + shift) % std::size(operands)];
      before = T{99};
      peer.atomic<T>(op, key, offset, operand, fetch ? &before : nullptr).get();
      if (!fetch) peer.get(key, offset, bytes_of(before)).get();
      const T next = apply(op, word, operand);
      if (before != (fetch ? word : next)) return "step " + std::to_string(i) + " gave " + std::to_string(before);
      word = next;
    }
    fetch = !fetch;
  }

  peer.atomic<T>(exchange, key, offset, 5).get();
  peer.compare_exchange<T>(key, offset, 6, 7, &before).get();
  if (before != T{5}) return "a compare_exchange that must fail did not give the word";
  peer.compare_exchange<T>(key, offset, 5, 0, &before).get();
  if (before != T{5}) return "a compare_exchange that must fail changed the word";
  Data all(key.size());
  peer.get(key, 0, all).get();
  return all_zero(all) ? "" : "the word or a neighbour is not zero";
}

void offer_both_kinds(Side& far) {
  for (const Kind kind : kinds) {
    const Target target(*far.worker, kind, 32);
    far.tell(target.key());
    far.compute();
  }
}

TEST_P(Atomics, EveryOperationOnEveryTypeAgreesWithLocalArithmetic) {
  run(
      [](Side& near) {
        for (const Kind kind : kinds) {
          const auto key = near.hear<RemoteKey>();
          int type = 0;
          for (const auto check : {first_mistake<std::int8_t>, first_mistake<std::uint8_t>, first_mistake<std::int16_t>,
                                   first_mistake<std::uint16_t>, first_mistake<std::int32_t>,
                                   first_mistake<std::uint32_t>, first_mistake<std::int64_t>,
                                   first_mistake<std::uint64_t>, first_mistake<float>, first_mistake<double>}) {
            ASSERT_EQ(check(near.peer, key), "") << name_of(kind) << ", type " << type;
            ++type;
          }
          near.compute();
        }
      },
      offer_both_kinds);
}

TEST_P(Atomics, FloatsAreComparedByTheirBitsAndHaveNoBitOperations) {
  run(
      [](Side& near) {
        for (const Kind kind : kinds) {
          SCOPED_TRACE(name_of(kind));
          const auto key = near.hear<RemoteKey>();
          constexpr double nan = std::numeric_limits<double>::quiet_NaN();
          double before = 1;
          near.peer.compare_exchange<double>(key, 0, -0.0, 1, &before).get();
          near.peer.compare_exchange<double>(key, 0, 0.0, nan, &before).get();
          EXPECT_EQ(before, 0.0);
          near.peer.compare_exchange<double>(key, 0, nan, 2.5, &before).get();
          EXPECT_EQ(near.peer.atomic<double>(AtomicOp::bit_xor, key, 0, 1).wait().error, Errc::invalid_argument);
          near.peer.atomic(AtomicOp::load, key, 0, 0, &before).get();
          EXPECT_EQ(before, 2.5);
          near.compute();
        }
      },
      offer_both_kinds);
}

TEST_P(Atomics, ManyInFlightEachSeeADifferentValue) {
  run(
      [](Side& near) {
        for (const Kind kind : kinds) {
          const auto key = near.hear<RemoteKey>();
          std::vector<std::uint32_t> seen(scaled(8000) + 1000, ~0U);
          for (std::uint32_t& before : seen) near.peer.atomic(AtomicOp::add, key, 4, 1, &before).detach();
          near.peer.flush().get();
          std::ranges::sort(seen);
          for (std::size_t i = 0; i < seen.size(); ++i) ASSERT_EQ(seen[i], i) << name_of(kind);
          near.compute();
        }
      },
      offer_both_kinds);
}

// One adder maps the word over shm, one uses the link under test, and the owner adds with its own CPU. All keep going
// until the slowest has done its share, so that they truly overlap.
TEST_P(SharedWord, AddsOverShmAndThisLinkAtOnceReachTheExactSum) {
  const auto add = [](Worker worker, Pipe& pipe, const std::string& expected_link) {
    const Peer owner = worker.connect(pipe.read());
    const auto key = pipe.hear<RemoteKey>();
    std::uint64_t added = 0;
    for (std::size_t batch = 1; !pipe.readable(); ++batch) {
      for (int i = 0; i < 64; ++i, added += 3) owner.atomic<std::uint64_t>(AtomicOp::add, key, 0, 3).detach();
      owner.flush().get();
      if (batch == scaled(160)) pipe.write("");
    }
    pipe.read();
    EXPECT_EQ(owner.link(), expected_link);
    EXPECT_TRUE(expected_link != "shm" || owner.counters().direct_accesses > 0);
    pipe.tell(added);
  };
  Process adders[] = {
      Process([&](Pipe& pipe) { add(near_worker({.settings = {{"links", "shm"}}}), pipe, "shm"); }),
      Process([&](Pipe& pipe) { add(far_worker(), pipe, link()); }),
  };
  Worker worker = near_worker({.settings = {{"links", "shm," + link()}}});
  const Region region = worker.allocate(8);
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(region.bytes().data()));
  for (Process& adder : adders) {
    adder.pipe.write(worker.address().str());
    adder.pipe.tell(region.key());
  }
  std::uint64_t sum = 0;
  for (Process& adder : adders) {
    for (; !adder.pipe.readable(); ++sum, worker.progress()) ++word;
    adder.pipe.read();
  }
  for (Process& adder : adders) adder.pipe.write("");
  for (Process& adder : adders) sum += adder.pipe.hear<std::uint64_t>();
  EXPECT_EQ(word.load(), sum);
}

}  // namespace
}  // namespace weft::test

// The barriers around mapped accesses on aarch64, on the fast paths and in operations: see memory/access_order.hpp.
// `region` is the access itself, and `flag` a look at whether the peer has cut this end off.
#include "arm/barrier_trace.hpp"
#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

struct MappedOrder : WithConversation {
  void SetUp() override {
    WithConversation::SetUp();
    wire.shared_file = &shared.fd;
    wire.revoked = reinterpret_cast<const std::atomic<bool>*>(flag.data());
    initiator.regions().ask(outbox, 0, {key});
    initiator.on_mapped({.flags = may_read | may_write, .value = key}, Writer().put(std::uint64_t{page}).take());
    ASSERT_NE(initiator.regions().mapped(key), nullptr);
    ASSERT_TRUE(conversation.refresh_direct());
  }

  std::string trace(const std::function<bool()>& access) {
    const Span mapped(initiator.regions().mapped(key)->at(0), page);
    bool done = false;
    const std::string steps =
        trace_barriers({{"region", mapped}, {"flag", {flag.data(), page}}}, [&] { done = access(); });
    EXPECT_TRUE(done);
    return steps;
  }
  std::string trace_issue(Operation& operation) {
    return trace([&] {
      std::size_t budget = SIZE_MAX;
      const Initiator::Issued issued = initiator.issue(conversation, operation, budget);
      return issued.state == Initiator::Issued::State::carried_out && issued.outcome == no_error;
    });
  }
  Operation& transfer(Kind kind) {
    static constexpr Extent extents[] = {{0, 8}, {64, 8}};
    Operation& made = make(kind);
    const Target target{.key = key, .extents = extents, .mappable = true};
    EXPECT_EQ(Initiator::prepare_transfer(made, target, one_piece(bytes(16))), no_error);
    return made;
  }
  Span bytes(std::size_t size) { return Span(memory).first(size); }
  AtomicCall call(Opcode opcode) { return {opcode, WordType::u64, 1, memory.data(), memory.data(), memory.data()}; }

  // One for each way in which an atomic is carried out.
  static constexpr Opcode opcodes[] = {Opcode::add, Opcode::load, Opcode::exchange, Opcode::swap_same_bits,
                                       Opcode::max};

  const std::size_t page = getpagesize();
  SharedMemory shared{"test", region_preamble + page, true};
  Mapping flag{page};
  IdTable ids;
  Initiator initiator{resources, outbox, ids, counters};
};

TEST_F(MappedOrder, APutLiesBetweenFullBarriers) {
  for (const std::size_t size : {1, 8, 1000}) {
    EXPECT_EQ(trace([&] { return initiator.put_mapped(conversation, key, 0, bytes(size)); }),
              "flag full region full flag");
  }
  EXPECT_EQ(trace_issue(transfer(Kind::put)), "flag full flag region flag region full flag");
}

TEST_F(MappedOrder, AGetLiesBetweenBarriersForLoads) {
  for (const std::size_t size : {1, 8, 1000}) {
    EXPECT_EQ(trace([&] { return initiator.get_mapped(conversation, key, 0, bytes(size)); }),
              "flag loads region loads flag");
  }
  EXPECT_EQ(trace_issue(transfer(Kind::get)), "flag loads flag region flag region loads flag");
}

TEST_F(MappedOrder, AnAtomicLiesBetweenFullBarriers) {
  for (const Opcode opcode : opcodes) {
    EXPECT_EQ(trace([&] { return initiator.atomic_mapped(conversation, key, 0, call(opcode)); }),
              "flag full region full flag");
    Operation& made = make(Kind::atomic);
    const Extent word{0, 8};
    EXPECT_EQ(Initiator::prepare_atomic(made, {.key = key, .extents = {&word, 1}, .mappable = true}, call(opcode)),
              no_error);
    EXPECT_EQ(trace_issue(made), "flag full region full flag");
  }
}

}  // namespace
}  // namespace weft::test

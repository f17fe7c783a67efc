// The cost of fi_cancel.
#include <algorithm>
#include <random>
#include <thread>

#include "provider/site.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

enum class CancelOrder { oldest_first, newest_first, shuffled, one_context, last_of_four_contexts };

// The CPU time of cancelling a hundred among `posted` receives.
std::chrono::nanoseconds cost_of_cancelling(fid_ep* ep, fid_cq* queue, std::size_t posted, CancelOrder order) {
  using enum CancelOrder;
  constexpr std::size_t cancelled = 400;
  std::vector<void*> contexts(posted);
  for (std::size_t i = 0; i < posted; ++i) {
    contexts[i] = context(8 * (1 + (order == one_context ? 0 : order == last_of_four_contexts ? 4 * i / posted : i)));
    ok(fi_trecv(ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, i, 0, contexts[i]));
  }
  if (order == newest_first || order == last_of_four_contexts) std::ranges::reverse(contexts);
  if (order == shuffled) std::ranges::shuffle(contexts, std::mt19937(1));
  // The first may build an index. The least of the batches after it is the one that other load disturbed least.
  ok(fi_cancel(&ep->fid, contexts[0]));
  auto least = std::chrono::nanoseconds::max();
  for (std::size_t next = 1; next <= cancelled;) {
    const auto before = thread_cpu_time();
    for (std::size_t i = 0; i < cancelled / 4; ++i) ok(fi_cancel(&ep->fid, contexts[next++]));
    least = std::min(least, thread_cpu_time() - before);
  }
  for (std::size_t i = 0; i <= cancelled; ++i) {
    fi_cq_err_entry entry{};
    while (fi_cq_read(queue, &entry, 1) == -FI_EAGAIN) continue;
    ok(fi_cq_readerr(queue, &entry, 0));
    EXPECT_EQ(std::tuple(entry.err, entry.op_context), std::tuple(FI_ECANCELED, contexts[i]));
  }
  return least;
}

// `cost` is given the number of receives and the order.
void expect_cancel_not_to_grow(const std::function<std::chrono::nanoseconds(std::size_t, CancelOrder)>& cost) {
  using enum CancelOrder;
  for (const CancelOrder order : {oldest_first, newest_first, shuffled, one_context, last_of_four_contexts}) {
    const auto among_few = cost(500, order);
    EXPECT_LT(cost(500 + scaled(40'000), order) / 1us, (10 * among_few / 1us) + 100)
        << "order " << static_cast<int>(order);
  }
}

TEST(ProviderCancel, CostsNoMoreAmongManyReceives) {
  expect_cancel_not_to_grow([](std::size_t posted, CancelOrder order) {
    const Node node;
    return cost_of_cancelling(node.ep, node.queue.get(), posted, order);
  });
}

TEST(ProviderCancel, CostsNoMoreAmongManyReceivesOfAConnection) {
  expect_cancel_not_to_grow([](std::size_t posted, CancelOrder order) {
    Site server(find_info(connected)), client(find_info(connected));
    join(client, server, server.listen());
    return cost_of_cancelling(client[0], client.queues.front().queue.get(), posted, order);
  });
}

// The pauses let the keeper go on duty, and go back to sleep after each summons.
TEST(ProviderCancel, ARunOfThemSummonsTheKeeperOnce) {
  if (sanitized) GTEST_SKIP() << "a sanitizer makes system calls of its own";
  watch_system_calls([](const SystemCalls& calls) {
    constexpr std::size_t count = 200;
    const Node node;
    for (std::size_t i = 1; i <= count; ++i)
      ok(fi_trecv(node.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, i, 0, context(i)));
    std::this_thread::sleep_for(stretched(100ms));
    const std::size_t before = calls.all;
    for (std::size_t i = 1; i <= count; ++i) {
      ok(fi_cancel(&node.ep->fid, context(i)));
      std::this_thread::sleep_for(500us);
    }
    EXPECT_LT(calls.all - before - count, count / 10) << "calls other than the pauses";
  });
}

}  // namespace
}  // namespace weft::test

// Triggered operations and deferred work.
#include <gtest/gtest.h>
#include <rdma/fi_trigger.h>

#include <array>

#include "provider/node.hpp"
#include "support/pace.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

// Each node's first counter counts its receives, and its second its sends.
Node::Shape triggering(fi_progress progress = FI_PROGRESS_MANUAL) {
  return {.adjust =
              [progress](fi_info& hints) {
                hints.caps = FI_TAGGED | FI_ATOMIC | FI_TRIGGER;
                hints.domain_attr->data_progress = progress;
              },
          .before_enabling =
              [](Node& node) {
                for (const std::uint64_t flag : {FI_RECV, FI_SEND}) {
                  ok(fi_ep_bind(node.ep, &node.counters.emplace_back(node.counter())->fid, flag));
                }
              }};
}

fi_triggered_context at_count(fid_cntr* counter, std::size_t threshold) {
  return {FI_TRIGGER_THRESHOLD, {.threshold = {counter, threshold}}};
}

std::string receive_one(Node& node) {
  std::string got(1, '-');
  ok(receive_with(node, 0, got, 0, nullptr));
  EXPECT_EQ(node.next().err, 0);
  return got;
}

TEST(ProviderTriggers, TheyStartInTheOrderOfTheirThresholdsAndReadTheirBuffersOnlyThen) {
  Nodes nodes(triggering());
  const Owned<fid_cntr> counter = nodes.a.counter();
  std::array triggers{at_count(counter.get(), 3), at_count(counter.get(), 2), at_count(counter.get(), 2),
                      at_count(counter.get(), 0)};
  std::string text = "---d";
  for (std::size_t i = 0; i < triggers.size(); ++i) ok(send_with(nodes.a, FI_TRIGGER, {&text[i], 1}, 0, &triggers[i]));
  EXPECT_EQ(receive_one(nodes.b), "d");
  EXPECT_EQ(nodes.a.next().op_context, &triggers[3]);
  ok(fi_cntr_add(counter.get(), 1));
  ok(fi_cntr_adderr(counter.get(), 5));
  EXPECT_TRUE(nodes.a.stays_quiet());
  EXPECT_EQ(fi_close(&counter->fid), -FI_EBUSY);
  text.replace(0, 3, "abc");
  ok(fi_cntr_add(counter.get(), 5));
  for (const char* const expected : {"b", "c", "a"}) EXPECT_EQ(receive_one(nodes.b), expected);
}

TEST(ProviderTriggers, WithAutomaticProgressAChainRunsWhileItsProgramComputes) {
  Nodes nodes(triggering(FI_PROGRESS_AUTO));
  std::string relayed(1, '-');
  std::array triggers{at_count(nodes.b.counters[0].get(), 1), at_count(nodes.b.counters[1].get(), 1)};
  ok(receive_with(nodes.b, 0, relayed, 0, nullptr));
  ok(send_with(nodes.b, FI_TRIGGER, relayed, 0, triggers.data()));
  ok(send_with(nodes.b, FI_TRIGGER, "z", 0, &triggers[1]));
  std::array<std::string, 2> got{"-", "-"};
  for (std::string& each : got) ok(receive_with(nodes.a, 0, each, 0, nullptr));
  ok(send_with(nodes.a, 0, "y", 0, nullptr));
  EXPECT_EQ(fi_cntr_wait(nodes.a.counters[0].get(), 2, -1), 0);
  EXPECT_EQ(got[0] + got[1], "yz");
}

TEST(ProviderTriggers, OneThatIsCancelledOrCannotStartGetsAnErrorEntryAndOneOfAClosedEndpointNone) {
  Nodes nodes(triggering());
  const Owned<fid_cntr> counter = nodes.a.counter();
  std::array triggers{at_count(counter.get(), 1), at_count(counter.get(), 1), at_count(counter.get(), 2)};
  for (fi_triggered_context& trigger : triggers) ok(send_with(nodes.a, FI_TRIGGER, "x", 0, &trigger));
  EXPECT_EQ(send_with(nodes.a, FI_TRIGGER, "x", 0, nullptr), -FI_EINVAL);
  EXPECT_EQ(send_with(nodes.a, FI_TRIGGER | FI_INJECT, "x", 0, triggers.data()), -FI_EBADFLAGS);
  ok(fi_cancel(&nodes.a.ep->fid, triggers.data()));
  fi_addr_t gone = 0;
  ok(fi_av_remove(nodes.a.addresses.get(), &gone, 1, 0));
  ok(fi_cntr_set(counter.get(), 1));
  for (const auto& [error, trigger] : {std::pair(FI_ECANCELED, triggers.data()), std::pair(FI_EINVAL, &triggers[1])}) {
    const fi_cq_err_entry entry = nodes.a.next();
    EXPECT_EQ(std::tuple(entry.err, entry.op_context, entry.flags), std::tuple(error, trigger, FI_SEND | FI_TAGGED));
  }
  EXPECT_EQ(fi_cntr_readerr(nodes.a.counters[1].get()), 2);
  nodes.a.endpoint.reset();
  ok(fi_cntr_set(counter.get(), 2));
  EXPECT_TRUE(nodes.a.stays_quiet());
}

TEST(ProviderTriggers, DeferredWorkCountsOnItsOwnCounterAndAtItsEndpointOnlyIfItAsks) {
  Nodes nodes(triggering());
  const Owned<fid_cntr> start = nodes.a.counter();
  const Owned<fid_cntr> done = nodes.a.counter();
  std::uint64_t word = 40;
  const Owned<fid_mr> region = nodes.b.expose(&word, sizeof word, 1);
  meet_keepers();
  const auto queue = [&](fi_deferred_work& work) { ok(fi_control(&nodes.a.domain->fid, FI_QUEUE_WORK, &work)); };

  std::uint64_t two = 2;
  std::uint64_t before = 0;
  const fi_ioc operand{&two, 1};
  fi_ioc result{&before, 1};
  const fi_rma_ioc remote{0, 1, 1};
  fi_op_fetch_atomic add{
      nodes.a.ep, {&operand, nullptr, 1, 0, &remote, 1, FI_UINT64, FI_SUM}, {&result, nullptr, 1}, 0};
  fi_deferred_work first{{}, 2, start.get(), done.get(), FI_OP_FETCH_ATOMIC, {.fetch_atomic = &add}};
  queue(first);
  const iovec piece{&before, 1};
  fi_op_tagged quiet{nodes.a.ep, {&piece, nullptr, 1, 0, 0, 0, context(1)}, 0};
  fi_deferred_work second{{}, 1, done.get(), done.get(), FI_OP_TSEND, {.tagged = &quiet}};
  queue(second);
  fi_op_tagged loud{nodes.a.ep, {&piece, nullptr, 1, 0, 0, 0, context(2)}, FI_COMPLETION};
  fi_deferred_work third{{}, 2, done.get(), done.get(), FI_OP_TSEND, {.tagged = &loud}};
  queue(third);
  fi_op_cntr ten{start.get(), 10};
  fi_deferred_work fourth{{}, 3, done.get(), nullptr, FI_OP_CNTR_SET, {.cntr = &ten}};
  queue(fourth);

  ok(fi_cntr_add(start.get(), 1));
  ok(fi_cntr_adderr(start.get(), 1));
  EXPECT_EQ(fi_cntr_wait(start.get(), 10, -1), 0);
  EXPECT_EQ(receive_one(nodes.b), std::string(1, 40));
  EXPECT_EQ(word, 42);
  const fi_cq_err_entry entry = nodes.a.next();
  EXPECT_EQ(std::tuple(entry.op_context, entry.flags), std::tuple(context(2), FI_SEND | FI_TAGGED));
  EXPECT_TRUE(nodes.a.stays_quiet());
  EXPECT_EQ(std::tuple(fi_cntr_read(done.get()), fi_cntr_read(nodes.a.counters[1].get())), std::tuple(3, 1));
}

TEST(ProviderTriggers, BothKindsOnOneCounterStartInTheOrderOfTheirThresholds) {
  Nodes nodes(triggering());
  fid_cntr* const sends = nodes.a.counters[1].get();
  const Owned<fid_cntr> counter = nodes.a.counter();
  std::array triggers{at_count(counter.get(), 5), at_count(counter.get(), 99)};
  for (fi_triggered_context& trigger : triggers) ok(send_with(nodes.a, FI_TRIGGER, "b", 0, &trigger));
  const iovec piece{const_cast<char*>("a"), 1};
  fi_op_tagged send{nodes.a.ep, {&piece, nullptr, 1}, 0};
  std::array<fi_deferred_work, 2> work{{{{}, 1, counter.get(), nullptr, FI_OP_TSEND, {.tagged = &send}},
                                        {{}, 1, sends, nullptr, FI_OP_TSEND, {.tagged = &send}}}};
  for (fi_deferred_work& each : work) ok(fi_control(&nodes.a.domain->fid, FI_QUEUE_WORK, &each));
  // The cancelled send counts as an error, for which the second piece of work waits.
  ok(fi_cancel(&nodes.a.ep->fid, &triggers[1]));
  EXPECT_EQ(fi_control(&nodes.a.domain->fid, FI_CANCEL_WORK, &work[1]), -FI_ENOENT);
  ok(fi_cntr_add(counter.get(), 5));
  for (const char* const expected : {"a", "a", "b"}) EXPECT_EQ(receive_one(nodes.b), expected);
}

TEST(ProviderTriggers, AForkedChildClosesWhateverTheProgressThreadWasDoing) {
  if (sanitized) GTEST_SKIP() << "a sanitizer's own locks may be held at the fork";
  const Nodes nodes(triggering(FI_PROGRESS_AUTO));
  for (int round = 0; round < 50; ++round) {
    ok(fi_tinject(nodes.a.ep, nullptr, 0, 0, 0));
    in_forked_child([&] { EXPECT_EQ(fi_close(&nodes.b.ep->fid), 0); });
  }
}

TEST(ProviderTriggers, DeferredWorkCanBeCancelledOrFlushed) {
  const Node node(triggering());
  const std::array counters{node.counter(), node.counter(), node.counter()};
  std::array<fi_op_cntr, 3> additions{{{counters[2].get(), 1}, {counters[2].get(), 10}, {counters[2].get(), 100}}};
  std::array<fi_deferred_work, 3> work{};
  const auto control = [&](int command, fi_deferred_work* each) {
    return fi_control(&node.domain->fid, command, each);
  };
  for (std::size_t i = 0; i < work.size(); ++i) {
    work[i] = {{}, 1, counters[i / 2].get(), nullptr, FI_OP_CNTR_ADD, {.cntr = &additions[i]}};
    ok(control(FI_QUEUE_WORK, &work[i]));
  }
  EXPECT_EQ(control(FI_CANCEL_WORK, work.data()), 0);
  EXPECT_EQ(control(FI_CANCEL_WORK, work.data()), -FI_ENOENT);
  ok(control(FI_FLUSH_WORK, &work[2]));
  ok(fi_cntr_add(counters[0].get(), 1));
  ok(fi_cntr_add(counters[1].get(), 1));
  EXPECT_EQ(fi_cntr_read(counters[2].get()), 10);
  work[0].threshold = 9;
  ok(control(FI_QUEUE_WORK, work.data()));
  ok(control(FI_FLUSH_WORK, nullptr));  // or its counters could not be closed
}

}  // namespace
}  // namespace weft::test

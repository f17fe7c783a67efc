// Wait sets and poll sets.
#include <gtest/gtest.h>
#include <poll.h>

#include <array>
#include <thread>

#include "provider/node.hpp"
#include "support/pace.hpp"

namespace weft::test {
namespace {

// A wait set with a counter, an event queue, and the queues of two endpoints in different domains.
struct Waiter {
  static void thread_safe(fi_info& hints) { hints.domain_attr->threading = FI_THREAD_SAFE; }

  Waiter() : first({.adjust = thread_safe}), second(find_info(thread_safe), {}, first.fabric) {
    fi_wait_attr attributes{.wait_obj = FI_WAIT_FD};
    set = opened<fid_wait>([&](auto** it) { return fi_wait_open(first.fabric, &attributes, it); });
    fi_cntr_attr of_counter{.wait_obj = FI_WAIT_SET, .wait_set = set.get()};
    counter = opened<fid_cntr>([&](auto** it) { return fi_cntr_open(first.domain.get(), &of_counter, it, nullptr); });
    fi_eq_attr of_events{.flags = FI_WRITE, .wait_obj = FI_WAIT_SET, .wait_set = set.get()};
    events = opened<fid_eq>([&](auto** it) { return fi_eq_open(first.fabric, &of_events, it, nullptr); });
    for (const Node* const node : {&first, &second}) {
      fi_cq_attr of_queue{.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_SET, .wait_set = set.get()};
      queues.push_back(
          opened<fid_cq>([&](auto** it) { return fi_cq_open(node->domain.get(), &of_queue, it, nullptr); }));
      endpoints.push_back(node->another_endpoint(queues.back().get()));
      sender.insert(name_of(endpoints.back().get()));
    }
  }
  // fi_wait, while another thread does that once this one has had the time to fall asleep.
  int wait_for(const std::function<long()>& action) const {
    const std::jthread other([&] {
      std::this_thread::sleep_for(30ms);
      ok(action());
    });
    return fi_wait(set.get(), -1);
  }

  Node first, second, sender;
  Owned<fid_wait> set;
  Owned<fid_cntr> counter;
  Owned<fid_eq> events;
  std::vector<Owned<fid_cq>> queues;
  std::vector<Owned<fid_ep>> endpoints;
};

TEST(ProviderWaitSets, AnyMemberEndsTheWaitAndNothingElseDoes) {
  const Waiter waiter;
  EXPECT_EQ(fi_close(&waiter.set->fid), -FI_EBUSY);
  const auto is_quiet = [&] { return fi_wait(waiter.set.get(), 5) == -FI_ETIMEDOUT; };
  for (fi_addr_t i = 0; i < 2; ++i) {
    ok(fi_recv(waiter.endpoints[i].get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(1)));
    EXPECT_TRUE(is_quiet());
    EXPECT_EQ(waiter.wait_for([&] { return fi_inject(waiter.sender.ep, nullptr, 0, i); }), 0);
    EXPECT_EQ(fi_wait(waiter.set.get(), 0), 0);
    fi_cq_tagged_entry entry{};
    EXPECT_EQ(fi_cq_read(waiter.queues[i].get(), &entry, 1), 1);
  }
  EXPECT_EQ(waiter.wait_for([&] { return fi_cntr_add(waiter.counter.get(), 1); }), 0);
  EXPECT_TRUE(is_quiet());
  EXPECT_EQ(waiter.wait_for([&] { return fi_cq_signal(waiter.queues[1].get()); }), 0);
  EXPECT_TRUE(is_quiet());
  EXPECT_EQ(waiter.wait_for([&] { return fi_eq_write(waiter.events.get(), FI_NOTIFY, "x", 1, 0); }), 0);
}

TEST(ProviderWaitSets, ItsDescriptorBecomesReadableAfterFiTrywait) {
  const Waiter waiter;
  pollfd descriptor{.events = POLLIN};
  ok(fi_control(&waiter.set->fid, FI_GETWAIT, &descriptor.fd));
  fid* handle = &waiter.set->fid;
  for (int round = 0; round < 50; ++round) {
    const fi_addr_t to = round % 2;
    ok(fi_recv(waiter.endpoints[to].get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(1)));
    while (fi_trywait(waiter.first.fabric, &handle, 1) != 0) {
    }
    ok(fi_inject(waiter.sender.ep, nullptr, 0, to));
    fi_cq_tagged_entry entry{};
    for (bool sleeps = true;
         (!sleeps || poll(&descriptor, 1, -1) == 1) && fi_cq_read(waiter.queues[to].get(), &entry, 1) != 1;) {
      sleeps = fi_trywait(waiter.first.fabric, &handle, 1) == 0;
    }
    EXPECT_EQ(entry.op_context, context(1));
  }
}

TEST(ProviderPollSets, TheyNameQueuesThatAreNotEmptyAndCountersThatHaveChanged) {
  Nodes nodes;
  const Owned<fid_cntr> counter = nodes.b.counter();
  nodes.b.queue->fid.context = context(1);
  counter->fid.context = context(2);
  fi_poll_attr attributes{};
  const auto set = opened<fid_poll>([&](auto** it) { return fi_poll_open(nodes.b.domain.get(), &attributes, it); });
  ok(fi_poll_add(set.get(), &nodes.b.queue->fid, 0));
  ok(fi_poll_add(set.get(), &counter->fid, 0));
  EXPECT_EQ(fi_poll_add(set.get(), &nodes.a.queue->fid, 0), -FI_EINVAL);
  EXPECT_EQ(fi_close(&counter->fid), -FI_EBUSY);
  using Contexts = std::vector<void*>;
  const auto ready = [&](int room) {
    Contexts found(room);
    found.resize(fi_poll(set.get(), found.data(), room));
    return found;
  };
  EXPECT_EQ(ready(4), Contexts{});
  ok(fi_recv(nodes.b.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
  ok(fi_inject(nodes.a.ep, nullptr, 0, 0));
  while (ready(4).empty()) {
  }
  ok(fi_cntr_add(counter.get(), 1));
  EXPECT_EQ(ready(1), Contexts{context(1)});
  EXPECT_EQ(ready(1), Contexts{context(2)});
  EXPECT_EQ(ready(4), Contexts{context(1)});
  ok(fi_poll_del(set.get(), &nodes.b.queue->fid, 0));
  EXPECT_EQ(ready(4), Contexts{});
}

}  // namespace
}  // namespace weft::test

// Shared transmit and receive contexts.
#include <ranges>
#include <thread>

#include "provider/site.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

// Two endpoints with a queue each and one receive context, and a sender that has them at addresses 0 and 1.
struct Sharers {
  explicit Sharers(fi_progress progress = FI_PROGRESS_MANUAL)
      : node({.adjust = [progress](fi_info& hints) {
          hints.ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
          hints.domain_attr->data_progress = progress;
        }}) {
    shared =
        opened<fid_ep>([&](auto** it) { return fi_srx_context(node.domain.get(), node.info->rx_attr, it, nullptr); });
    for (std::size_t i = 0; i < 2; ++i) {
      queues[i] = node.another_queue();
      endpoints[i] = node.another_endpoint(queues[i].get(), [&](fid_ep* ep) { ok(fi_ep_bind(ep, &shared->fid, 0)); });
      sender.insert(name_of(endpoints[i].get()));
    }
  }
  void deliver(fi_addr_t to, std::string_view text, std::uint64_t tag) {
    const iovec piece{const_cast<char*>(text.data()), text.size()};
    const fi_msg_tagged message{&piece, nullptr, 1, to, tag};
    ok(fi_tsendmsg(sender.ep, &message, FI_DELIVERY_COMPLETE));
    ASSERT_EQ(sender.next().err, 0);
  }
  ssize_t receive(char* byte, std::uint64_t tag, std::uint64_t ignore, std::uintptr_t number,
                  std::uint64_t flags = 0) const {
    const iovec piece{byte, 1};
    const fi_msg_tagged message{&piece, nullptr, 1, FI_ADDR_UNSPEC, tag, ignore, context(number)};
    return fi_trecvmsg(shared.get(), &message, flags);
  }
  fi_cq_err_entry next(std::size_t index) const { return next_entry(queues[index].get()); }

  Node node;
  Node sender;
  Owned<fid_ep> shared;
  std::array<Owned<fid_cq>, 2> queues;
  std::array<Owned<fid_ep>, 2> endpoints;
};

TEST(ProviderSharedContexts, TheOldestReceiveThatSuitsIsReportedAtTheEndpointThatGotTheMessage) {
  Sharers sharers;
  std::string got(4, '-');
  ok(sharers.receive(got.data(), 5, 0, 1));
  ok(sharers.receive(&got[1], 0, ~0ULL, 2));
  ok(sharers.receive(&got[2], 0, ~0ULL, 3));
  sharers.deliver(1, "a", 7);
  EXPECT_EQ(sharers.next(1).op_context, context(2));
  sharers.deliver(0, "b", 5);
  // It has arrived unnoticed, and still goes to the older receive.
  ok(sharers.receive(&got[3], 5, 0, 4));
  EXPECT_EQ(sharers.next(0).op_context, context(1));
  sharers.deliver(0, "c", 5);
  sharers.deliver(0, "d", 5);
  EXPECT_EQ(sharers.next(0).op_context, context(3));
  EXPECT_EQ(sharers.next(0).op_context, context(4));
  EXPECT_EQ(got, "bacd");
  EXPECT_EQ(fi_recv(sharers.endpoints[0].get(), nullptr, 0, nullptr, 0, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_close(&sharers.shared->fid), -FI_EBUSY);
}

TEST(ProviderSharedContexts, MessagesThatCameFirstCanBePeekedAtClaimedAndReceived) {
  Sharers sharers;
  sharers.deliver(1, "a", 1);
  sharers.deliver(1, "b", 2);
  char byte = 0;
  ok(sharers.receive(nullptr, 3, 0, 1, FI_PEEK));
  EXPECT_EQ(sharers.next(0).err, FI_ENOMSG);
  ok(sharers.receive(nullptr, 2, 0, 2, FI_PEEK | FI_CLAIM));
  EXPECT_EQ(sharers.next(1).tag, 2);
  ok(sharers.receive(&byte, 0, 0, 2, FI_CLAIM));
  EXPECT_EQ(sharers.next(1).len, 1);
  EXPECT_EQ(byte, 'b');
  ok(sharers.receive(&byte, 1, 0, 3));
  EXPECT_EQ(sharers.next(1).op_context, context(3));
  EXPECT_EQ(byte, 'a');
}

TEST(ProviderSharedContexts, AReceiveOutlivesAnEndpointAndCanBeCancelled) {
  Sharers sharers;
  std::string got(2, '-');
  ok(sharers.receive(got.data(), 0, 0, 1));
  ok(sharers.receive(&got[1], 0, 0, 2));
  sharers.endpoints[0].reset();
  ok(fi_cancel(&sharers.shared->fid, context(1)));
  const fi_cq_err_entry entry = sharers.next(1);
  EXPECT_EQ(std::tuple(entry.err, entry.op_context, entry.flags),
            std::tuple(FI_ECANCELED, context(1), FI_RECV | FI_TAGGED));
  sharers.deliver(1, "a", 0);
  EXPECT_EQ(sharers.next(1).op_context, context(2));
  EXPECT_EQ(got, "-a");
  EXPECT_EQ(fi_cancel(&sharers.shared->fid, context(2)), -FI_ENOENT);
}

TEST(ProviderSharedContexts, WithAutomaticProgressALargeMessageLandsWhileItsReceiverComputes) {
  const Sharers sharers(FI_PROGRESS_AUTO);
  const Data sent = pattern(2 * mib, 1);
  Data got(sent.size());
  ok(fi_recv(sharers.shared.get(), got.data(), got.size(), nullptr, FI_ADDR_UNSPEC, context(1)));
  const iovec piece{const_cast<std::byte*>(sent.data()), sent.size()};
  const fi_msg message{&piece, nullptr, 1, 1};
  ok(fi_sendmsg(sharers.sender.ep, &message, FI_MATCH_COMPLETE));
  fi_cq_tagged_entry entry{};
  EXPECT_EQ(fi_cq_sread(sharers.sender.queue.get(), &entry, 1, nullptr, -1), 1);
  EXPECT_EQ(sharers.next(1).op_context, context(1));
  EXPECT_TRUE(got == sent);
}

TEST(ProviderSharedContexts, ConnectionsShareReceives) {
  Site server(find_info(connected));
  Site client(find_info(connected));
  const std::string name = server.listen();
  const auto shared =
      opened<fid_ep>([&](auto** it) { return fi_srx_context(server.domains[0].get(), nullptr, it, nullptr); });
  server.before_enabling = [&](fid_ep* ep) { ok(fi_ep_bind(ep, &shared->fid, 0)); };
  std::string got(4, '-');
  for (std::size_t i = 0; i < got.size(); ++i) {
    ok(fi_recv(shared.get(), &got[i], 1, nullptr, 0, context(i + 1)));
    join(client, server, name);
  }
  for (std::size_t i = 0; i < got.size(); ++i) {
    ok(fi_inject(client[got.size() - 1 - i], &"abcd"[i], 1, 0));
    EXPECT_EQ(server.await(i + 1).err, 0);
  }
  EXPECT_EQ(got, "abcd");
  server.endpoints.clear();
}

// The keeper delivers while the receives are being searched, which a message that suits none makes long.
TEST(ProviderSharedContexts, MessagesOfOneTagKeepTheirOrderWhileTheyArrive) {
  Sharers sharers(FI_PROGRESS_AUTO);
  sharers.deliver(0, "stray", 1);
  std::vector<std::size_t> got(scaled(1500));
  for (std::size_t& each : got)
    ok(fi_trecv(sharers.shared.get(), &each, sizeof each, nullptr, FI_ADDR_UNSPEC, 2, 0, nullptr));
  for (std::size_t i = 0; i < got.size(); ++i) {
    while (fi_tinject(sharers.sender.ep, &i, sizeof i, 0, 2) == -FI_EAGAIN) {
    }
    std::this_thread::sleep_for(20us);
  }
  for (std::size_t i = 0; i < got.size(); ++i) ASSERT_EQ(sharers.next(0).err, 0);
  EXPECT_TRUE(std::ranges::equal(got, std::views::iota(std::size_t{0}, got.size())));
}

TEST(ProviderSharedContexts, AReceiveFromAPeerThatDiesFails) {
  Process victim([](Pipe& pipe) {
    Node node;
    pipe.write(node.name());
    node.insert(pipe.read());
    ok(send_with(node, FI_DELIVERY_COMPLETE, "a", 1, nullptr));
    node.next();
    pipe.sync();
    sleep_until_killed();
  });
  const Sharers sharers;
  const fi_addr_t from = sharers.node.insert(victim.pipe.read());
  victim.pipe.write(name_of(sharers.endpoints[1].get()));
  victim.pipe.sync();
  char byte = 0;
  const auto receive = [&](std::uint64_t tag) {
    ok(fi_trecv(sharers.shared.get(), &byte, 1, nullptr, from, tag, 0, nullptr));
  };
  receive(2);
  victim.kill();
  EXPECT_EQ(sharers.next(1).err, FI_ECONNRESET);
  receive(1);
  EXPECT_EQ(sharers.next(1).err, 0);
  EXPECT_EQ(byte, 'a');
  receive(1);
  EXPECT_EQ(sharers.next(1).err, FI_ECONNRESET);
}

TEST(ProviderSharedContexts, EndpointsThatOnlyAccessShareAWorkerAndReportApart) {
  Nodes nodes;
  const auto shared =
      opened<fid_stx>([&](auto** it) { return fi_stx_context(nodes.a.domain.get(), nullptr, it, nullptr); });
  const std::array queues{nodes.a.another_queue(), nodes.a.another_queue()};
  const auto open = [&](std::size_t i) {
    return nodes.a.another_endpoint(queues[i].get(), [&](fid_ep* ep) { ok(fi_ep_bind(ep, &shared->fid, 0)); });
  };
  const Owned<fid_ep> with_messages = open(0);
  nodes.a.info->caps = FI_RMA | FI_READ | FI_WRITE;
  std::array endpoints{open(0), open(1)};
  EXPECT_EQ(name_of(endpoints[0].get()), name_of(endpoints[1].get()));
  EXPECT_NE(name_of(endpoints[0].get()), name_of(with_messages.get()));
  std::uint64_t word = 3;
  const Owned<fid_mr> region = nodes.b.expose(&word, sizeof word, 1);
  meet_keepers();
  for (std::size_t i = 0; i < 2; ++i) {
    std::uint64_t got = 0;
    ok(fi_read(endpoints[i].get(), &got, 8, nullptr, 0, 0, 1, context(i + 1)));
    EXPECT_EQ(next_entry(queues[i].get()).op_context, context(i + 1));
    EXPECT_EQ(got, 3);
    endpoints[i].reset();
  }
}

}  // namespace
}  // namespace weft::test

// Scalable endpoints.
#include <gtest/gtest.h>

#include "provider/node.hpp"
#include "support/data.hpp"
#include "support/pace.hpp"

namespace weft::test {
namespace {

constexpr int contexts = 3;
constexpr int context_bits = 2;

void named_contexts(fi_info& hints) {
  hints.caps = FI_MSG | FI_RMA | FI_NAMED_RX_CTX | FI_DIRECTED_RECV;
  hints.ep_attr->tx_ctx_cnt = hints.ep_attr->rx_ctx_cnt = contexts;
}

// The transmit and the receive context of one number share a queue.
struct Scalable {
  explicit Scalable(bool by_sockaddr)
      : node(by_sockaddr ? on_loopback(0, FI_SOURCE, named_contexts) : find_info(named_contexts), {}) {
    fi_av_attr attributes{.rx_ctx_bits = context_bits};
    addresses = opened<fid_av>([&](auto** it) { return fi_av_open(node.domain.get(), &attributes, it, nullptr); });
    whole = opened<fid_ep>([&](auto** it) { return fi_scalable_ep(node.domain.get(), node.info.get(), it, nullptr); });
    ok(fi_scalable_ep_bind(whole.get(), &addresses->fid, 0));
    for (int i = 0; i < contexts; ++i) {
      queues.push_back(node.another_queue());
      transmit.push_back(
          enabled(i, FI_TRANSMIT, [&](auto** it) { return fi_tx_context(whole.get(), i, nullptr, it, nullptr); }));
      receive.push_back(open_receive(i));
    }
    ok(fi_enable(whole.get()));
  }

  template <class Open>
  Owned<fid_ep> enabled(int index, std::uint64_t direction, Open open) {
    Owned<fid_ep> one = opened<fid_ep>(open);
    ok(fi_ep_bind(one.get(), &queues[index]->fid, direction));
    ok(fi_enable(one.get()));
    return one;
  }
  Owned<fid_ep> open_receive(int i) {
    return enabled(i, FI_RECV, [&](auto** it) { return fi_rx_context(whole.get(), i, nullptr, it, nullptr); });
  }
  void insert(const Scalable& other) const {
    ok(fi_av_insert(addresses.get(), name_of(other.whole.get()).data(), 1, nullptr, 0, nullptr));
  }
  fi_cq_err_entry next(int index) const { return next_entry(queues[index].get()); }

  Node node;
  Owned<fid_av> addresses;
  std::vector<Owned<fid_cq>> queues;
  Owned<fid_ep> whole;
  std::vector<Owned<fid_ep>> transmit, receive;
};

TEST(ProviderScalable, EachTransmitContextReachesEachReceiveContextAsOneSender) {
  for (const bool by_sockaddr : {false, true}) {
    const Scalable a(by_sockaddr);
    const Scalable b(by_sockaddr);
    a.insert(b);
    b.insert(a);
    std::array<Data, contexts> got;
    for (int from = 0; from < contexts; ++from) {
      for (int to = 0; to < contexts; ++to) {
        got[to] = Data(100);
        ok(fi_recv(b.receive[to].get(), got[to].data(), 100, nullptr, fi_rx_addr(0, from, context_bits),
                   context(to + 1)));
      }
      for (int to = contexts - 1; to >= 0; --to) {
        const Data sent = pattern(100, (from * contexts) + to);
        ok(fi_send(a.transmit[from].get(), sent.data(), 100, nullptr, fi_rx_addr(0, to, context_bits), context(9)));
        EXPECT_EQ(a.next(from).op_context, context(9));
        EXPECT_EQ(b.next(to).op_context, context(to + 1));
        EXPECT_TRUE(got[to] == sent);
      }
    }
  }
}

TEST(ProviderScalable, AWritesDataComesToTheContextThatItNames) {
  const Scalable a(false);
  Scalable b(false);
  a.insert(b);
  std::uint64_t word = 0;
  const Owned<fid_mr> region = b.node.expose(&word, sizeof word, 1);
  const std::uint64_t value = 7;
  meet_keepers();
  ok(fi_inject_writedata(a.transmit[1].get(), &value, 8, 42, fi_rx_addr(0, 2, context_bits), 0, 1));
  EXPECT_EQ(b.next(2).data, 42);
  EXPECT_EQ(word, 7);

  // A context that is opened again starts to count afresh.
  b.receive[2].reset();
  const Owned<fid_cntr> counter = b.node.counter();
  const auto again = opened<fid_ep>([&](auto** it) { return fi_rx_context(b.whole.get(), 2, nullptr, it, nullptr); });
  ok(fi_ep_bind(again.get(), &counter->fid, FI_REMOTE_WRITE));
  ok(fi_enable(again.get()));
  EXPECT_EQ(fi_cntr_read(counter.get()), 0);
}

TEST(ProviderScalable, AContextClosesWithWorkUnderWayAndOpensAgain) {
  Scalable a(false);
  Scalable b(false);
  a.insert(b);
  // Until the peer has been reached, this has a request that cannot be cancelled.
  ok(fi_inject(a.transmit[1].get(), "x", 1, 0));
  a.transmit[1].reset();
  char byte = 0;
  ok(fi_recv(b.receive[0].get(), &byte, 1, nullptr, FI_ADDR_UNSPEC, context(1)));
  EXPECT_EQ(b.next(0).op_context, context(1));

  Data many(1000);
  const iovec piece{many.data(), many.size()};
  const fi_msg message{&piece, nullptr, 1, FI_ADDR_UNSPEC, context(2)};
  ok(fi_recvmsg(b.receive[0].get(), &message, FI_MULTI_RECV));
  const fi_msg empty{.addr = 0};
  ok(fi_sendmsg(a.transmit[0].get(), &empty, FI_DELIVERY_COMPLETE));
  EXPECT_EQ(a.next(0).err, 0);
  b.receive[0].reset();
  b.receive[0] = b.open_receive(0);
  ok(fi_recv(b.receive[0].get(), &byte, 1, nullptr, FI_ADDR_UNSPEC, context(3)));
  ok(fi_inject(a.transmit[0].get(), "y", 1, 0));
  EXPECT_EQ(b.next(0).op_context, context(3));
  EXPECT_EQ(byte, 'y');
}

TEST(ProviderScalable, WhatAContextCannotDoIsRefused) {
  const Scalable a(false);
  a.insert(a);
  fid_ep* other = nullptr;
  EXPECT_EQ(fi_close(&a.whole->fid), -FI_EBUSY);
  EXPECT_EQ(fi_tx_context(a.whole.get(), 0, nullptr, &other, nullptr), -FI_EBUSY);
  EXPECT_EQ(fi_rx_context(a.whole.get(), contexts, nullptr, &other, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_rx_context(a.whole.get(), -1, nullptr, &other, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_recv(a.transmit[0].get(), nullptr, 0, nullptr, 0, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_inject(a.receive[0].get(), nullptr, 0, 0), -FI_ENOSYS);
  EXPECT_EQ(fi_inject(a.whole.get(), nullptr, 0, 0), -FI_ENOSYS);
  const fi_msg to_none{.addr = fi_rx_addr(0, contexts, context_bits)};
  ok(fi_sendmsg(a.transmit[0].get(), &to_none, FI_DELIVERY_COMPLETE));
  EXPECT_NE(a.next(0).err, 0);
}

}  // namespace
}  // namespace weft::test

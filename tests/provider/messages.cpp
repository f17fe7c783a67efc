// Messages, and the queues and counters that report them.
#include <gtest/gtest.h>
#include <poll.h>

#include <array>
#include <set>
#include <thread>

#include "provider/site.hpp"
#include "support/data.hpp"
#include "support/pace.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

constexpr fi_addr_t anyone = FI_ADDR_UNSPEC;

void inject(const Node& node, std::uint64_t number, std::uint64_t tag = 0) {
  ssize_t result = 0;
  while ((result = fi_tinject(node.ep, &number, sizeof number, 0, tag)) == -FI_EAGAIN) {
  }
  ok(result);
}

// Returns once all that `from` has sent has arrived at `to`.
void settle(Node& from, Node& to) {
  ok(fi_inject(from.ep, nullptr, 0, 0));
  ok(fi_recv(to.ep, nullptr, 0, nullptr, anyone, context(99)));
  ASSERT_EQ(to.next().op_context, context(99));
}

TEST(ProviderMessages, EntriesDescribeBothEndsAtEverySize) {
  Nodes nodes;
  for (const std::size_t size : {0 * kib, kib, 8 * kib + 1, 64 * kib + 1, 3 * mib}) {
    const Data sent = pattern(size, size);
    Data got(size + 5);
    ok(fi_trecv(nodes.b.ep, got.data(), got.size(), nullptr, anyone, 0x100, 0xff, context(2)));
    ok(fi_tsenddata(nodes.a.ep, sent.data(), size, nullptr, 77, 0, 0x123, context(1)));
    const fi_cq_err_entry send = nodes.a.next();
    EXPECT_EQ(std::tuple(send.err, send.op_context, send.flags), std::tuple(0, context(1), FI_SEND | FI_TAGGED));
    const fi_cq_err_entry receive = nodes.b.next();
    EXPECT_EQ(std::tuple(receive.err, receive.op_context, receive.len, receive.tag, receive.data, nodes.b.source),
              std::tuple(0, context(2), size, 0x123, 77, 0));
    EXPECT_EQ(receive.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
    EXPECT_EQ(intact(got, size), size);
  }
}

TEST(ProviderMessages, VectorsAreGatheredAndScatteredAndNeverMeetTaggedReceives) {
  Nodes nodes;
  std::string text = "abcdefgh";
  std::string got(8, '-');
  std::string tagged(8, '-');
  const std::array<iovec, 3> from{{{&text[5], 3}, {nullptr, 0}, {text.data(), 5}}};
  const std::array<iovec, 2> to{{{&got[4], 4}, {got.data(), 4}}};
  ok(fi_trecv(nodes.b.ep, tagged.data(), 8, nullptr, anyone, 0, ~0ULL, context(1)));
  ok(fi_recvv(nodes.b.ep, to.data(), nullptr, to.size(), anyone, context(2)));
  ok(fi_sendv(nodes.a.ep, from.data(), nullptr, from.size(), 0, nullptr));
  const fi_cq_err_entry entry = nodes.b.next();
  EXPECT_EQ(std::tuple(entry.op_context, entry.flags, got), std::tuple(context(2), FI_RECV | FI_MSG, "bcdefgha"));
}

TEST(ProviderMessages, EachFormatIsWrittenAtItsOwnStrideAndTheQueueGrows) {
  for (const auto& [format, stride] :
       {std::pair(FI_CQ_FORMAT_CONTEXT, sizeof(fi_cq_entry)), std::pair(FI_CQ_FORMAT_MSG, sizeof(fi_cq_msg_entry)),
        std::pair(FI_CQ_FORMAT_DATA, sizeof(fi_cq_data_entry)),
        std::pair(FI_CQ_FORMAT_TAGGED, sizeof(fi_cq_tagged_entry))}) {
    Nodes nodes({.format = format});
    constexpr std::size_t count = 1000;
    for (std::size_t i = 1; i <= count; ++i) ok(fi_tsend(nodes.a.ep, nullptr, 0, nullptr, 0, 0, context(i)));
    const std::size_t words = stride / sizeof(void*);
    std::vector<void*> entries((count * words) + 1, context(5000));
    for (std::size_t got = 0; got < count;) {
      const ssize_t more = fi_cq_sread(nodes.a.queue.get(), &entries[got * words], count - got, nullptr, -1);
      ok(more);
      got += more;
    }
    std::set<void*> contexts;
    for (std::size_t i = 0; i < count; ++i) contexts.insert(entries[i * words]);
    EXPECT_EQ(std::tuple(contexts.size(), *contexts.begin(), *contexts.rbegin(), entries.back()),
              std::tuple(count, context(1), context(count), context(5000)));
  }
}

TEST(ProviderMessages, ADirectedReceiveSkipsOthersAndFindsWhatCameBeforeItsSenderWasInserted) {
  Nodes nodes;
  Node stranger;
  stranger.insert(nodes.b.name());
  inject(nodes.a, 1);
  inject(stranger, 2);
  settle(nodes.a, nodes.b);
  settle(stranger, nodes.b);
  EXPECT_EQ(nodes.b.source, FI_ADDR_NOTAVAIL);
  std::uint64_t got = 0;
  ok(fi_trecv(nodes.b.ep, &got, sizeof got, nullptr, nodes.b.insert(stranger.name()), 0, 0, nullptr));
  EXPECT_EQ(nodes.b.next().err, 0);
  EXPECT_EQ(std::tuple(got, nodes.b.source), std::tuple(2, 1));
}

TEST(ProviderMessages, ADirectedReceiveFindsTheMessageOfASenderThatHasClosed) {
  Node receiver;
  std::string name;
  {
    const Node sender;
    name = sender.name();
    sender.insert(receiver.name());
    inject(sender, 5);
  }
  std::uint64_t got = 0;
  ok(fi_trecv(receiver.ep, &got, sizeof got, nullptr, receiver.insert(name), 0, 0, nullptr));
  EXPECT_EQ(receiver.next().err, 0);
  EXPECT_EQ(got, 5);
}

TEST(ProviderMessages, WithoutTheCapabilityAReceivesAddressIsIgnored) {
  Nodes nodes({.adjust = [](fi_info& hints) { hints.caps = FI_TAGGED; }});
  std::uint64_t got = 0;
  ok(fi_trecv(nodes.b.ep, &got, sizeof got, nullptr, 12345, 0, 0, nullptr));
  inject(nodes.a, 7);
  EXPECT_EQ(nodes.b.next().err, 0);
  EXPECT_EQ(got, 7);
}

TEST(ProviderMessages, TruncationSaysWhatWasKeptAndLostAndKeepsItsPlaceInTheQueue) {
  Nodes nodes;
  std::string got = "--------";
  ok(fi_trecv(nodes.b.ep, nullptr, 0, nullptr, anyone, 4, 0, context(1)));
  ok(fi_trecv(nodes.b.ep, got.data(), 3, nullptr, anyone, 5, 0, context(2)));
  ok(fi_tinject(nodes.a.ep, nullptr, 0, 0, 4));
  ok(fi_tinjectdata(nodes.a.ep, "abcdefgh", 8, 9, 0, 5));
  EXPECT_EQ(nodes.b.next().op_context, context(1));
  while (fi_cq_read(nodes.b.queue.get(), nullptr, 0) != -FI_EAVAIL) {
  }
  std::array<char, 8> detail{};
  fi_cq_err_entry entry{.err_data = detail.data(), .err_data_size = detail.size()};
  ASSERT_EQ(fi_cq_readerr(nodes.b.queue.get(), &entry, 0), 1);
  EXPECT_EQ(std::tuple(entry.err, entry.len, entry.olen, entry.tag, entry.data, got),
            std::tuple(FI_ETRUNC, 3, 5, 5, 9, "abc-----"));
  EXPECT_EQ(entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
  EXPECT_EQ(std::tuple(entry.err_data, entry.err_data_size, detail.back()), std::tuple(detail.data(), 8, '\0'));
}

TEST(ProviderMessages, PeekClaimAndDiscard) {
  Nodes nodes;
  Node& b = nodes.b;
  std::string none;
  const auto peek = [&](std::uint64_t flags, std::uintptr_t with) {
    ok(receive_with(b, flags, none, 1, context(with)));
    const fi_cq_err_entry entry = b.next();
    EXPECT_EQ(entry.op_context, context(with));
    return entry.err != 0 ? -entry.err : static_cast<long>(entry.len);
  };
  EXPECT_EQ(peek(FI_PEEK, 1), -FI_ENOMSG);
  const std::string large(mib, 'x');
  for (const std::string_view text : {std::string_view(large), "bb"sv, "ccc"sv, "dddd"sv}) {
    ok(send_with(nodes.a, 0, text, 1, nullptr));
  }
  settle(nodes.a, b);
  EXPECT_EQ(peek(FI_PEEK, 1), mib);
  EXPECT_EQ(peek(FI_PEEK | FI_CLAIM, 2), mib);
  EXPECT_EQ(peek(FI_PEEK | FI_DISCARD, 3), 2);
  EXPECT_EQ(peek(FI_PEEK | FI_CLAIM, 4), 3);
  EXPECT_EQ(peek(FI_CLAIM | FI_DISCARD, 4), 3);
  EXPECT_EQ(peek(FI_PEEK | FI_CLAIM, 5), 4);  // left for the endpoint's close
  EXPECT_EQ(peek(FI_PEEK, 1), -FI_ENOMSG);
  std::string got(mib, '-');
  EXPECT_EQ(receive_with(b, FI_CLAIM, got, 1, context(4)), -FI_EINVAL);
  ok(receive_with(b, FI_CLAIM, got, 0, context(2)));
  EXPECT_EQ(b.next().len, mib);
  EXPECT_TRUE(got == large);
}

TEST(ProviderMessages, CancelEndsOneOperationOnce) {
  Nodes nodes;
  std::uint64_t got = 0;
  const std::string large(mib, 'x');
  ok(fi_trecv(nodes.a.ep, &got, sizeof got, nullptr, anyone, 0, 0, context(1)));
  ok(fi_trecv(nodes.a.ep, &got, sizeof got, nullptr, anyone, 0, 0, context(2)));
  ok(send_with(nodes.a, 0, large, 0, context(3)));
  for (const auto& [with, flags] : {std::pair(1, FI_RECV | FI_TAGGED), std::pair(3, FI_SEND | FI_TAGGED)}) {
    EXPECT_EQ(fi_cancel(&nodes.a.ep->fid, context(with)), 0);
    const fi_cq_err_entry entry = nodes.a.next();
    EXPECT_EQ(std::tuple(entry.err, entry.op_context, entry.flags), std::tuple(FI_ECANCELED, context(with), flags));
    EXPECT_EQ(fi_cancel(&nodes.a.ep->fid, context(with)), -FI_ENOENT);
  }
  inject(nodes.b, 8);
  EXPECT_EQ(nodes.a.next().op_context, context(2));
  EXPECT_EQ(got, 8);
}

TEST(ProviderMessages, AMultiReceiveBufferIsPackedAndReleasedEvenUnderSelectiveCompletion) {
  Nodes nodes({.bind_flags = FI_SELECTIVE_COMPLETION});
  const std::size_t minimum = 4;
  ok(fi_setopt(&nodes.b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, sizeof minimum));
  for (const std::uint64_t report : {FI_COMPLETION, 0ULL}) {
    std::string got(10, '-');
    const iovec piece{got.data(), got.size()};
    const fi_msg message{&piece, nullptr, 1, anyone, context(1)};
    ok(fi_inject(nodes.a.ep, "abc", 3, 0));
    ok(fi_recvmsg(nodes.b.ep, &message, FI_MULTI_RECV | report));
    ok(fi_inject(nodes.a.ep, "defg", 4, 0));
    for (std::size_t i = 0; i < 2 && report != 0; ++i) {
      const fi_cq_err_entry entry = nodes.b.next();
      EXPECT_EQ(std::tuple(entry.flags, entry.buf, entry.len), std::tuple(FI_RECV | FI_MSG, &got[3 * i], 3 + i));
    }
    const fi_cq_err_entry last = nodes.b.next();
    EXPECT_EQ(std::tuple(last.flags, last.op_context, got), std::tuple(FI_MULTI_RECV, context(1), "abcdefg---"));
  }
}

TEST(ProviderMessages, SelectiveCompletionHidesSuccessesThatCountersStillCount) {
  Nodes nodes({.bind_flags = FI_SELECTIVE_COMPLETION, .before_enabling = [](Node& node) {
                 ok(fi_ep_bind(node.ep, &node.counters.emplace_back(node.counter())->fid, FI_SEND | FI_RECV));
               }});
  std::string got(1, '-');
  for (int i = 0; i < 4; ++i) ok(receive_with(nodes.b, 0, got, 0, context(10 + i)));
  ok(send_with(nodes.a, 0, "a", 0, context(1)));
  ok(fi_tinject(nodes.a.ep, "b", 1, 0, 0));
  ok(send_with(nodes.a, FI_COMPLETION | FI_INJECT, "c", 0, context(2)));
  ok(send_with(nodes.a, 0, "too long", 0, context(3)));
  EXPECT_EQ(nodes.a.next().op_context, context(2));
  EXPECT_EQ(fi_cntr_wait(nodes.a.counters[0].get(), 4, -1), 0);
  EXPECT_EQ(fi_cntr_wait(nodes.a.counters[0].get(), 5, 0), -FI_ETIMEDOUT);
  EXPECT_TRUE(nodes.a.stays_quiet());
  EXPECT_EQ(nodes.b.next().err, FI_ETRUNC);
  EXPECT_EQ(fi_cntr_read(nodes.b.counters[0].get()), 3);
  EXPECT_EQ(fi_cntr_readerr(nodes.b.counters[0].get()), 1);
}

TEST(ProviderMessages, EachCompletionLevelWaitsForWhatItNames) {
  Process peer([](Pipe& pipe) {
    Node node;
    pipe.write(node.name());
    pipe.sync();
    std::string got(1, '-');
    ok(receive_with(node, 0, got, 4, nullptr));
    EXPECT_EQ(node.next().len, 1);
    pipe.sync();
  });
  Node node;
  node.insert(peer.pipe.read());
  ok(send_with(node, FI_DELIVERY_COMPLETE, "x", 0, nullptr));
  ASSERT_EQ(node.next().err, 0);
  peer.stop();
  ok(send_with(node, FI_MATCH_COMPLETE, "x", 4, context(4)));
  ok(send_with(node, FI_TRANSMIT_COMPLETE, "x", 2, context(2)));
  ok(send_with(node, FI_DELIVERY_COMPLETE, "x", 3, context(3)));
  ok(send_with(node, FI_INJECT_COMPLETE, "x", 1, context(1)));
  EXPECT_EQ(node.next().op_context, context(1));
  EXPECT_TRUE(node.stays_quiet());
  peer.resume();
  EXPECT_EQ(node.next().op_context, context(2));
  EXPECT_EQ(node.next().op_context, context(3));
  EXPECT_TRUE(node.stays_quiet());
  peer.pipe.sync();
  EXPECT_EQ(node.next().op_context, context(4));
  peer.pipe.sync();
}

TEST(ProviderMessages, TooLargeAnInjectIsRefusedThoughThereIsRoomForIt) {
  Nodes nodes;
  std::uint64_t got = 1;
  inject(nodes.a, 0);
  ok(fi_trecv(nodes.b.ep, &got, sizeof got, nullptr, 0, 0, 0, nullptr));
  nodes.b.next();
  const Data large(nodes.a.info->tx_attr->inject_size + 1);
  for (int i = 0; i < 3; ++i) {
    inject(nodes.a, 0);
    EXPECT_EQ(fi_tinject(nodes.a.ep, large.data(), large.size(), 0, 0), -FI_EMSGSIZE);
  }
}

TEST(ProviderMessages, InjectedBuffersAreFreeAtOnceAndArriveInOrderAfterTheSenderHasClosed) {
  Nodes nodes;
  const std::uint64_t count = scaled(20000);
  for (std::uint64_t i = 0; i < count; ++i) inject(nodes.a, i);
  const Data large(nodes.a.info->tx_attr->inject_size + 1);
  EXPECT_EQ(fi_tinject(nodes.a.ep, large.data(), large.size(), 0, 0), -FI_EMSGSIZE);
  nodes.a.endpoint.reset();
  for (std::uint64_t i = 0; i < count; ++i) {
    std::uint64_t got = count;
    ok(fi_trecv(nodes.b.ep, &got, sizeof got, nullptr, 0, 0, 0, nullptr));
    ASSERT_EQ(nodes.b.next().err, 0) << i;
    ASSERT_EQ(got, i);
  }
}

// A peer that only tells its name.
void await_death(Pipe& pipe) {
  const Node node;
  pipe.write(node.name());
  sleep_until_killed();
}

TEST(ProviderMessages, ADeadPeerGivesErrorEntriesThatNameIt) {
  Process peer(await_death);
  Node node;
  Node latecomer;
  const std::string name = peer.pipe.read();
  node.insert(name);
  latecomer.insert(name);
  ok(send_with(node, FI_DELIVERY_COMPLETE, "hello", 0, nullptr));
  ASSERT_EQ(node.next().err, 0);
  ok(fi_trecv(node.ep, nullptr, 0, nullptr, 0, 0, 0, context(1)));
  peer.kill();
  const fi_cq_err_entry entry = node.next();
  EXPECT_EQ(std::tuple(entry.err, entry.op_context), std::tuple(FI_ECONNRESET, context(1)));
  const std::string text = fi_cq_strerror(node.queue.get(), entry.prov_errno, entry.err_data, nullptr, 0);
  std::array<char, 200> address{};
  std::size_t room = address.size();
  fi_av_straddr(node.addresses.get(), name.data(), address.data(), &room);
  EXPECT_NE(text.find(address.data()), std::string::npos) << text << " for " << address.data();
  inject(node, 1);
  EXPECT_EQ(node.next().err, FI_ECONNRESET);
  inject(latecomer, 1);
  EXPECT_EQ(latecomer.next().err, FI_EHOSTUNREACH);
}

TEST(ProviderMessages, APeerThatDiesBehindAFullLinkGivesErrorsAndNotEndlessRetries) {
  Process peer(await_death);
  Node node;
  node.insert(peer.pipe.read());
  ok(send_with(node, FI_DELIVERY_COMPLETE, "hello", 0, nullptr));
  ASSERT_EQ(node.next().err, 0);
  peer.stop();
  const auto try_to_inject = [&] { return fi_tinject(node.ep, "", 0, 0, 0); };
  while (try_to_inject() == 0) continue;
  peer.kill();
  while (try_to_inject() == -FI_EAGAIN) continue;
  EXPECT_EQ(node.next().err, FI_ECONNRESET);
}

TEST(ProviderMessages, AnErrorEntryMayBeUsedAgainAndOneWithoutTextLeavesItsBufferAlone) {
  const Nodes nodes;
  fi_cq_err_entry entry{};
  const auto read_error = [&] {
    while (fi_cq_read(nodes.a.queue.get(), nullptr, 0) != -FI_EAVAIL) continue;
    ASSERT_EQ(fi_cq_readerr(nodes.a.queue.get(), &entry, 0), 1);
  };
  for (const fi_addr_t from : {FI_ADDR_UNSPEC, fi_addr_t{0}, fi_addr_t{0}}) {
    ok(fi_trecv(nodes.a.ep, nullptr, 0, nullptr, from, 0, 0, context(1)));
    ok(fi_cancel(&nodes.a.ep->fid, context(1)));
    read_error();
    EXPECT_TRUE(std::string_view(static_cast<const char*>(entry.err_data)).ends_with("cancelled"));
  }
  std::string mine = "mine";
  entry = {.err_data = mine.data(), .err_data_size = mine.size()};
  std::string nothing;
  ok(receive_with(nodes.a, FI_PEEK, nothing, 0, context(2)));
  read_error();
  EXPECT_EQ(std::tuple(entry.err, entry.err_data_size, mine), std::tuple(FI_ENOMSG, 0U, "mine"));
}

TEST(ProviderMessages, AReceiveIsReportedThoughEveryReadFindsTheEntryOfASend) {
  Nodes nodes;
  ok(send_with(nodes.a, FI_DELIVERY_COMPLETE, "", 0, nullptr));
  ASSERT_EQ(nodes.a.next().err, 0);
  ok(fi_trecv(nodes.a.ep, nullptr, 0, nullptr, 0, 0, 0, context(1)));
  ok(fi_tinject(nodes.b.ep, "", 0, 0, 0));
  fi_cq_tagged_entry entry{};
  for (int sends = 0; entry.op_context != context(1); ++sends) {
    ASSERT_LT(sends, 300);  // within its first credit
    ok(fi_tsend(nodes.a.ep, "", 0, nullptr, 0, 0, context(2)));
    ASSERT_EQ(fi_cq_read(nodes.a.queue.get(), &entry, 1), 1);
  }
}

TEST(ProviderMessages, TheDescriptorWakesASleeperAndOnlyThen) {
  Nodes nodes;
  Node& b = nodes.b;
  settle(nodes.a, b);
  pollfd watched{.events = POLLIN};
  ok(fi_control(&b.queue->fid, FI_GETWAIT, &watched.fd));
  fid* queue = &b.queue->fid;
  for (std::uint64_t round = 0; round < 20; ++round) {
    std::uint64_t got = 0;
    ok(fi_trecv(b.ep, &got, sizeof got, nullptr, anyone, 0, 0, nullptr));
    while (fi_trywait(b.fabric, &queue, 1) != 0 || poll(&watched, 1, static_cast<int>(round % 4)) != 0) {
    }
    inject(nodes.a, round);
    fi_cq_read(nodes.a.queue.get(), nullptr, 0);
    do {
      ASSERT_EQ(poll(&watched, 1, -1), 1);
    } while (fi_trywait(b.fabric, &queue, 1) == 0);
    EXPECT_EQ(b.next().err, 0);
    EXPECT_EQ(got, round);
  }
}

TEST(ProviderMessages, ASignalFromAnotherThreadEndsAWaitWheneverItComes) {
  const Node node;
  for (int round = 0; round < 40; ++round) {
    const std::jthread other([&] {
      std::this_thread::sleep_for(round * round * 1us);
      ok(fi_cq_signal(node.queue.get()));
    });
    fi_cq_tagged_entry entry{};
    EXPECT_EQ(fi_cq_sread(node.queue.get(), &entry, 1, nullptr, -1), -FI_EAGAIN);
  }
}

TEST(ProviderMessages, ThreadsShareAnEndpointAndSleepOnOneCounter) {
  Nodes nodes(
      {.adjust = [](fi_info& hints) { hints.domain_attr->threading = FI_THREAD_SAFE; },
       .bind_flags = FI_SELECTIVE_COMPLETION,
       .before_enabling =
           [](Node& node) { ok(fi_ep_bind(node.ep, &node.counters.emplace_back(node.counter())->fid, FI_RECV)); }});
  constexpr std::uint64_t threads = 4;
  const std::uint64_t each = scaled(2000);
  std::vector<std::uint64_t> got(threads * each);
  {
    std::vector<std::jthread> all;
    for (std::uint64_t tag = 0; tag < threads; ++tag) {
      all.emplace_back([&, tag] {
        for (std::uint64_t i = 0; i < each; ++i) {
          ok(fi_trecv(nodes.b.ep, &got[(tag * each) + i], sizeof got[0], nullptr, 0, tag, 0, nullptr));
        }
        EXPECT_EQ(fi_cntr_wait(nodes.b.counters[0].get(), (tag + 1) * each, -1), 0);
      });
      all.emplace_back([&, tag] {
        for (std::uint64_t i = 0; i < each; ++i) inject(nodes.a, (tag * each) + i, tag);
      });
    }
  }
  for (std::uint64_t i = 0; i < got.size(); ++i) ASSERT_EQ(got[i], i);
}

// One thread sleeps on a queue while another, for a time, drives the same endpoint through a counter.
TEST(ProviderMessages, ASleeperIsWokenThoughAnotherThreadHasDrivenItsEndpoint) {
  Nodes nodes({.adjust = [](fi_info& hints) { hints.domain_attr->threading = FI_THREAD_SAFE; }});
  const Owned<fid_cntr> counter = nodes.b.counter();
  for (int round = 0; round < 10; ++round) {
    std::uint64_t got = 0;
    ok(fi_trecv(nodes.b.ep, &got, sizeof got, nullptr, 0, 0, 0, nullptr));
    const std::jthread sleeper([&] {
      fi_cq_tagged_entry entry{};
      EXPECT_EQ(fi_cq_sread(nodes.b.queue.get(), &entry, 1, nullptr, -1), 1);
    });
    std::this_thread::sleep_for(round * 1ms);
    fi_cntr_read(counter.get());
    inject(nodes.a, 1);
  }
}

// As in an MPI program whose sends are received only after a barrier.
TEST(ProviderMessages, InjectsBeyondEveryLimitReachARankThatSleepsOnItsQueue) {
  const ScopedVariable rank("PMI_RANK", "0");
  const ScopedVariable unexpected("WEFT_UNEXPECTED_LIMIT", "1MiB");
  const ScopedVariable copies("WEFT_COPY_LIMIT", "2MiB");
  Nodes nodes;
  std::string none;
  ok(receive_with(nodes.b, 0, none, 2, context(1)));
  const std::jthread sender([&] {
    const std::string payload(8192, 'x');
    for (int sent = 0; sent < 500;) {
      fi_tinject(nodes.a.ep, payload.data(), payload.size(), 0, 1) == 0 ? void(++sent)
                                                                        : std::this_thread::sleep_for(1ms);
    }
    ok(fi_tinject(nodes.a.ep, nullptr, 0, 0, 2));
  });
  fi_cq_tagged_entry entry{};
  EXPECT_EQ(fi_cq_sread(nodes.b.queue.get(), &entry, 1, nullptr, -1), 1);
  EXPECT_EQ(entry.op_context, context(1));
}

}  // namespace
}  // namespace weft::test

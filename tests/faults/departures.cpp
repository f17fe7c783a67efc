// A peer that goes costs as much as it had outstanding, whatever else the worker waits for.
//
// Each cost is the least CPU time of several tries, which other load hardly changes.
#include <algorithm>
#include <thread>

#include "support/pair.hpp"
#include "support/system.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

// Returns the server's handle for `client`.
Peer introduce(Worker& client, Worker& server) {
  Request greeting = client.connect(server.address()).send(other_tag, {});
  Request receive = server.receive(other_tag, {});
  while (!greeting.done() || !receive.done()) client.progress(), server.progress();
  return receive.get().peer;
}

std::size_t count_done(std::span<const Request> requests) {
  return static_cast<std::size_t>(std::ranges::count_if(requests, &Request::done));
}

TEST(Departure, CostsNoMoreAmongManyReceivesForOthers) {
  Worker server({.settings = {{"log", "off"}}});
  Worker bystander;
  const Peer stays = introduce(bystander, server);
  const auto cost = [&](bool server_aborts) {
    Duration least = forever;
    for (int attempt = 0; attempt < 8; ++attempt) {
      Worker client({.settings = {{"log", "off"}}});
      const Peer leaves = introduce(client, server);
      Request receive = server.receive(tag, {}, {.from = leaves});
      const Duration before = cpu_time();
      (server_aborts ? leaves : client.connect(server.address())).abort();
      while (!receive.done()) {
        server.progress();
        if (!receive.done()) std::this_thread::sleep_for(1ms);
      }
      least = std::min(least, cpu_time() - before);
      EXPECT_NE(receive.wait().error, no_error);
    }
    return least / 1us;
  };
  const auto local = cost(true);
  const auto remote = cost(false);

  std::vector<Request> others;
  for (std::uint64_t i = 0; i < scaled(300'000); ++i) {
    const ReceiveOptions options{.from = i % 2 == 0 ? stays : Peer()};
    others.push_back(i % 8 < 2 ? server.arrival(Tag{100 + i}, options) : server.receive(Tag{100 + i}, {}, options));
  }
  // A matcher may put off indexing until it first has to search.
  introduce(bystander, server);
  EXPECT_LT(cost(true), (4 * local) + 200);
  EXPECT_LT(cost(false), (4 * remote) + 200);
  EXPECT_EQ(count_done(others), 0U);
}

TEST(Departure, OfOneAmongManyPeersFailsOnlyItsOwnReceivesAndCostsNoMoreThanTheLast) {
  constexpr std::size_t count = 64;
  constexpr std::size_t sample = 6;
  const std::size_t each = scaled(2000);
  Worker server({.settings = {{"log", "off"}}});
  std::vector<Worker> clients;
  std::vector<Peer> peers(count);
  std::vector<std::vector<Request>> receives(count);
  for (std::size_t i = 0; i < count; ++i) {
    peers[i] = introduce(clients.emplace_back(Options{.settings = {{"log", "off"}}}), server);
  }
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t n = 0; n < each; ++n) receives[i].push_back(server.receive(tag, {}, {.from = peers[i]}));
  }
  std::vector<Duration> costs;
  for (std::size_t i = 0; i < count; ++i) {
    ASSERT_EQ(count_done(receives[i]), 0U) << "peer " << i;
    server.progress();
    const Duration before = thread_cpu_time();
    peers[i].abort();
    costs.push_back(thread_cpu_time() - before);
    ASSERT_EQ(count_done(receives[i]), each) << "peer " << i;
  }
  EXPECT_LT(std::ranges::min(std::span(costs).first(sample)) / 1us,
            (4 * std::ranges::min(std::span(costs).last(sample)) / 1us) + 100);
}

}  // namespace
}  // namespace weft::test

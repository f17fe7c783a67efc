// What 10,000 idle udp peers cost one worker: memory, descriptors, and the latency of one active peer.
// Each is a real worker that connects, sends a message, and exits without parting. Exits 1 if a target is missed.
//
//   bench_idle_peers [PEERS]
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>
#include <weft/weft.hpp>

#include "measure.hpp"

namespace {

using namespace bench;
using namespace std::chrono_literals;

constexpr double most_bytes = 4096;
constexpr double worst_ratio = 1.1;
constexpr std::size_t batch = 50;  // far workers in one process
constexpr int rounds = 201;
constexpr int trips = 1000;
constexpr weft::Tag greeting{1};
constexpr weft::Tag ball{2};

// One address, since each address in use has a socket, and a handshake under load may reach ::1 before 127.0.0.1.
weft::Worker make_worker() { return weft::Worker({.listen = "127.0.0.1:0", .links = "udp"}); }

struct Usage {
  Usage() {
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    resident = static_cast<double>(pages) * getpagesize();
    heap = static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd);
  }

  double resident;
  double heap;
  std::ptrdiff_t descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
};

void add_idle_peers(weft::Worker& server, std::size_t count, std::size_t& gone) {
  const weft::Address address = server.address();
  // One whose last acknowledgement is read late is sent a packet again, and so is found dead. Another takes its place.
  gone = 0;
  for (std::size_t made = 0, size = 0; made - gone < count; made += size) {
    if (gone > count / 2 + batch) throw std::runtime_error("the worker loses most of its idle peers");
    size = std::min(batch, count - (made - gone));
    run_in_child([&] {
      std::vector<weft::Worker> workers;
      std::vector<weft::Request> sends;
      for (std::size_t i = 0; i < size; ++i) {
        const weft::Peer peer = workers.emplace_back(make_worker()).connect(address);
        sends.push_back(peer.send(greeting, {}, {.until = weft::Until::matched}));
      }
      for (weft::Request& send : sends) send.get();
      std::this_thread::sleep_for(10ms);
      for (weft::Worker& worker : workers) worker.progress();  // acknowledges the server's last words
      _exit(0);
    });
    for (std::size_t i = 0; i < size; ++i) server.receive(greeting, {}).get();
    while (server.wait(5ms) != 0) continue;
    reap();
    while (server.wait(1ms) != 0) continue;
  }
  if (count > 1) std::printf("replaced     %zu\n", gone);
  gone = 0;
}

// Returns half the mean round trip, in microseconds.
double rally(weft::Worker& worker, const weft::Peer& peer, bool serves) {
  std::array<std::byte, 8> word{};
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < trips; ++i) {
    weft::Request back = worker.receive(ball, word);
    if (serves) peer.send(ball, word).get();
    while (!back.done()) worker.progress();
    if (!serves) peer.send(ball, word).get();
  }
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / (2 * trips);
}

// Takes turns on the two workers, so that both see the same machine.
bool compare_latency(weft::Worker& alone, weft::Worker& crowded) {
  const std::array addresses{alone.address(), crowded.address()};
  run_in_child([&] {
    pin(1);
    weft::Worker worker = make_worker();
    const std::array peers{worker.connect(addresses[0]), worker.connect(addresses[1])};
    for (const weft::Peer& peer : peers) peer.send(greeting, {}).get();
    for (int round = 0; round < 2 * rounds; ++round) rally(worker, peers[round % 2], false);
    worker.flush().get();
  });
  pin(0);
  const std::array peers{alone.receive(greeting, {}).get().peer, crowded.receive(greeting, {}).get().peer};
  std::vector<double> without, with, ratios;
  for (int round = 0; round < rounds; ++round) {
    without.push_back(rally(alone, peers[0], true));
    with.push_back(rally(crowded, peers[1], true));
    ratios.push_back(with.back() / without.back());
  }
  reap();
  std::printf("latency      %.2f us alone, %.2f us among them, ratio %.3f\n", median(without), median(with),
              median(ratios));
  return median(ratios) < worst_ratio;
}

}  // namespace

int main(int argc, char** argv) {
  const std::size_t count = argc > 1 ? std::stoul(argv[1]) : 10'000;
  weft::Worker alone = make_worker();
  weft::Worker crowded = make_worker();
  std::size_t gone = 0;
  crowded.on_peer([&](weft::Peer, std::error_code error) { gone += error == weft::Errc::peer_failed ? 1 : 0; });
  add_idle_peers(crowded, 1, gone);  // the first pays for the socket and OpenSSL
  const Usage before;
  add_idle_peers(crowded, count, gone);
  const Usage after;
  const double heap = (after.heap - before.heap) / static_cast<double>(count);
  const double resident = (after.resident - before.resident) / static_cast<double>(count);
  std::printf("each of %zu  %.0f bytes of heap, %.0f resident\n", count, heap, resident);
  std::printf("descriptors  %td before, %td after\n", before.descriptors, after.descriptors);
  const bool met = compare_latency(alone, crowded) && std::max(heap, resident) < most_bytes &&
                   after.descriptors <= before.descriptors;
  if (gone != 0) throw std::runtime_error("the worker has lost idle peers");
  std::puts(met ? "all targets met" : "MISSED");
  return met ? 0 : 1;
}

// Traffic that the comparison leaves out, each beside its plain form in the same rounds: both directions at once,
// messages that come before their receives, and 100 idle peers beside the active one. Also the time to start.
//
//   bench_patterns [LINK...]
#include <array>
#include <cstdio>
#include <functional>
#include <weft/weft.hpp>

#include "measure.hpp"

namespace {

using namespace weft;
using namespace bench;

constexpr int rounds = 21;
constexpr std::size_t window = 32;
constexpr Tag payload{1};
constexpr Tag signal{2};

Worker make_worker(const std::string& link) { return Worker({.links = link, .settings = {{"interfaces", "lo"}}}); }

// One of the two processes. Both make the same calls.
struct End {
  void meet() const {
    peer.send(signal, {}).get();
    worker.receive(signal, {}).get();
  }

  // Seconds for each message, in windows. With `late`, receives are posted once all of a window has arrived.
  double stream(std::size_t size, std::size_t windows, bool sends, bool receives, bool late = false) const {
    std::vector<std::byte> out(size), in(size);
    std::array<Request, 2 * window> requests;
    meet();
    const double took = seconds([&] {
      for (std::size_t turn = 0; turn < windows; ++turn) {
        for (std::size_t i = 0; sends && i < window; ++i) requests[i] = peer.send(payload, out);
        if (late) meet();
        for (std::size_t i = 0; receives && i < window; ++i) requests[window + i] = worker.receive(payload, in);
        for (Request& request : requests) request.get();
        if (!late) meet();
      }
    });
    return took / static_cast<double>(windows * window);
  }

  double ping_pong() const {
    constexpr int trips = 2000;
    meet();
    const double took = seconds([&] {
      for (int i = 0; i < trips; ++i) {
        if (leads) peer.send(payload, {}).get();
        worker.receive(payload, {}).get();
        if (!leads) peer.send(payload, {}).get();
      }
    });
    return took / (2 * trips);
  }

  Worker& worker;
  Peer peer;
  bool leads;
};

void row(const End& end, const char* label, const std::function<double()>& plain, const std::function<double()>& odd) {
  std::vector<double> plains, odds, ratios;
  for (int round = 0; round < rounds; ++round) {
    plains.push_back(plain());
    odds.push_back(odd());
    ratios.push_back(odds.back() / plains.back());
  }
  if (!end.leads) return;
  std::printf("%-4s %-32s %9.3f %9.3f %7.2f\n", std::string(end.peer.link()).c_str(), label, median(plains) * 1e6,
              median(odds) * 1e6, median(ratios));
}

void play(const End& end, const End& crowded) {
  const bool leads = end.leads;
  for (const std::size_t size : {8, 1 << 20}) {
    const std::size_t windows = size == 8 ? 500 : 4;
    row(
        end, size == 8 ? "both directions, 8 B" : "both directions, 1 MiB",
        [&] { return end.stream(size, windows, leads, !leads); },
        [&] { return end.stream(size, windows, true, true) / 2; });
  }
  for (const std::size_t size : {8, 16 << 10}) {
    row(
        end, size == 8 ? "unexpected, 8 B" : "unexpected, 16 KiB", [&] { return end.stream(size, 100, leads, !leads); },
        [&] { return end.stream(size, 100, leads, !leads, true); });
  }
  row(end, "latency beside 100 idle peers", [&] { return end.ping_pong(); }, [&] { return crowded.ping_pong(); });
}

void measure(const std::string& link) {
  std::vector<double> starts, meetings;
  Worker alone = make_worker(link);
  Worker crowded = make_worker(link);
  std::vector<Worker> idle;
  for (int i = 0; i < 100; ++i) {
    starts.push_back(seconds([&] { idle.push_back(make_worker(link)); }));
    meetings.push_back(seconds([&] {
      const Request sent = idle.back().connect(crowded.address()).send(signal, {});
      for (const Request came = crowded.receive(signal, {}); !came.done(); crowded.progress()) idle.back().progress();
    }));
  }
  std::printf("%-4s %-32s %9.0f\n", link.c_str(), "making a worker", median(starts) * 1e6);
  std::printf("%-4s %-32s %9.0f\n", link.c_str(), "its first message to a new peer", median(meetings) * 1e6);

  const std::array addresses{alone.address(), crowded.address()};
  run_in_child([&] {
    pin(1);
    Worker worker = make_worker(link);
    const std::array peers{worker.connect(addresses[0]), worker.connect(addresses[1])};
    for (const Peer& peer : peers) peer.send(signal, {}).get();
    play({worker, peers[0], false}, {worker, peers[1], false});
  });
  pin(0);
  play({alone, alone.receive(signal, {}).get().peer, true}, {crowded, crowded.receive(signal, {}).get().peer, true});
  reap();
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string> links(argv + 1, argv + argc);
  if (links.empty()) links = {"shm", "tcp", "udp"};
  std::printf("%-37s %9s %9s %7s\n", "us for each message", "plain", "so", "ratio");
  for (const std::string& link : links) {
    run_in_child([&] { measure(link); });
    reap();
  }
}

// Sleeping, threads, closing in a hurry, floods and crowds.
#include <sched.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <barrier>
#include <future>
#include <list>
#include <random>
#include <thread>

#include "support/system.hpp"
#include "support/tags.hpp"
#include "support/target.hpp"

namespace weft::test {
namespace {

LINK_SUITE(Sleeping, main_links);
LINK_SUITE(Closing, main_links);
LINK_SUITE(Threads, process_links);
LINK_SUITE(Flood, main_links);
LINK_SUITE(Crowd, main_links);
LINK_SUITE(Remapping, process_links);

// An application's own event loop, with the worker's descriptor in it.
class EventLoop {
 public:
  explicit EventLoop(Worker& worker) : worker_(worker), epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")) {
    epoll_event event{.events = EPOLLIN};
    checked(epoll_ctl(epoll_, EPOLL_CTL_ADD, worker.fd(), &event), "epoll_ctl");
  }
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop() { close(epoll_); }

  void finish(Request request) const {
    bool called = false;
    request.then([&](const Outcome&) { called = true; });
    while (true) {
      worker_.progress();
      if (called) break;
      epoll_event event{};
      if (worker_.prepare_to_sleep()) epoll_wait(epoll_, &event, 1, -1);
    }
    request.get();
  }

 private:
  Worker& worker_;
  int epoll_;
};

void pause_at_random(std::mt19937& random, std::chrono::microseconds longest) {
  const auto end = Clock::now() + (longest * (random() % 1000) / 1000);
  while (Clock::now() < end) continue;
}

// All links wait side by side: one end in wait(), the other in its own epoll.
TEST(Idle, TenSecondsOfWaitingTakeUnderOnePercentOfACore) {
  const auto idle = [](Side& side) {
    const bool near = side.other != nullptr;
    const auto before = cpu_time();
    const auto start = Clock::now();
    if (near) {
      EXPECT_EQ(side.worker->receive(tag, {}, {.from = side.peer}).timeout(10s).wait().error, Errc::timed_out);
      side.peer.send(tag, {}).get();
    } else {
      EventLoop(*side.worker).finish(side.worker->receive(tag, {}));
    }
    EXPECT_LT((cpu_time() - before) / 1us, stretched(Clock::now() - start) / 100us);
  };
  std::list<Process> pairs;
  for (const LinkCase& link : main_links()) {
    pairs.emplace_back([&](Pipe&) {
      SCOPED_TRACE(link.name);
      Stage(link).run(idle, idle);
    });
  }
}

TEST(Idle, APeerOnUdpTakesUnderFourKibibytes) {
  constexpr std::size_t peers = 100;
  Process far([](Pipe& pipe) {
    const Address server(pipe.read());
    Context context({.links = "udp"});
    std::vector<Worker> workers;
    for (int half = 0; half < 2; ++half) {
      for (std::size_t i = 0; i < peers; ++i) {
        workers.emplace_back(context).connect(server).send(tag, {}, {.until = Until::matched}).get();
      }
      pipe.sync();
      pipe.sync();
    }
  });
  Worker server({.listen = "127.0.0.1:0", .links = "udp"});
  far.pipe.write(server.address().str());
  const auto heap_with_more_peers = [&] {
    for (std::size_t i = 0; i < peers; ++i) server.receive(tag, {}).get();
    far.pipe.sync();
    while (server.wait(50ms) != 0) continue;
    const std::size_t heap = heap_bytes();
    far.pipe.sync();
    return heap;
  };
  const std::size_t before = heap_with_more_peers();  // the first ones pay for the socket and OpenSSL
  EXPECT_LT(heap_with_more_peers(), before + (peers * 4096));
}

// With no peer_timeout no heartbeat can make up for a lost wake-up. A sleeper does look again after 200 ms, so a round
// that took so long counts as one; a loaded machine may cause a few.
TEST_P(Sleeping, PingPongsWithRandomGapsLoseNoWakeUp) {
  allow(200s);
  const auto play = [](Side& side) {
    const bool serves = side.other != nullptr;
    std::mt19937 random(serves ? 1 : 2);
    const EventLoop loop(*side.worker);
    int late = 0;
    for (std::uint64_t round = 0; round < scaled(100'000); ++round) {
      if (random() % 16 == 0) pause_at_random(random, random() % 64 == 0 ? 2000us : 100us);
      if (serves) side.peer.send(tag, bytes_of(round)).get();
      const auto start = Clock::now();
      std::uint64_t got = 0;
      Request receive = side.worker->receive(tag, bytes_of(got));
      if (random() % 4 == 0) {
        loop.finish(std::move(receive));
      } else {
        receive.get();
      }
      ASSERT_EQ(got, round);
      ASSERT_LT(late += Clock::now() - start > stretched(190ms) ? 1 : 0, 5);
      if (!serves) side.peer.send(tag, bytes_of(round)).get();
    }
  };
  run(play, play, {.timeout = forever});
}

// Sends a seeded burst, of which the peer reads nothing yet. Returns how many were reported as sent.
std::uint64_t send_burst(const Peer& peer, std::mt19937& random) {
  const std::uint64_t count = random() % 12;
  for (std::uint64_t i = 0; i < count; ++i) {
    const Data payload = pattern(random() % (1U << random() % 17), i);
    const std::error_code error = peer.send(tag, payload).wait().error;
    if (!error) continue;
    EXPECT_TRUE(error == Errc::peer_closed || error == Errc::cancelled) << error;
    return i;
  }
  return count;
}

void expect_burst(Worker& worker, const Peer& from, std::uint64_t count) {
  Data buffer(eager_limit);
  for (std::uint64_t i = 0; i < count; ++i) {
    const Outcome got = worker.receive(tag, buffer, {.from = from}).wait();
    ASSERT_EQ(got.error, no_error) << "message " << i << " of " << count << " from " << from.explain();
    ASSERT_TRUE(has_pattern(std::span(buffer).first(got.size), i));
  }
}

TEST_P(Closing, BothEndsAtOnceWithUnreadDataLoseNothing) {
  allow(200s);
  const auto play = [](Side& side) {
    const bool dials = side.other != nullptr;
    std::mt19937 random(dials ? 1 : 2);
    for (std::size_t round = 0; round < scaled(2000) && !HasFailure(); ++round) {
      const std::uint64_t sent = send_burst(side.peer, random);
      pause_at_random(random, 100us);
      ASSERT_EQ(side.peer.close().wait().error, no_error) << side.peer.explain();
      side.tell(sent);
      expect_burst(*side.worker, side.peer, side.hear<std::uint64_t>());
      if (dials) {
        side.peer = side.worker->connect(side.other_address);
        side.peer.send(other_tag, {}).get();
      } else {
        side.peer = side.worker->receive(other_tag, {}).get().peer;
      }
    }
  };
  run(play, play);
}

TEST_P(Closing, ExitRightAfterCloseOrTheDestructorLosesNothing) {
  const std::size_t rounds = scaled(200);
  Process launcher([&](Pipe& pipe) {
    const std::string address = pipe.read();
    for (std::size_t round = 0; round < rounds; ++round) {
      Process client([&](Pipe& up) {
        std::mt19937 random(round);
        std::optional<Worker> worker = far_worker();
        const Peer peer = worker->connect(address);
        peer.send(other_tag, {}).get();
        up.tell(send_burst(peer, random));
        pause_at_random(random, 200us);
        if (round % 2 == 0) peer.close().get();
        if (round % 2 == 1) worker.reset();
        _exit(HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
      });
      const std::string count = client.pipe.read();
      client.join();
      pipe.write(count);
      pipe.read();
    }
  });
  Worker worker = near_worker();
  launcher.pipe.write(worker.address().str());
  std::mt19937 random(20);
  for (std::size_t round = 0; round < rounds; ++round) {
    const Peer client = worker.receive(other_tag, {}).get().peer;
    send_burst(client, random);
    drive_until_readable(worker, launcher.pipe);
    expect_burst(worker, client, launcher.pipe.hear<std::uint64_t>());
    EXPECT_EQ(worker.receive(other_tag, {}, {.from = client}).wait().error, Errc::peer_closed);
    launcher.pipe.write("");
  }
}

void on_threads(std::uint64_t count, const std::function<void(std::uint64_t)>& body) {
  std::barrier start(static_cast<std::ptrdiff_t>(count));
  std::vector<std::jthread> threads(count);
  for (std::uint64_t i = 0; i < count; ++i) {
    threads[i] = std::jthread([&, i] {
      start.arrive_and_wait();
      body(i);
    });
  }
}

TEST_P(Threads, EightMakeTheirFirstCallTogetherOnOneWorker) {
  const std::size_t rounds = scaled(100) + 10;
  const auto size_of = [](std::size_t round) { return round % 10 == 0 ? 100'000 : round; };
  run(
      [&](Side& near) {
        const auto key = near.pipe.hear<RemoteKey>();
        on_threads(8, [&](std::uint64_t thread) {
          const Peer peer = near.worker->connect(near.other_address);
          for (std::size_t round = 0; round < rounds; ++round) {
            Data data = pattern(size_of(round), thread);
            peer.send(Tag{thread}, data).get();
            peer.atomic<std::uint64_t>(AtomicOp::add, key, 0, 1).get();
            ASSERT_TRUE(near.worker->receive(Tag{thread}, data).get().peer == peer);
            ASSERT_TRUE(has_pattern(data, thread + 1));
          }
        });
        std::uint64_t sum = 0;
        near.peer.get(key, 0, bytes_of(sum)).get();
        EXPECT_EQ(sum, 8 * rounds);
        near.sync();
      },
      [&](Side& far) {
        const Region region = far.worker->allocate(8);
        far.tell(region.key());
        on_threads(8, [&](std::uint64_t thread) {
          for (std::size_t round = 0; round < rounds; ++round) {
            Data data(size_of(round));
            const Peer peer = far.worker->receive(Tag{thread}, data).get().peer;
            ASSERT_TRUE(has_pattern(data, thread));
            fill(data, thread + 1);
            peer.send(Tag{thread}, data).get();
          }
        });
        far.sync();
      },
      {.cold = true, .thread_safe = true});
}

// A thread that is held up inside pack holds whatever its own worker locks for a send.
TEST_P(Threads, TwoWorkersOnTwoThreadsShareNoLock) {
  run(
      [&](Side& near) {
        std::promise<void> packing, finished;
        const std::jthread second([&] {
          Worker worker = near_worker();
          const Peer peer = worker.connect(near.other_address);
          packing.get_future().wait();
          for (int i = 0; i < 100; ++i) peer.send(tag, {}, {.until = Until::delivered}).get();
          finished.set_value();
        });
        const auto pack = [&](std::span<std::byte>) {
          packing.set_value();
          finished.get_future().wait();
          return std::size_t{0};
        };
        near.peer.writable().get();
        EXPECT_EQ(near.peer.try_send_packed(HandlerId{1}, pack), no_error);
      },
      [](Side&) {});
}

TEST_P(Remapping, NewMemoryAtAnOldAddressDeliversTheNewBytes) {
  run(
      [](Side& near) {
        const Pages pages(large);
        for (std::uint64_t round = 0; round < 4; ++round, pages.replace()) {
          fill(pages.bytes(), round);
          near.peer.send(tag, pages.bytes()).get();
        }
      },
      [](Side& far) {
        const Pages pages(large);
        for (std::uint64_t round = 0; round < 4; ++round, pages.replace()) {
          far.worker->receive(tag, pages.bytes()).get();
          EXPECT_TRUE(has_pattern(pages.bytes(), round));
        }
      });
}

TEST_P(Flood, TenMillionUnwantedMessagesStayUnderTheCapAndInOrderWhileAnotherSenderIsServed) {
  allow(200s);
  const std::size_t queued = scaled(400'000);  // more than a peer may announce
  const std::size_t total = sanitized ? queued : scaled(10'000'000);
  Process second([&](Pipe& pipe) {
    Worker worker = far_worker();
    const Data payload = pattern(large, 1);
    const Peer peer = worker.connect(pipe.read());
    peer.send(other_tag, {}).get();
    peer.send(other_tag, payload).get();
  });
  run(
      [&](Side& near) {
        const std::size_t before = resident_bytes();
        near.sync();
        const auto count = near.hear<std::size_t>();
        for (std::uint64_t arrived = 0; arrived != near.peer.counters().messages_received; near.linger()) {
          arrived = near.peer.counters().messages_received;
        }
        // One peer may fill 64 MiB, and announce 2^18 more messages, each with a record of up to 320 bytes.
        EXPECT_LE(near.worker->counters().unexpected_bytes, 64 * mib);
        EXPECT_TRUE(sanitized || resident_bytes() < before + (192 * mib)) << resident_bytes() - before;

        second.pipe.write(near.worker->address().str());
        Data buffer(large);
        for (int i = 0; i < 2; ++i) near.worker->receive(other_tag, buffer).get();
        EXPECT_TRUE(has_pattern(buffer, 1));

        std::vector<Request> window(256);
        for (std::size_t i = 0; i < count + window.size(); ++i) {
          Request& slot = window[i % window.size()];
          if (i >= window.size() && slot.get().data != i - window.size()) FAIL() << "out of order at " << i;
          if (i < count) slot = near.worker->receive(tag, buffer);
        }
      },
      [&](Side& far) {
        far.sync();
        const Bytes payload = "8 bytes."sv;
        std::size_t sent =
            send_until_blocked(*far.worker, [&](std::uint64_t i) { return far.peer.try_send(tag, payload, i); });
        for (std::size_t i = 0; i < queued; ++i) far.peer.send(tag, payload, {.data = sent++}).detach();
        far.tell(std::max(sent, total));
        while (sent < total) {
          if (far.peer.try_send(tag, payload, sent)) {
            far.peer.writable().get();
          } else {
            ++sent;
          }
        }
      },
      {.settings = {{"log", "off"}}});
}

// Runs `body` in `count` processes, each with a worker, its rank and a peer for every rank.
void run_crowd(
    std::size_t count, const std::function<Worker()>& make,
    const std::function<void(Worker&, std::size_t, const std::vector<Peer>&)>& body,
    const std::function<void(std::list<Process>&)>& inspect = [](std::list<Process>&) {}) {
  std::list<Process> ranks;
  for (std::size_t rank = 0; rank < count; ++rank) {
    ranks.emplace_back([&](Pipe& pipe) {
      Worker worker = make();
      pipe.write(worker.address().str());
      std::vector<Peer> peers(count);
      for (Peer& peer : peers) peer = worker.connect(pipe.read());
      body(worker, rank, peers);
      pipe.sync();
    });
  }
  for (const Process& from : ranks) {
    const std::string address = from.pipe.read();
    for (const Process& to : ranks) to.pipe.write(address);
  }
  for (const Process& rank : ranks) rank.pipe.read();
  inspect(ranks);
  for (const Process& rank : ranks) rank.pipe.write("");
}

void keep_to_two_cores() {
  cpu_set_t cores;
  checked(sched_getaffinity(0, sizeof cores, &cores), "sched_getaffinity");
  for (int core = 0; CPU_COUNT(&cores) > 2; ++core) CPU_CLR(core, &cores);
  checked(sched_setaffinity(0, sizeof cores, &cores), "sched_setaffinity");
}

// A process that waits must give the core away long before its time slice, a millisecond or more, has run out. How
// long it holds the core does not depend on other load, as the time of a lap would.
TEST_P(Crowd, SixteenProcessesThatSpinOnTwoCoresDoNotPayATimeSliceAHop) {
  if (sanitized) GTEST_SKIP() << "a sanitizer's own cost hides the difference";
  static constexpr std::size_t count = 16;
  static constexpr std::size_t laps = 30;
  const auto pass_token = [](Worker& worker, std::size_t rank, const std::vector<Peer>& peers) {
    const auto switches = [] {
      rusage usage{};
      getrusage(RUSAGE_THREAD, &usage);
      return usage.ru_nvcsw + usage.ru_nivcsw;
    };
    auto cpu_before = cpu_time();
    long switches_before = 0;
    for (std::size_t lap = 0; lap <= laps; ++lap) {
      if (lap == 1) std::tie(cpu_before, switches_before) = std::pair(cpu_time(), switches());
      if (rank == 0) peers[1].send(tag, {}).get();
      for (const Request token = worker.receive(tag, {}); !token.done();) worker.progress();
      if (rank != 0) peers[(rank + 1) % count].send(tag, {}).get();
    }
    EXPECT_LT((cpu_time() - cpu_before) / 1us, (switches() - switches_before + 1) * (stretched(300us) / 1us));
  };
  run_crowd(count, [&] { return keep_to_two_cores(), near_worker(); }, pass_token);
}

TEST(AllToAll, SixtyFourProcessesNeedUnder256MebibytesOfSharedMemory) {
  allow(200s);
  const auto exchange = [](Worker& worker, std::size_t rank, const std::vector<Peer>& peers) {
    for (const std::size_t size : {std::size_t{8}, std::size_t{100'000}}) {
      const Data payload = pattern(size, rank);
      std::vector<Data> buffers(peers.size(), Data(size));
      std::vector<Request> requests;
      for (std::size_t other = 0; other < peers.size(); ++other) {
        requests.push_back(worker.receive(Tag{other}, buffers[other]));
        requests.push_back(peers[other].send(Tag{rank}, payload));
      }
      for (Request& request : requests) request.get();
      for (std::size_t other = 0; other < peers.size(); ++other) ASSERT_TRUE(has_pattern(buffers[other], other));
    }
  };
  const auto measure = [](std::list<Process>& ranks) {
    std::map<std::uint64_t, std::size_t> files;
    for (const Process& rank : ranks) files.merge(shared_mappings(std::to_string(rank.pid())));
    std::size_t total = 0;
    for (const auto& [inode, size] : files) total += size;
    RecordProperty("shared_mebibytes", static_cast<int>(total / mib));
    EXPECT_GT(total, 0U);
    EXPECT_LT(total, 256 * mib);
  };
  run_crowd(std::max<std::size_t>(4, scaled(64)), [] { return Worker({.links = "shm"}); }, exchange, measure);
}

}  // namespace
}  // namespace weft::test

// Peers that die, stop, fall silent, restart, fork, or only seem to have gone.
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "support/system.hpp"
#include "support/tags.hpp"
#include "support/target.hpp"

namespace weft::test {
namespace {

LINK_SUITE(KilledPeer, process_links);
LINK_SUITE(KilledOften, main_links);
LINK_SUITE(DroppedPackets, host_links);
LINK_SUITE(BusyPeer, main_links);
LINK_SUITE(StoppedPeer, process_links);
LINK_SUITE(Forking, main_links);

void wait_to_be_killed(Side& /*far*/) { sleep_until_killed(); }

// The exception's text has the start of the explanation, which says who the peer is, and more than the code's text.
void expect_failure(Request request, const Peer& peer, Errc code) {
  const Thrown error = thrown([&] { request.get(); });
  EXPECT_EQ(error.code, code) << error.text;
  EXPECT_TRUE(request.wait().peer == peer);
  EXPECT_TRUE(mentions(error.text, peer.explain().substr(0, 20)));
  EXPECT_EQ(peer.error(), code);
  EXPECT_EQ(peer.try_send(tag, {}), code);
}

TEST_P(KilledPeer, BeforeFirstContactIsUnreachable) {
  run(
      [](Side& near) {
        near.other->kill();
        std::error_code error;
        near.until([&] { return (error = near.peer.try_send(tag, {})) != Errc::would_block; });
        EXPECT_EQ(error, Errc::unreachable);
        expect_failure(near.peer.send(tag, {}), near.peer, Errc::unreachable);
        EXPECT_TRUE(mentions(near.peer.explain(), "refused"));
      },
      wait_to_be_killed, {.cold = true});
}

TEST_P(KilledPeer, WhileIdleFailsTheNextOperationButKeepsWhatHadArrived) {
  run(
      [](Side& near) {
        near.sync();
        drive_for(*near.worker, 50ms);
        near.other->kill();
        expect_failure(near.peer.send(tag, {}, {.until = Until::delivered}), near.peer, Errc::peer_failed);
        EXPECT_EQ(near.worker->receive(tag, {}, {.from = near.peer}).get().data, 7U);
      },
      [](Side& far) {
        far.peer.send(tag, {}, {.until = Until::delivered, .data = 7}).get();
        far.sync();
        sleep_until_killed();
      },
      quick_to_see_death());
}

TEST_P(KilledPeer, WhileTheSurvivorSleepsFailsEverythingThatWaitedForIt) {
  run(
      [](Side& near) {
        const Data payload(large);
        Request from_anyone = near.worker->receive(tag, {});
        Request waiting[] = {near.worker->receive(tag, {}, {.from = near.peer}),
                             near.worker->arrival(tag, {.from = near.peer}), near.peer.send(tag, payload),
                             near.peer.send(tag, {}, {.until = Until::matched})};
        near.sync();
        (void)waiting[0].wait();
        const auto noticed = Clock::now();
        for (Request& request : waiting) expect_failure(std::move(request), near.peer, Errc::peer_failed);
        EXPECT_FALSE(from_anyone.done());
        RecordProperty("microseconds_to_notice",
                       static_cast<int>((noticed - near.pipe.hear<Clock::time_point>()) / 1us));
        near.other->await_kill();
      },
      [](Side& far) {
        far.sync();
        drive_for(*far.worker, 100ms);
        far.tell(Clock::now());
        raise(SIGKILL);
      },
      quick_to_see_death());
}

TEST_P(KilledPeer, FailsPutsGetsAtomicsAndFlushesInFlight) {
  run(
      [](Side& near) {
        const auto key = near.hear<RemoteKey>();
        Data source(key.size()), landing(key.size());
        int before = 0;
        near.other->stop();
        Request waiting[] = {near.peer.put(key, 0, source), near.peer.get(key, 0, landing),
                             near.peer.atomic(AtomicOp::add, key, 0, 1, &before), near.peer.flush()};
        near.other->kill();
        for (Request& request : waiting) expect_failure(std::move(request), near.peer, Errc::peer_failed);
      },
      [](Side& far) {
        const Target target(*far.worker, Kind::exposed, 16 * mib);
        far.tell(target.key());
        sleep_until_killed();
      },
      quick_to_see_death());
}

// Moves 64 MiB each way and small messages too, until it dies: by a timer, or halfway through writing a frame.
[[noreturn]] void be_a_victim(Worker worker, const std::string& server, std::size_t round) {
  std::mt19937 random(round);
  const Pages source(64 * mib), landing(64 * mib);
  const Peer peer = worker.connect(server);
  if (round % 4 == 0) die_after(random() % 3000 * 1us);
  peer.send_active(handler, {}, {}, {.until = Until::matched}).get();
  die_after(random() % 3000 * 1us);
  const Request transfers[] = {peer.send(tag, source.bytes()), worker.receive(tag, landing.bytes())};
  for (std::size_t turn = 0;; ++turn, worker.progress()) {
    std::ignore = peer.try_send_packed(HandlerId{2}, [&](std::span<std::byte> buffer) {
      fill(buffer.first(50), 1);
      if (round % 4 == 1 && turn >= round % 16) raise(SIGKILL);
      fill(buffer.first(100), 1);
      return std::size_t{100};
    });
  }
}

TEST_P(KilledOften, OneClientDyingInMidTransferHarmsNoOtherAndLeaksNothing) {
  const std::size_t rounds = scaled(200);
  Process launcher([&](Pipe& pipe) {
    const std::string server = pipe.read();
    for (std::size_t round = 0; round < rounds; ++round) {
      Process([&](Pipe&) { be_a_victim(far_worker(), server, round); }).await_kill();
    }
    pipe.write("");
  });
  run(
      [&](Side& near) {
        const std::size_t descriptors = open_descriptors();
        const Pages source(64 * mib), landing(64 * mib);
        std::size_t unfinished = 0;
        std::size_t failed = 0;
        const auto finish = [&](const Outcome& outcome) {
          --unfinished;
          failed += outcome.error ? 1 : 0;
          EXPECT_TRUE(!outcome.error || outcome.error == Errc::peer_failed) << outcome.error;
        };
        near.worker->on_message(handler, [&](const Message& message) {
          unfinished += 3;
          message.peer().send(tag, source.bytes()).then(finish);
          for (int i = 0; i < 2; ++i) near.worker->receive(tag, landing.bytes(), {.from = message.peer()}).then(finish);
        });
        near.worker->on_message(HandlerId{2}, [](const Message& message) {
          EXPECT_TRUE(message.size() == 100 && has_pattern(message.payload(), 1));
        });
        launcher.pipe.write(near.worker->address().str());
        Data buffer(large);
        for (std::uint64_t seed = 0; !launcher.pipe.readable(); ++seed) {
          fill(buffer, seed);
          near.peer.send(other_tag, buffer, {.data = seed}).get();
          near.worker->receive(other_tag, buffer).get();
          ASSERT_TRUE(has_pattern(buffer, seed + 1));
          drive_for(*near.worker, 1ms);
        }
        near.peer.send(other_tag, {}).get();
        near.until([&] { return unfinished == 0 && open_descriptors() <= descriptors; });
        EXPECT_GE(failed, rounds / 2);
        // The worker's own and the living client's.
        near.until([&] { return shared_mappings().size() <= 4; });
      },
      [](Side& far) {
        Data buffer(large);
        while (const auto seed = far.worker->receive(other_tag, buffer).get().data) {
          ASSERT_TRUE(has_pattern(buffer, *seed));
          fill(buffer, *seed + 1);
          far.peer.send(other_tag, buffer).get();
        }
      },
      quick_to_see_death());
}

TEST_P(KilledOften, APeerRestartedOnItsPortIsANewPeerThatOldHandlesAndKeysMiss) {
  const std::string listen = loopback_port();
  const std::size_t rounds = GetParam().has_lifeline() ? scaled(100) + 2 : 3;
  Process launcher([&](Pipe& pipe) {
    for (std::size_t round = 0; round < rounds; ++round) {
      Process server([&](Pipe& up) {
        Worker worker = far_worker({.settings = {{"listen", listen}, {"log", "off"}}});
        const Target target(worker, kinds[round % 2], 8);
        up.write(worker.address().str());
        up.tell(target.key());
        while (true) worker.wait();
      });
      for (int i = 0; i < 2; ++i) pipe.write(server.pipe.read());
      pipe.read();
      server.kill();
    }
  });
  Worker worker = near_worker(quick_to_see_death());
  Peer old_peer;
  RemoteKey old_key{};
  std::string old_address;
  std::size_t held = 0;
  const auto holding = [] { return open_descriptors() + shared_mappings().size(); };
  const auto add = [](const Peer& peer, const RemoteKey& key) {
    return peer.atomic<int>(AtomicOp::add, key, 0, 1).wait().error;
  };
  for (std::size_t round = 0; round < rounds; ++round) {
    const std::string address = launcher.pipe.read();
    const auto key = launcher.pipe.hear<RemoteKey>();
    const Peer peer = worker.connect(listen);
    ASSERT_EQ(add(peer, key), no_error) << peer.explain();
    if (round > 0) {
      EXPECT_EQ(add(old_peer, key), Errc::peer_failed);
      EXPECT_EQ(add(peer, old_key), Errc::access_denied);
      EXPECT_EQ(add(worker.connect(old_address), old_key), Errc::unreachable);
    }
    launcher.pipe.write("");
    ASSERT_EQ(worker.receive(tag, {}, {.from = peer}).wait().error, Errc::peer_failed);
    if (round == 0) held = holding();
    std::tie(old_peer, old_key, old_address) = std::tie(peer, key, address);
  }
  drive_until(worker, [&] { return holding() <= held; });
}

TEST_P(KilledOften, NoFileOrSegmentIsLeftBehind) {
  SKIP_WITHOUT_HOSTS();
  struct statx root{};
  checked(statx(AT_FDCWD, "/", 0, 0, &root), "statx");
  if ((root.stx_attributes & STATX_ATTR_MOUNT_ROOT) == 0) GTEST_SKIP() << "in a chroot, mounts cannot be made private";
  const Process container([&](Pipe&) {
    checked(unshare(CLONE_NEWNS | CLONE_NEWIPC), "unshare");
    checked(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "mount");
    // Empty places of their own, in which whatever is left shows.
    const char* const places[] = {"/dev/shm", "/run", "/var/tmp", "/tmp"};
    for (const char* place : places) checked(mount("none", place, "tmpfs", 0, nullptr), "mount");
    checked(chdir("/tmp"), "chdir");
    for (std::size_t round = 0; round < scaled(24); ++round) {
      Process([&](Pipe&) {
        die_after(round * round * 50us);
        Worker near = near_worker();
        Worker far = far_worker();
        const Peer peer = near.connect(far.address());
        const Data source(large);
        while (true) peer.put(far.allocate(large).key(), 0, source).get();
      }).await_kill();
    }
    for (const char* place : places) EXPECT_TRUE(std::filesystem::is_empty(place)) << place;
    std::ifstream segments("/proc/sysvipc/shm");
    EXPECT_LE(std::count(std::istreambuf_iterator<char>(segments), {}, '\n'), 1);
  });
}

void expect_end_after_the_timeout(Request request, Errc code) {
  const auto start = Clock::now();
  EXPECT_EQ(request.wait().error, code);
  EXPECT_GT(Clock::now() - start, short_timeout() / 4);
  EXPECT_LT(Clock::now() - start, short_timeout() * 4);
}

TEST_P(DroppedPackets, InTheHandshakeFailWithinTheTimeout) {
  stage->hosts->partition();
  run([](Side& near) { expect_end_after_the_timeout(near.peer.send(tag, {}), Errc::unreachable); }, [](Side&) {},
      {.timeout = short_timeout(), .cold = true});
}

TEST_P(DroppedPackets, WithOnlyADirectedReceivePostedFailWithinTheTimeout) {
  const auto listen = [&](Side& side) {
    if (side.other != nullptr) stage->hosts->partition();
    side.sync();
    expect_end_after_the_timeout(side.worker->receive(tag, {}, {.from = side.peer}), Errc::peer_failed);
  };
  run(listen, listen, {.timeout = short_timeout()});
}

TEST_P(DroppedPackets, InMidTransferFailBothEnds) {
  const auto stream = [&](Side& side) {
    const bool sends = side.other != nullptr;
    const Pages buffer(16 * mib);
    const auto transfer = [&] {
      return sends ? side.peer.send(tag, buffer.bytes())
                   : side.worker->receive(tag, buffer.bytes(), {.from = side.peer});
    };
    transfer().get();
    side.sync();  // a send is done before all of it has arrived
    const std::jthread saboteur([&] {
      if (sends) stage->hosts->partition();
    });
    std::error_code error;
    auto last_success = Clock::now();
    while (!(error = transfer().wait().error)) last_success = Clock::now();
    EXPECT_EQ(error, Errc::peer_failed);
    EXPECT_LT(Clock::now() - last_success, short_timeout() * 4);
  };
  run(stream, stream, {.timeout = short_timeout()});
}

TEST_P(BusyPeer, ComputingForFiveTimeoutsIsNotDeathAndServesEverythingMeanwhile) {
  run(
      [](Side& near) {
        const auto key = near.hear<RemoteKey>();
        Request answer = near.worker->receive(tag, {}, {.from = near.peer});
        Data data = pattern(large, 1);
        // First with nothing but heartbeats.
        drive_for(*near.worker, 4 * short_timeout());
        near.peer.send(tag, data, {.until = Until::matched}).get();
        near.peer.send(other_tag, {}, {.until = Until::delivered}).get();
        near.peer.send_active(handler, {}, {}, {.until = Until::delivered}).get();
        near.peer.put(key, 0, data).get();
        near.peer.atomic<std::uint8_t>(AtomicOp::bit_or, key, 0, 0).get();
        near.peer.get(key, 0, data).get();
        EXPECT_TRUE(has_pattern(data, 1));
        drive_for(*near.worker, short_timeout());
        EXPECT_FALSE(answer.done());
        near.sync();
        answer.get();
      },
      [](Side& far) {
        const Target target(*far.worker, Kind::exposed, large);
        Data buffer(large);
        Request receive = far.worker->receive(tag, buffer, {.from = far.peer});
        far.tell(target.key());
        far.compute();
        receive.get();
        EXPECT_TRUE(has_pattern(buffer, 1) && has_pattern(target.bytes(), 1));
        far.peer.send(tag, {}).get();
      },
      {.timeout = short_timeout()});
}

TEST_P(StoppedPeer, CancelledTransfersEndAtOnceAndNeverTouchTheirBuffersAgain) {
  const std::size_t size = scaled(256 * mib);
  run(
      [&](Side& near) {
        const auto key = near.hear<RemoteKey>();
        const Pages source(size), landing(size), inbound(size), word(8);
        std::vector<Request> requests;
        // These three are under way when the peer stops, and the rest start after it.
        requests.push_back(near.peer.send(tag, source.bytes()));
        requests.push_back(near.peer.get(key, 0, landing.bytes()));
        requests.push_back(near.worker->receive(tag, inbound.bytes()));
        near.peer.send(other_tag, {}, {.until = Until::delivered}).get();
        near.other->stop();
        requests.push_back(near.peer.send(tag, source.bytes()));
        requests.push_back(near.peer.put(key, 0, source.bytes()));
        requests.push_back(near.peer.get(key, 0, landing.bytes()));
        requests.push_back(near.peer.atomic(AtomicOp::add, key, 0, 1, reinterpret_cast<int*>(word.bytes().data())));
        near.linger();
        for (Request& request : requests) request.cancel();
        for (Request& request : requests) {
          const std::error_code error = request.wait().error;
          EXPECT_TRUE(!error || error == Errc::cancelled) << error;
        }
        EXPECT_EQ(requests[3].wait().error, Errc::cancelled);
        for (const Pages* pages : {&source, &landing, &inbound, &word}) pages->revoke();

        near.other->resume();
        near.peer.flush().get();
        const Data after = pattern(large, 1);
        near.peer.send(Tag{3}, after).get();
      },
      [&](Side& far) {
        const Pages exposed(size), source(size), landing(size);
        const Region region = far.worker->expose(exposed.bytes());
        const Request requests[] = {far.worker->receive(tag, landing.bytes()), far.peer.send(tag, source.bytes())};
        far.tell(region.key());
        Data after(large);
        far.worker->receive(Tag{3}, after).get();
        EXPECT_TRUE(has_pattern(after, 1));
      },
      {.timeout = forever});
}

TEST_P(StoppedPeer, IsSilentAndSoFailsAfterTheTimeout) {
  run(
      [](Side& near) {
        near.other->stop();
        expect_end_after_the_timeout(near.worker->receive(tag, {}, {.from = near.peer}), Errc::peer_failed);
        near.other->kill();
      },
      wait_to_be_killed, {.timeout = short_timeout()});
}

// It stops between its questions and their answers, so on a datagram link it acknowledges none of those.
TEST_P(StoppedPeer, SurvivesIfItIsOnlyOwedAnswers) {
  static constexpr std::size_t size = 12 * kib;
  run(
      [](Side& near) {
        const Target target(*near.worker, Kind::exposed, size);
        near.worker->receive(tag, {}).get();
        drive_for(*near.worker, 100ms);
        near.tell(target.key());
        near.other->await_stop();
        drive_for(*near.worker, 3 * short_timeout());
        EXPECT_EQ(near.peer.error(), no_error) << near.peer.explain();
        near.other->resume();
        near.sync();
      },
      [](Side& far) {
        far.peer.send(tag, {}, {.until = Until::delivered}).get();
        const auto key = far.hear<RemoteKey>();
        Data word(8), bytes(size);
        Request requests[] = {far.peer.get(key, 0, word), far.peer.get(key, 0, bytes), far.peer.flush()};
        far.worker->progress();
        raise(SIGSTOP);
        for (Request& request : requests) EXPECT_EQ(request.wait().error, no_error) << far.peer.explain();
        far.sync();
      },
      {.timeout = short_timeout()});
}

TEST_P(Forking, ForkAndSystemDuringTrafficLeaveTheParentAlone) {
  static constexpr std::uint64_t rounds = 6;
  run(
      [](Side& near) {
        std::optional<Region> region = near.worker->allocate(8);
        for (std::uint64_t round = 0; round < rounds; ++round) {
          const Data payload = pattern(4 * large, round);
          Request send = near.peer.send(tag, payload);
          near.worker->progress();
          if (round % 2 == 0) {
            EXPECT_EQ(std::system("true"), 0);
          } else {
            in_forked_child([&] {
              EXPECT_TRUE(mentions(thrown([&] { near.worker->progress(); }).text, "fork"));
              EXPECT_THROW((void)near.peer.send(tag, {}), Error);
              send = {};
              region.reset();
              near.worker.reset();
            });
          }
          send.get();
        }
        near.tell(region->key());
        near.sync();
      },
      [](Side& far) {
        Data buffer(4 * large);
        for (std::uint64_t round = 0; round < rounds; ++round) {
          far.worker->receive(tag, buffer).get();
          EXPECT_TRUE(has_pattern(buffer, round));
        }
        far.peer.atomic<int>(AtomicOp::add, far.hear<RemoteKey>(), 0, 1).get();
        far.sync();
      });
}

TEST_P(Forking, AChildThatOutlivesItsParentDoesNotHideItsDeath) {
  checked(prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl");
  run(
      [](Side& near) {
        const auto orphan = near.hear<pid_t>();
        near.other->kill();
        EXPECT_EQ(near.worker->receive(tag, {}, {.from = near.peer}).wait().error, Errc::peer_failed);
        near.pipe.write("");
        EXPECT_EQ(waitpid(orphan, nullptr, 0), orphan);
      },
      [](Side& far) {
        if (checked(fork(), "fork") != 0) sleep_until_killed();
        far.tell(getpid());
        char word = 0;
        _exit(read(far.pipe.fd(), &word, 1) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
      },
      quick_to_see_death());
}

TEST_P(Forking, AChildCanMakeAWorkerOfItsOwn) {
  if (sanitized) GTEST_SKIP() << "the sanitizers support no new thread in the child of a process that has several";
  run(
      [&](Side& near) {
        in_forked_child(
            [&] { near_worker().connect(near.other_address).send(tag, {}, {.until = Until::matched}).get(); });
        near.peer.send(tag, {}).get();
      },
      [](Side& far) {
        EXPECT_FALSE(far.worker->receive(tag, {}).get().peer == far.peer);
        EXPECT_TRUE(far.worker->receive(tag, {}).get().peer == far.peer);
      });
}

}  // namespace
}  // namespace weft::test

// What is particular to the rc link. Runs in tools/rdma-lab, between rxe0 (near) and rxe1 (far).
#include "link/rc/rc.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "link/rc/offer.hpp"
#include "rdma/device_counters.hpp"
#include "support/pair.hpp"

namespace weft::test {
namespace {

constexpr Tag tag{1};

std::vector<LinkCase> rc_only() { return {soft_roce("rc", "rc")}; }
LINK_SUITE(Rc, rc_only);

// Root is exempt from the locked-memory limit.
void become_nobody(rlim_t locked_memory) {
  const rlimit limit{locked_memory, locked_memory};
  checked(setrlimit(RLIMIT_MEMLOCK, &limit), "setrlimit");
  checked(setuid(65534), "setuid");
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // setuid() has cleared it
}

using Body = std::function<void(Worker&, Peer)>;

// For workers whose settings differ. The far one is made after `prepare`, and is dialled.
void run_apart(
    const SettingMap& near_settings, const Body& near, const SettingMap& far_settings, const Body& far,
    const std::function<void()>& prepare = [] {}) {
  Process other([&](Pipe& pipe) {
    prepare();
    Worker worker({.settings = far_settings});
    pipe.write(worker.address().str());
    far(worker, worker.receive(Tag{0}, {}).get().peer);
    pipe.sync();
  });
  Worker worker({.settings = near_settings});
  const Peer peer = worker.connect(other.pipe.read());
  peer.send(Tag{0}, {}, {.until = Until::matched}).get();
  near(worker, peer);
  other.pipe.sync();
}

void receive_big(Worker& worker, Peer /*peer*/) {
  Data buffer(big);
  worker.receive(tag, buffer).get();
  EXPECT_TRUE(has_pattern(buffer, 1));
}

// Expects that link, and `reason` in the peer's explanation.
Body send_big_over(const std::string& link, const std::string& reason = "") {
  return [=](Worker& /*worker*/, Peer peer) {
    EXPECT_EQ(peer.link(), link) << peer.explain();
    EXPECT_TRUE(mentions(peer.explain(), reason));
    const Data payload = pattern(big, 1);
    peer.send(tag, payload).get();
  };
}

SettingMap on(const std::string& device, SettingMap settings = {}) {
  settings.insert({{"links", "rc,tcp"}, {"rdma_devices", device}, {"interfaces", "lo"}});
  return settings;
}

TEST_P(Rc, PutsGetsAndLargeMessagesGoByRdma) {
  run(
      [](Side& near) {
        const auto key = near.hear<RemoteKey>();
        const Data source = pattern(big, 1);
        Data back(big);
        EXPECT_TRUE(went_by_rdma("rxe1", [&] { near.peer.put(key, 0, source).get(); }));
        EXPECT_TRUE(went_by_rdma("rxe0", [&] { near.peer.get(key, 0, back).get(); }));
        EXPECT_TRUE(went_by_rdma("rxe1", [&] { near.peer.send(tag, back, {.until = Until::delivered}).get(); }));
        EXPECT_EQ(near.peer.counters().direct_accesses, 2);
      },
      [](Side& far) {
        const Region region = far.worker->allocate(big);
        far.tell(region.key());
        receive_big(*far.worker, far.peer);
      },
      {.settings = {{"ib_num_paths", "2"}}});
}

TEST_P(Rc, TheCountersCanTellCopiesFromRdma) {
  run(
      [](Side& near) {
        const Data source = pattern(big, 1);
        EXPECT_FALSE(went_by_rdma("rxe1", [&] { near.peer.send(tag, source, {.until = Until::delivered}).get(); }));
      },
      [](Side& far) { receive_big(*far.worker, far.peer); }, {.settings = {{"ib_pin_threshold", "inf"}}});
}

TEST_P(Rc, AnAccessToARegionThatHasJustClosedSparesAllOthers) {
  static constexpr int rounds = 3;
  run(
      [](Side& near) {
        const auto lasting = near.hear<RemoteKey>();
        const Data source = pattern(large, 1);
        for (int round = 0; round < rounds; ++round) {
          const auto closing = near.hear<RemoteKey>();
          const std::uint64_t direct = near.peer.counters().direct_accesses;
          near.peer.put(lasting, 0, source).get();
          near.peer.put(closing, 0, source).get();
          EXPECT_EQ(near.peer.counters().direct_accesses, direct + 2);
          near.compute();
          for (std::error_code error; !error;) {
            Request doomed = near.peer.put(closing, 0, source);
            Request innocent = near.peer.put(lasting, 0, source);
            error = doomed.wait().error;
            EXPECT_TRUE(!error || error == Errc::access_denied) << error.message();
            innocent.get();
          }
          near.sync();
        }
      },
      [](Side& far) {
        const Region lasting = far.worker->allocate(large);
        far.tell(lasting.key());
        for (int round = 0; round < rounds; ++round) {
          Data memory(large);
          std::optional<Region> closing = far.worker->expose(memory);
          far.tell(closing->key());
          far.compute();
          usleep(round * 5000);
          closing.reset();
          std::ranges::fill(memory, std::byte{});
          far.sync();
          EXPECT_TRUE(all_zero(memory));
          EXPECT_TRUE(has_pattern(lasting.bytes(), 1));
        }
      });
}

TEST_P(Rc, AdapterAtomicsAreUsedOnlyWhereTheOwnerAllowsThem) {
  for (const bool allowed : {false, true}) {
    run(
        [&](Side& near) {
          const auto key = near.hear<RemoteKey>();
          std::uint64_t before = 0;
          near.peer.atomic<std::uint64_t>(AtomicOp::add, key, 8, 40).get();
          near.peer.compare_exchange<std::uint64_t>(key, 8, 40, 0x0102, &before).get();
          EXPECT_EQ(before, 40);
          near.peer.atomic<std::uint64_t>(AtomicOp::load, key, 8, 0, &before).get();
          EXPECT_EQ(before, 0x0102);
          EXPECT_EQ(near.peer.counters().direct_accesses, allowed ? 3 : 0);
          near.sync();
        },
        [](Side& far) {
          std::array<std::uint64_t, 2> words{};
          const Region region = far.worker->expose(words);
          far.tell(region.key());
          far.sync();
          EXPECT_EQ(words[1], 0x0102);
        },
        {.settings = {{"ib_adapter_atomics", allowed ? "yes" : "no"}}});
  }
}

TEST_P(Rc, AtomicsByTheAdapterAndByFramesKeepOneOrder) {
  run(
      [](Side& near) {
        const auto key = near.hear<RemoteKey>();
        std::array<std::uint64_t, 20> before{};
        for (std::size_t i = 0; i < before.size(); ++i) {
          const bool adds = i % 4 < 2;
          near.peer
              .atomic<std::uint64_t>(adds ? AtomicOp::add : AtomicOp::exchange, key, 0, adds ? 1 : i + 1, &before[i])
              .detach();
        }
        near.peer.flush().get();
        for (std::size_t i = 0; i < before.size(); ++i) EXPECT_EQ(before[i], i);
        EXPECT_EQ(near.peer.counters().direct_accesses, before.size() / 2);
        near.sync();
      },
      [](Side& far) {
        const Region region = far.worker->allocate(8);
        far.tell(region.key());
        far.sync();
      },
      {.settings = {{"ib_adapter_atomics", "yes"}}});
}

TEST_P(Rc, IsChosenWithNoSettingsWhereMemoryCannotBeShared) {
  run_apart({}, send_big_over("rc"), {}, receive_big, [] { become_nobody(RLIM_INFINITY); });
}

TEST_P(Rc, TheEndsAgreeOnTheFamilyThatBothHaveAndTheSmallerMtu) {
  const SettingMap narrow{{"ib_roce_subnets", "fd99::/64"}, {"ib_path_mtu", "512"}};
  run_apart(on("rxe0"), send_big_over("rc"), on("rxe1", narrow), receive_big);
  run_apart(on("rxe0", narrow), send_big_over("rc"), on("rxe1"), receive_big);
}

TEST_P(Rc, ARefusedPortIsExplained) {
  run_apart(on("rxe0", {{"ib_gid_index", "1"}}), send_big_over("tcp", "IP families differ"),
            on("rxe1", {{"ib_gid_index", "2"}}), receive_big);
  run_apart(on("rxe0"), send_big_over("tcp", "WEFT_IB_MAX_NUM_EPS"), on("rxe1", {{"ib_max_num_eps", "0"}}),
            receive_big);
}

TEST_P(Rc, APathThatDropsEverythingGivesWayToTheNextLink) {
  run_apart(on("rxe0"), send_big_over("rc"), on("rxe1"), receive_big);  // so that the neighbours are known
  ASSERT_EQ(std::system("tc qdisc add dev veth0 root netem loss 100%"), 0);
  run_apart(on("rxe0"), send_big_over("tcp", "rc: not taken: nothing came back"), on("rxe1"), receive_big);
  EXPECT_EQ(std::system("tc qdisc del dev veth0 root"), 0);
}

TEST_P(Rc, TooLittleLockedMemoryIsNamedAndTheNextLinkIsTaken) {
  run_apart(on("rxe0"), send_big_over("tcp", "locked-memory limit (ulimit -l) is 64KiB"), on("rxe1"), receive_big,
            [] { become_nobody(64 * kib); });
}

TEST_P(Rc, MoreThanMayBeLockedIsPipelined) {
  allow(120s);
  const std::size_t size = std::max(scaled(256 * mib), 12 * mib);
  run_apart(
      on("rxe0"),
      [&](Worker& worker, Peer peer) {
        EXPECT_EQ(peer.link(), "rc");
        Data buffer = pattern(size, 1);
        peer.send(tag, buffer).get();
        std::ranges::fill(buffer, std::byte{});
        worker.receive(tag, buffer).get();
        EXPECT_TRUE(has_pattern(buffer, 1));
      },
      on("rxe1"),
      [&](Worker& worker, Peer peer) {
        Data buffer(size);
        worker.receive(tag, buffer).get();
        peer.send(tag, buffer).get();
      },
      [] { become_nobody(8 * mib); });
}

TEST_P(Rc, EveryTruncationOfAnOfferIsRefusedButThatToItsFirstFormat) {
  const Settings settings;
  const Log log = settings.log();
  Reactor reactor;
  std::uint64_t drops = 0;
  const LinkContext context{settings, log, reactor, drops};
  const auto link = make_rc_link(context);
  const auto dialler = link->open({.dialled = true});
  const Buffer whole = dialler->offer().bytes;
  Writer extension;
  rc::OfferExtension{.port = dialler->port()}.write(extension);
  const auto as_first_released = whole.end() - std::ssize(extension.take());
  for (auto end = whole.begin(); end != whole.end(); ++end) {
    const Thrown refusal = thrown([&] { link->open({.dialled = false})->preview({{whole.begin(), end}}); });
    EXPECT_EQ(refusal.code == no_error, end == as_first_released);
  }
  const auto answerer = link->open({.dialled = false});
  answerer->preview({whole});
  Offer answer = answerer->offer();
  EXPECT_THROW(dialler->accept({{answer.bytes.begin(), answer.bytes.end() - 1}}), Error);
  dialler->accept(std::move(answer));
  while (!dialler->probe()) link->poll();
}

}  // namespace
}  // namespace weft::test

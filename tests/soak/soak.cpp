// The soak test's conductor. It starts members on two hosts. In a storm it kills, stops, partitions and starves them,
// and the effects overlap. In a drill it injects one fault, for which nobody else may pay.
// SOAK_SECONDS and SOAK_SEED say how long, and with which faults.
#include <algorithm>
#include <cstdio>
#include <thread>

#include "soak/member.hpp"

namespace weft::test {
namespace {

// One on each host is never killed, so that whatever it leaks adds up.
constexpr std::array<std::size_t, 2> elders{0, members - 1};
constexpr std::size_t epochs = 6;

std::uint64_t from_environment(const char* name, std::uint64_t fallback) {
  const char* const text = std::getenv(name);
  return text == nullptr || *text == 0 ? fallback : std::stoull(text);
}

class Conductor {
 public:
  // With several paths between the hosts, the members have failover.
  explicit Conductor(std::uint64_t seed, std::size_t paths = 1) : random_(seed), hosts_(paths) {
    for (std::size_t slot = 0; slot < members; ++slot) start(slot);
  }
  ~Conductor() {
    if (!testing::Test::HasFailure() && std::uncaught_exceptions() == 0) order_all(Order::end);
  }

  // Storms and drills in turn: at least one of each.
  void run(Duration length) {
    const auto end = Clock::now() + length;
    do {
      storm(std::min<Duration>(length, 10s));
      if (!testing::Test::HasFailure()) drill();
    } while (Clock::now() < end && !testing::Test::HasFailure());
  }

  // Cuts and resets paths `count` times under steady traffic. Returns how many losses the members have seen.
  std::size_t sabotage(std::size_t count, Duration longest_pause) {
    ask_all(Order::calm);
    ask_all(Order::watch);
    order_all(Order::steady);
    // Only a cut that lasts is noticed, so some rounds are slow.
    for (bool slow = true; faults < count && !testing::Test::HasFailure(); slow = !slow) {
      const Duration pause = slow ? 1s : longest_pause;
      Saboteur saboteur(hosts_, {.seed = random_(), .first_pause = pause, .longest_pause = pause});
      saboteur.begin();
      const auto faults_in = [](const Saboteur::Tally& tally) { return tally.cuts + tally.resets; };
      const std::size_t wanted = std::min<std::size_t>(slow ? 3 : 250, count - faults);
      while (faults_in(saboteur.tally()) < wanted) std::this_thread::sleep_for(2 * pause);
      const Saboteur::Tally tally = saboteur.finish();
      faults += faults_in(tally);
      injected["cuts"] += tally.cuts;
      injected["resets"] += tally.resets;
    }
    ask_all(Order::quiet);
    ask_all(Order::verify);
    std::size_t losses = 0;
    for (const Report& report : ask_all(Order::sum)) losses += report.paths_lost;
    return losses;
  }

  // Returns the members' reports once nothing is under way and no connection is left.
  std::array<Report, members> settle() {
    ask_all(Order::calm);
    ask_all(Order::part);
    std::this_thread::sleep_for(short_timeout() / 5);  // for the goodbyes to be heard
    return ask_all(Order::report);
  }

  // A handshake that a partition cut off keeps its socket for 10 s. Only a leak outlasts that.
  std::size_t descriptors_once_down_to(std::size_t slot, std::size_t most) {
    for (const auto end = Clock::now() + stretched(15s);; std::this_thread::sleep_for(100ms)) {
      const std::size_t held = ask(slot, Order::report).descriptors;
      if (held <= most || Clock::now() > end) return held;
    }
  }

  std::size_t faults = 0;
  std::map<std::string, std::size_t> injected;  // by kind
  Report totals;

 private:
  void start(std::size_t slot) {
    const std::uint64_t seed = random_();
    processes_[slot].emplace([&](Pipe& pipe) {
      const Inside host(slot < members / 2 ? hosts_.near : hosts_.far);
      Member(slot, seed, pipe, hosts_.paths > 1).run();
    });
    addresses_[slot] = processes_[slot]->pipe.read();
    for (std::size_t other = 0; other < members; ++other) {
      if (!processes_[other]) continue;
      introduce(slot, other);
      introduce(other, slot);
    }
  }

  void introduce(std::size_t slot, std::size_t to) const {
    processes_[to]->pipe.write(std::string{static_cast<char>(Order::address), static_cast<char>(slot)} +
                               addresses_[slot]);
  }

  void count(const std::string& kind) {
    ++faults;
    ++injected[kind];
  }

  void storm(Duration length) {
    order_all(Order::storm);
    for (const auto end = Clock::now() + length; Clock::now() < end && !testing::Test::HasFailure();) {
      pause(short_timeout());
      inject();
    }
  }

  // The kinds come in a random order, but none twice before all have come.
  void inject() {
    if (deck_.empty()) {
      deck_ = {&Conductor::partition, &Conductor::stop, &Conductor::restart, &Conductor::starve};
      std::ranges::shuffle(deck_, random_);
    }
    (this->*deck_.back())();
    deck_.pop_back();
  }

  // Half of the partitions, stops and shortages outlast the peers' timeout.
  void partition() {
    count("partitions");
    hosts_.partition();
    pause(2 * short_timeout());
    hosts_.heal();
  }

  void stop() {
    count("stops");
    stop_for(any_slot(), some_of(2 * short_timeout()));
  }

  void restart() {
    count("kills");
    std::size_t slot = any_slot();
    while (std::ranges::count(elders, slot) != 0) slot = any_slot();
    processes_[slot]->kill();
    pause(short_timeout() / 4);
    start(slot);
    processes_[slot]->pipe.tell(Order::storm);
  }

  void starve() {
    if (!can_fail_allocations()) return;
    count("shortages of memory");
    const std::size_t slot = any_slot();
    processes_[slot]->pipe.tell(Order::starve);
    std::this_thread::sleep_for((short_timeout() / 5) + some_of(2 * short_timeout()));
    ask(slot, Order::feed);
  }

  void drill() {
    constexpr std::array drills{&Conductor::redials, &Conductor::long_outage, &Conductor::short_stops,
                                &Conductor::long_stop};
    settle();
    (this->*drills.at(drills_done_++ % drills.size()))();
  }

  void redials() {
    count("drills of redials");
    ask(any_slot(), Order::redial);
    ask_all(Order::quiet);
    EXPECT_EQ(totals.farewells_received, totals.farewells_sent) << "a message that was reported as sent was lost";
  }

  // The members keep dialling through it. Afterwards they dial one at a time, so that none is helped by another's dial.
  void long_outage() {
    count("long outages");
    order_all(Order::storm);
    std::this_thread::sleep_for(short_timeout() / 2);
    hosts_.partition();
    std::this_thread::sleep_for((3 * short_timeout()) +
                                some_of(std::min<std::size_t>(drills_done_, 20) * short_timeout()));
    ask_all(Order::quiet);
    hosts_.heal();
    const std::size_t first = any_slot();
    for (std::size_t step = 0; step < members; ++step) ask((first + step) % members, Order::dial);
  }

  void short_stops() {
    ask_all(Order::calm);
    ask_all(Order::watch);
    order_all(Order::steady);
    for (int i = 0; i < 3; ++i) {
      count("short stops");
      std::this_thread::sleep_for(short_timeout() / 2);
      stop_for(any_slot(), some_of(short_timeout() / 4));
    }
    ask_all(Order::quiet);
    ask_all(Order::verify);
  }

  // It waits for the others, and they wait for nothing.
  void long_stop() {
    count("long stops");
    const std::size_t slot = any_slot();
    ask_all(Order::calm);
    ask_all(Order::watch);
    ask_all(Order::quiet);
    ask(slot, Order::listen);
    pause(short_timeout());
    stop_for(slot, (2 * short_timeout()) + some_of(2 * short_timeout()));
    std::this_thread::sleep_for(short_timeout() * 3 / 2);
    ask_all(Order::verify);
  }

  void stop_for(std::size_t slot, Duration time) {
    processes_[slot]->stop();
    std::this_thread::sleep_for(time);
    processes_[slot]->resume();
  }

  std::size_t any_slot() { return random_() % members; }
  Duration some_of(Duration most) { return Duration(random_() % most.count()); }
  void pause(Duration most) { std::this_thread::sleep_for(some_of(most)); }

  void order_all(Order order) const {
    for (const auto& process : processes_) process->pipe.tell(order);
  }

  std::array<Report, members> ask_all(Order order) {
    order_all(order);
    std::array<Report, members> reports;
    for (std::size_t slot = 0; slot < members; ++slot) reports[slot] = hear(slot);
    return reports;
  }

  Report ask(std::size_t slot, Order order) {
    processes_[slot]->pipe.tell(order);
    return hear(slot);
  }

  Report hear(std::size_t slot) {
    const auto report = processes_[slot]->pipe.hear<Report>();
    for (const auto field :
         {&Report::failed, &Report::cancelled, &Report::died_idle, &Report::redials, &Report::farewells_sent,
          &Report::farewells_received, &Report::failed_allocations, &Report::sums_checked}) {
      totals.*field += report.*field;
    }
    std::ranges::transform(totals.succeeded, report.succeeded, totals.succeeded.begin(), std::plus());
    return report;
  }

  std::vector<void (Conductor::*)()> deck_;
  std::size_t drills_done_ = 0;
  std::mt19937_64 random_;
  TwoHosts hosts_;
  std::array<std::string, members> addresses_;
  std::array<std::optional<Process>, members> processes_;
};

TEST(Soak, EveryOperationEndsOnceWithTheRightBytesAndNothingLeaks) {
  SKIP_WITHOUT_HOSTS();
  const std::chrono::seconds length(from_environment("SOAK_SECONDS", 9));
  allow(length + 300s);
  Conductor conductor(from_environment("SOAK_SEED", 1));
  // The first half finds each pool's high-water mark, and makes each link. The second half must add next to nothing.
  std::array<Report, members> most{};
  for (std::size_t epoch = 0; epoch < epochs && !HasFailure(); ++epoch) {
    conductor.run(Duration(length) / epochs);
    const std::array<Report, members> reports = conductor.settle();
    for (const std::size_t slot : elders) {
      const Report& now = reports[slot];
      std::printf("after %zu faults, member %zu holds %zu KiB and %zu descriptors\n", conductor.faults, slot,
                  now.resident / kib, now.descriptors);
      if (epoch < epochs / 2) {
        most[slot].resident = std::max(most[slot].resident, now.resident);
        most[slot].descriptors = std::max(most[slot].descriptors, now.descriptors);
        continue;
      }
      EXPECT_LE(conductor.descriptors_once_down_to(slot, most[slot].descriptors), most[slot].descriptors);
      if (!sanitized) {  // which holds freed memory back
        EXPECT_LE(now.resident, most[slot].resident + (8 * mib));
      }
    }
  }
  const Report& totals = conductor.totals;
  std::printf(
      "operations that were reported: %zu succeeded on shm, %zu on tcp, %zu on udp; %zu failed, %zu cancelled\n",
      totals.succeeded[0], totals.succeeded[1], totals.succeeded[2], totals.failed, totals.cancelled);
  std::printf("%zu peers died while idle, and were closed\n", totals.died_idle);
  for (const auto& [kind, count] : conductor.injected) std::printf("%zu %s\n", count, kind.c_str());
  std::printf("%zu redials; %zu of %zu messages sent before their closes arrived; %zu allocations failed\n",
              totals.redials, totals.farewells_received, totals.farewells_sent, totals.failed_allocations);
  EXPECT_EQ(conductor.injected.size(), can_fail_allocations() ? 8U : 7U);
  EXPECT_GT(totals.farewells_sent, 0U);
  EXPECT_EQ(totals.failed_allocations > 0, can_fail_allocations());
  EXPECT_GT(std::ranges::min(totals.succeeded), 0U);
  EXPECT_GT(totals.failed, 0U);
  EXPECT_GT(totals.cancelled, 0U);
}

// SOAK_PAUSE is the longest time between two faults, in milliseconds.
TEST(Soak, NoOperationFailsWhileOnePathLives) {
  SKIP_WITHOUT_HOSTS();
  const std::chrono::milliseconds pause(from_environment("SOAK_PAUSE", 10));
  allow(200s + std::chrono::ceil<std::chrono::seconds>(2000 * pause));
  Conductor conductor(from_environment("SOAK_SEED", 1), 3);
  const std::size_t losses = conductor.sabotage(scaled(1000), pause);
  const Report& totals = conductor.totals;
  std::printf("%zu cuts and %zu resets, in which members lost a path %zu times; %zu operations on tcp, %zu on udp\n",
              conductor.injected["cuts"], conductor.injected["resets"], losses, totals.succeeded[1],
              totals.succeeded[2]);
  EXPECT_EQ(totals.failed, 0U);
  EXPECT_EQ(totals.sums_checked, 2 * members * (members - 1));
  EXPECT_GT(losses, 0U);
  EXPECT_GT(std::ranges::min(totals.succeeded), 0U);
}

}  // namespace
}  // namespace weft::test

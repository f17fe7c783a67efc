// The soak test's conductor: it starts members on two hosts, and kills, stops, restarts and partitions them.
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
  explicit Conductor(std::uint64_t seed) : random_(seed) {
    for (std::size_t slot = 0; slot < members; ++slot) start(slot);
  }
  ~Conductor() {
    if (!testing::Test::HasFailure() && std::uncaught_exceptions() == 0) order_all(Order::end);
  }

  void storm(Duration length) {
    order_all(Order::storm);
    for (const auto end = Clock::now() + length; Clock::now() < end && !testing::Test::HasFailure(); ++faults) {
      pause(short_timeout());
      inject();
    }
  }

  // Returns the members' reports once nothing is under way and no connection is left.
  std::array<Report, members> settle() {
    ask_all(Order::calm);
    ask_all(Order::part);
    std::this_thread::sleep_for(short_timeout() / 5);  // for the goodbyes to be heard
    return ask_all(Order::report);
  }

  std::size_t faults = 0;
  Report totals;

 private:
  void start(std::size_t slot) {
    const std::uint64_t seed = random_();
    processes_[slot].emplace([&](Pipe& pipe) {
      const Inside host(slot < members / 2 ? hosts_.near : hosts_.far);
      Member(slot, seed, pipe).run();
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

  // Half of the stops and partitions outlast the peers' timeout.
  void inject() {
    const std::size_t slot = random_() % members;
    const std::size_t kind = random_() % 4;
    if (kind == 0) {
      hosts_.partition();
      pause(2 * short_timeout());
      hosts_.heal();
    } else if (kind == 1 || std::ranges::count(elders, slot) != 0) {
      processes_[slot]->stop();
      pause(2 * short_timeout());
      processes_[slot]->resume();
    } else {
      processes_[slot]->kill();
      pause(short_timeout() / 4);
      start(slot);
      processes_[slot]->pipe.tell(Order::storm);
    }
  }

  void pause(Duration most) { std::this_thread::sleep_for(Duration(random_() % most.count())); }

  void order_all(Order order) const {
    for (const auto& process : processes_) process->pipe.tell(order);
  }

  std::array<Report, members> ask_all(Order order) {
    order_all(order);
    std::array<Report, members> reports;
    for (std::size_t slot = 0; slot < members; ++slot) {
      const Report& report = reports[slot] = processes_[slot]->pipe.hear<Report>();
      totals.failed += report.failed;
      totals.cancelled += report.cancelled;
      totals.died_idle += report.died_idle;
      std::ranges::transform(totals.succeeded, report.succeeded, totals.succeeded.begin(), std::plus());
    }
    return reports;
  }

  std::mt19937_64 random_;
  TwoHosts hosts_;
  std::array<std::string, members> addresses_;
  std::array<std::optional<Process>, members> processes_;
};

TEST(Soak, EveryOperationEndsOnceWithTheRightBytesAndNothingLeaks) {
  SKIP_WITHOUT_HOSTS();
  const std::chrono::seconds length(from_environment("SOAK_SECONDS", 9));
  allow(length + 120s);
  Conductor conductor(from_environment("SOAK_SEED", 1));
  // The first half finds each pool's high-water mark, and makes each link. The second half must add next to nothing.
  std::array<Report, members> most{};
  for (std::size_t epoch = 0; epoch < epochs && !HasFailure(); ++epoch) {
    conductor.storm(Duration(length) / epochs);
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
      EXPECT_LE(now.descriptors, most[slot].descriptors);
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
  EXPECT_GT(std::ranges::min(totals.succeeded), 0U);
  EXPECT_GT(totals.failed, 0U);
  EXPECT_GT(totals.cancelled, 0U);
}

}  // namespace
}  // namespace weft::test

// Each allocation of a worker's life fails in turn: alone, and with all that follow. A sample of them is tried, or with
// FULL=1 all. ALLOCATION=N tries one.
#include <cstdlib>

#include "limits/trial.hpp"

namespace weft::test {
namespace {

struct Shortage {
  std::string link;
  bool encrypt;
  bool lasts;
};

std::ostream& operator<<(std::ostream& out, const Shortage& shortage) {
  return out << shortage.link << (shortage.encrypt ? "_encrypted" : "") << (shortage.lasts ? "_from_then_on" : "_once");
}

std::vector<Shortage> shortages() {
  std::vector<Shortage> all;
  for (const bool lasts : {false, true}) {
    all.insert(all.end(), {{"shm", false, lasts}, {"tcp", false, lasts}, {"tcp", true, lasts}, {"udp", false, lasts}});
  }
  return all;
}

std::vector<std::uint64_t> allocations_to_fail(std::uint64_t count) {
  if (const char* const one = std::getenv("ALLOCATION")) return {std::stoull(one)};
  const char* const full = std::getenv("FULL");
  const std::uint64_t stride = full != nullptr && *full != 0 ? 1 : 1 + (count / scaled(40));
  std::vector<std::uint64_t> numbers;
  for (std::uint64_t number = stride / 2; number < count; number += stride) numbers.push_back(number);
  return numbers;
}

using NoMemory = testing::TestWithParam<Shortage>;
INSTANTIATE_TEST_SUITE_P(, NoMemory, testing::ValuesIn(shortages()), testing::PrintToStringParamName());

TEST_P(NoMemory, CallsThrowOrRequestsFailAndTheWorkerRecovers) {
  if (!can_fail_allocations()) GTEST_SKIP() << "this sanitizer keeps operator new to itself";
  Trial trial{.links = GetParam().link, .encrypt = GetParam().encrypt};
  const Verdict healthy = run_trial(trial);
  ASSERT_TRUE(healthy.worked());
  ASSERT_EQ(healthy.link, GetParam().link);
  ASSERT_GT(healthy.allocations, 100U);

  std::size_t noticed = 0;
  for (const std::uint64_t number : allocations_to_fail(healthy.allocations)) {
    trial.first_failing = number;
    trial.last_failing = GetParam().lasts ? AllocationFaults::none : number;
    Verdict verdict = run_trial(trial);
    // What a healthy life leaves is the process's own, and is made once.
    if (verdict.wrong.empty() && verdict.blocks_left > healthy.blocks_left) verdict.wrong = "it has leaked memory";
    EXPECT_TRUE(verdict.survived()) << "allocation " << number << " of " << healthy.allocations << " failed, at\n"
                                    << verdict.first_failed.text()
                                    << (verdict.last_failed.depth != 0 ? "and the last to fail was at\n" : "")
                                    << verdict.last_failed.text();
    noticed += verdict.error.empty() ? 0 : 1;
  }
  EXPECT_GT(noticed, 0U);
}

}  // namespace
}  // namespace weft::test

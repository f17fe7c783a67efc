// Runs each fuzz target on its seeds, and on a few seeded mutations of each.
#include <gtest/gtest.h>

#include <random>

#include "fuzz/targets.hpp"
#include "support/pace.hpp"

namespace weft::fuzz {

void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

namespace {

using Seeds = testing::TestWithParam<Target>;
INSTANTIATE_TEST_SUITE_P(, Seeds, testing::ValuesIn(targets), testing::PrintToStringParamName());

TEST_P(Seeds, AndTheirMutationsAreHarmless) {
  const std::vector<Buffer> seeds = seeds_of(GetParam());
  ASSERT_FALSE(seeds.empty());
  std::mt19937 random(7);
  for (const Buffer& seed : seeds) {
    GetParam().run(seed);
    for (std::size_t round = 0; round < test::scaled(40); ++round) {
      Buffer changed = seed;
      changed[random() % changed.size()] = static_cast<std::byte>(random());
      if (round % 4 == 0) changed.resize(random() % changed.size());
      GetParam().run(changed);
    }
  }
}

}  // namespace
}  // namespace weft::fuzz

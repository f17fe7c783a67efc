// When and how regions are registered.
#include <sys/mman.h>

#include "adapter/weft/hosts.hpp"

namespace weft::test {
namespace {

using Regions = OnModel;

std::uint64_t direct(const Two& two) { return two.peer.counters().direct_accesses; }

TEST_F(Regions, AFewSmallAccessesPinNoLargeOne) {
  Two two;
  const Region target = two.far.allocate(4096 * mib), source = two.near.allocate(4096 * mib);
  const Region small = two.far.allocate(mib);
  const model::Counters done = during([&] {
    for (int i = 0; i < 100; ++i) two.finish(two.peer.put(target.key(), i * mib, source.bytes().first(8)));
    two.finish(two.peer.put(small.key(), 0, source.bytes().subspan(100 * mib, 64 * kib)));
  });
  EXPECT_LE(done.largest_registration, 8 * mib);
  EXPECT_EQ(direct(two), 1);
}

TEST_F(Regions, ALargeOneIsPinnedOnceItIsBusyAndIsServedMeanwhile) {
  Two two;
  const Region region = two.far.allocate(64 * mib);
  Data source(mib);
  const auto put = [&] {
    fill(source, ++two.seed);
    two.finish(two.peer.put(region.key(), 0, source));
    EXPECT_TRUE(has_pattern(region.bytes().first(mib), two.seed));
  };
  model::hold_registrations(64 * mib);
  for (int i = 0; i < 8; ++i) put();
  two.until([] { return model::counters().alive.held_registrations == 1; });
  put();
  EXPECT_EQ(direct(two), 0);
  model::release_registrations();
  while (direct(two) == 0) put();
  EXPECT_TRUE(moves_in_place(source, mib, put));
}

TEST_F(Regions, OneMayCloseWhileItIsBeingPinned) {
  Two two;
  const Data source(8 * mib);
  const std::size_t locked = model::counters().alive.locked_bytes;
  model::hold_registrations(64 * mib);
  std::optional<Region> region = two.far.allocate(64 * mib);
  const RemoteKey key = region->key();
  two.finish(two.peer.put(key, 0, source));
  two.until([] { return model::counters().alive.held_registrations == 1; });
  region.reset();
  model::release_registrations();
  EXPECT_EQ(thrown([&] { two.finish(two.peer.put(key, 0, source)); }).code, Errc::access_denied);
  two.until([&] { return model::counters().alive.locked_bytes < locked + (32 * mib); });
}

TEST_F(Regions, OneThatCouldNotBePinnedIsExplainedAndTriedAgain) {
  in_forked_child([this] {  // a process warns only once
    Two two;
    const Region region = two.far.allocate(4 * mib);
    const Data source(8 * kib);
    model::set_locked_limit(model::counters().alive.locked_bytes + mib);
    two.finish(two.peer.put(region.key(), 0, source));
    EXPECT_EQ(direct(two), 0);
    EXPECT_TRUE(mentions(warnings(), "ulimit -l"));
    model::set_locked_limit(model::unlimited);
    while (direct(two) == 0) two.finish(two.peer.put(region.key(), 0, source));
  });
}

TEST_F(Regions, TheyAreSourcesAndSinksOnOmniPathToo) {
  for (const model::Profile profile : {model::Profile::mlx5, model::Profile::omnipath}) {
    use(profile);
    Two two;
    const Region theirs = two.far.allocate(mib), ours = two.near.allocate(2 * mib);
    const auto there_and_back = [&] {
      fill(ours.bytes().first(mib), ++two.seed);
      two.finish(two.peer.put(theirs.key(), 0, ours.bytes().first(mib)));
      two.finish(two.peer.get(theirs.key(), 0, ours.bytes().last(mib)));
      EXPECT_TRUE(has_pattern(ours.bytes().last(mib), two.seed));
    };
    there_and_back();
    EXPECT_TRUE(moves_in_place(ours.bytes(), 2 * mib, there_and_back));
  }
}

TEST_F(Regions, OneInReadOnlyMemoryIsSentInPlace) {
  Two two;
  const Pages constant(mib);
  fill(constant.bytes(), 7);
  checked(mprotect(constant.bytes().data(), mib, PROT_READ), "mprotect");
  const std::span<std::byte> bytes = constant.bytes();
  const Region ours = two.near.expose_read_only(bytes), theirs = two.far.allocate(mib);
  const auto put = [&] { two.finish(two.peer.put(theirs.key(), 0, bytes)); };
  put();
  EXPECT_TRUE(moves_in_place(bytes, mib, put));
  EXPECT_TRUE(has_pattern(theirs.bytes(), 7));
}

}  // namespace
}  // namespace weft::test

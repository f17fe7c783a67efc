// Keys for a range of a region and one peer.
#include <sys/resource.h>

#include <algorithm>
#include <thread>

#include "service/helpers.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

LINK_SUITE(Grant, main_links);

TEST_P(Grant, ReachesOnlyItsRangeWithItsRights) {
  run(
      [](Side& near) {
        for (const Kind kind : kinds) {
          const Target target(*near.worker, kind, 4 * large);
          const Region slot = target.region().grant(near.peer, large, large);
          const Region view = slot.grant(near.peer, 8, 8, Access::read);
          EXPECT_EQ(slot.bytes().data(), target.bytes().data() + large);
          near.tell(std::array{slot.key(), view.key()});
          near.sync();
          EXPECT_TRUE(has_pattern(slot.bytes(), 1));
          EXPECT_TRUE(all_zero(target.bytes().first(large)) && all_zero(target.bytes().last(2 * large)));
        }
      },
      [](Side& far) {
        const Data payload = pattern(large, 1);
        for (std::size_t round = 0; round < std::size(kinds); ++round) {
          const auto [slot, view] = far.hear<std::array<RemoteKey, 2>>();
          EXPECT_EQ(slot.size(), large);
          far.peer.put(slot, 0, payload).get();
          EXPECT_EQ(far.peer.put(slot, 1, payload).wait().error, Errc::out_of_range);
          EXPECT_EQ(far.peer.put(view, 0, "x"sv).wait().error, Errc::access_denied);
          Data word(8);
          far.peer.get(view, 0, word).get();
          EXPECT_TRUE(std::ranges::equal(word, std::span(payload).subspan(8, 8)));
          far.sync();
        }
      });
}

TEST_P(Grant, ARevokedRegionKeepsItsBytesAndTakesItsGrantsAlong) {
  run(
      [](Side& near) {
        Region whole = near.worker->allocate(large);
        const Region part = whole.grant(near.peer, 0, 8);
        near.tell(std::array{whole.key(), part.key()});
        near.sync();
        whole.revoke();
        whole.revoke();
        near.sync();
        near.sync();
        EXPECT_TRUE(has_pattern(whole.bytes(), 1));
      },
      [](Side& far) {
        const auto keys = far.hear<std::array<RemoteKey, 2>>();
        const Data payload = pattern(large, 1);
        far.peer.put(keys[0], 0, payload).get();
        far.sync();
        far.sync();
        for (const RemoteKey& key : keys) EXPECT_EQ(far.peer.put(key, 0, "late"sv).wait().error, Errc::access_denied);
        far.sync();
      });
}

TEST_P(Grant, NothingLandsOnceItOrItsRegionHasBeenDestroyed) {
  constexpr std::size_t size = 8 * mib;
  run(
      [](Side& near) {
        for (const bool by_parent : {false, true}) {
          Data memory(size);
          std::optional<Region> whole = near.worker->expose(memory);
          std::optional<Region> slot = whole->grant(near.peer, 0, size);
          near.tell(slot->key());
          near.sync();
          (by_parent ? whole : slot).reset();
          std::ranges::fill(memory, std::byte{0});
          near.sync();
          EXPECT_TRUE(all_zero(memory));
          if (by_parent) {
            EXPECT_EQ(thrown([&] { slot->grant({}, 0, 1); }).code, Errc::access_denied);
          }
        }
      },
      [](Side& far) {
        const Data payload = pattern(size, 1);
        for (int round = 0; round < 2; ++round) {
          const auto key = far.hear<RemoteKey>();
          far.peer.put(key, 0, payload).get();
          far.sync();
          std::error_code error;
          while (!error) error = far.peer.put(key, 0, payload).wait().error;
          EXPECT_EQ(error, Errc::access_denied);
          far.sync();
        }
      });
}

TEST(Grants, ServeOnlyTheirPeerAndNotItsNextConnection) {
  Context context;
  Worker server(context), sibling(context);
  Worker owner, stranger;
  const Region pool = context.allocate(4096);
  const Region slot = pool.grant(introduce(owner, server), 0, 8);
  const Region open = pool.grant({}, 8, 8);
  const auto put = [](Peer to, const Region& region) { return to.put(region.key(), 0, "x"sv).wait().error; };
  EXPECT_EQ(put(owner.connect(server.address()), slot), no_error);
  EXPECT_EQ(put(stranger.connect(server.address()), slot), Errc::access_denied);
  EXPECT_EQ(put(stranger.connect(server.address()), open), no_error);
  // The first peer of another worker has the same id there.
  EXPECT_EQ(put(stranger.connect(sibling.address()), slot), Errc::access_denied);
  owner.connect(server.address()).close().get();
  EXPECT_EQ(put(owner.connect(server.address()), slot), Errc::access_denied);
}

TEST(Grants, GiveNoMoreThanTheirRegionHas) {
  Worker worker;
  const Region pool = worker.allocate(100, Access::read);
  EXPECT_EQ(thrown([&] { pool.grant({}, 0, 100, Access::write); }).code, Errc::access_denied);
  EXPECT_EQ(thrown([&] { pool.grant({}, 1, 100); }).code, Errc::out_of_range);
  EXPECT_EQ(thrown([&] { pool.grant({}, ~std::uint64_t{0}, 2); }).code, Errc::out_of_range);
  EXPECT_EQ(pool.grant({}, 100, 0).key().size(), 0U);
}

TEST(Grants, MayBeDestroyedWhileAnotherThreadDestroysTheirRegion) {
  Context context;
  Worker server(context), client;
  const Peer peer = client.connect(server.address());
  for (int round = 0; round < 50; ++round) {
    std::optional<Region> pool = context.allocate(large);
    std::optional<Region> slot = pool->grant({}, 0, large);
    const RemoteKey key = slot->key();
    const Data payload(large);
    peer.put(key, 0, "x"sv).get();
    const Request flowing = peer.put(key, 0, payload);
    const std::jthread other([&] { slot.reset(); });
    pool.reset();
    EXPECT_EQ(peer.put(key, 0, "x"sv).wait().error, Errc::access_denied);
  }
}

TEST(Regions, LeaveMostDescriptorsToTheProgram) {
  Process child([](Pipe& /*pipe*/) {
    const rlimit limit{256, 256};
    checked(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
    Worker server, client;
    const std::size_t before = open_descriptors();
    std::vector<Region> regions;
    for (int round = 0; round < 2; ++round) {
      regions.clear();
      while (regions.size() < 300) regions.push_back(server.allocate(64));
      EXPECT_EQ(open_descriptors() - before, 64U);
    }
    for (const Region& each : regions) client.connect(server.address()).put(each.key(), 0, "x"sv).get();
  });
}

}  // namespace
}  // namespace weft::test

// A peer that has been cut off stops using its mappings, and the owner learns when it has.
#include <algorithm>
#include <csignal>
#include <thread>

#include "service/helpers.hpp"

namespace weft::test {
namespace {

constexpr std::size_t piece = 256 * kib;

std::vector<LinkCase> shared_memory() {
  std::vector<LinkCase> links = main_links();
  std::erase_if(links, [](const LinkCase& each) { return each.link != "shm"; });
  return links;
}

std::size_t count_nonzero(std::span<const std::byte> bytes) {
  return bytes.size() - static_cast<std::size_t>(std::ranges::count(bytes, std::byte{0}));
}

// A list that writes all of a region again and again.
std::vector<Segment> laps(std::size_t size, std::size_t count) { return {count, Segment{0, 0, size}}; }

LINK_SUITE(Mapping, shared_memory);

TEST_P(Mapping, APutThatIsStoppedMidwayLandsAtMostOnePieceAfterAnAbortAndFails) {
  constexpr std::size_t size = 16 * mib;
  run(
      [](Side& near) {
        const Region pool = near.worker->allocate(size);
        near.tell(pool.key());
        near.sync();
        near.until([&] { return near.pipe.readable(); });
        near.pipe.read();
        near.other->stop();
        near.peer.abort();
        Request quiesced = near.peer.quiesced();
        EXPECT_FALSE(quiesced.wait_for(50ms)) << "it may have a piece in hand";
        std::ranges::fill(pool.bytes(), std::byte{0});
        near.other->resume();
        quiesced.get();
        EXPECT_LE(count_nonzero(pool.bytes()), piece);
        std::ranges::fill(pool.bytes(), std::byte{0});
        near.sync();
        EXPECT_EQ(count_nonzero(pool.bytes()), 0U);
      },
      [](Side& far) {
        const auto key = far.hear<RemoteKey>();
        const Region mine = far.worker->allocate(size);
        std::ranges::fill(mine.bytes(), std::byte{0xaa});
        far.peer.put(key, 0, "x"sv).get();
        far.sync();
        Request put = far.peer.put(key, mine, laps(size, 100'000), {.notify = tag});
        far.pipe.write("begun");
        EXPECT_EQ(put.wait().error, Errc::peer_failed);
        far.sync();
      });
}

TEST_P(Mapping, NoAccessSucceedsOnceThePeerHasAborted) {
  run(
      [](Side& near) {
        const Region pool = near.worker->allocate(4096);
        near.tell(pool.key());
        near.sync();
        // It resumes before its keeper can have seen the socket close.
        near.other->stop();
        near.peer.abort();
        near.pipe.write("go");
        near.other->resume();
        near.sync();
        EXPECT_TRUE(all_zero(pool.bytes()));
      },
      [](Side& far) {
        const auto key = far.hear<RemoteKey>();
        std::uint64_t word = 0;
        far.peer.get(key, 0, bytes_of(word)).get();
        far.sync();
        far.pipe.read();
        Request accesses[] = {far.peer.put(key, 0, "late"sv), far.peer.get(key, 0, bytes_of(word)),
                              far.peer.atomic<std::uint64_t>(AtomicOp::add, key, 8, 1)};
        for (Request& each : accesses) EXPECT_EQ(each.wait().error, Errc::peer_failed);
        far.sync();
      });
}

TEST_P(Mapping, AStoppedPeerQuiescesWhenItIsKilled) {
  run(
      [](Side& near) {
        const Region pool = near.worker->allocate(4096);
        near.tell(pool.key());
        near.sync();
        near.other->stop();
        Request quiesced = near.peer.quiesced();
        EXPECT_EQ(near.worker->receive(tag, {}, {.from = near.peer}).wait().error, Errc::peer_failed);
        EXPECT_FALSE(quiesced.wait_for(50ms));
        Request left_waiting = near.peer.quiesced().timeout(1ms);
        EXPECT_EQ(left_waiting.wait().error, Errc::timed_out);
        near.other->kill();
        quiesced.get();
        EXPECT_TRUE(near.peer.quiesced().done());
      },
      [](Side& far) {
        far.peer.put(far.hear<RemoteKey>(), 0, "x"sv).get();
        far.sync();
        sleep_until_killed();
      },
      {.timeout = short_timeout()});
}

TEST_P(Mapping, AWorkerThatIsDestroyedCancelsTheWaitForQuiescence) {
  run(
      [](Side& near) {
        const Region pool = near.worker->allocate(4096);
        near.tell(pool.key());
        near.sync();
        near.other->stop();
        near.peer.abort();
        Request quiesced = near.peer.quiesced();
        near.worker.reset();
        EXPECT_EQ(quiesced.wait().error, Errc::cancelled);
        near.other->kill();
      },
      [](Side& far) {
        far.peer.put(far.hear<RemoteKey>(), 0, "x"sv).get();
        far.sync();
        sleep_until_killed();
      });
}

TEST_P(Mapping, ALongPutObeysItsTimeoutAndItsProcessIsNotDeclaredDead) {
  constexpr std::size_t size = 16 * mib;
  run(
      [](Side& near) {
        const Region pool = near.worker->allocate(size);
        near.tell(pool.key());
        EXPECT_EQ(near.worker->receive(tag, {}, {.from = near.peer}).wait().error, no_error) << near.peer.explain();
        EXPECT_FALSE(near.worker->probe(other_tag));
      },
      [](Side& far) {
        const auto key = far.hear<RemoteKey>();
        const Region mine = far.worker->allocate(size);
        far.peer.put(key, 0, "x"sv).get();
        // 1.6 TB would take minutes.
        Request put = far.peer.put(key, mine, laps(size, 100'000), {.notify = other_tag}).timeout(3 * short_timeout());
        EXPECT_FALSE(put.done());
        std::this_thread::sleep_for(2 * short_timeout());
        EXPECT_EQ(put.wait().error, Errc::timed_out);
        far.peer.send(tag, {}).get();
      },
      {.timeout = short_timeout()});
}

LINK_SUITE(Quiescence, main_links);

TEST_P(Quiescence, FollowsTheEndAtOnceIfThePeerHasMappedNothing) {
  run(
      [](Side& near) {
        const Target target(*near.worker, Kind::exposed, 64);
        near.tell(target.key());
        Request quiesced = near.peer.quiesced();
        near.sync();
        EXPECT_FALSE(quiesced.done());
        near.other->stop();
        near.peer.abort();
        EXPECT_TRUE(quiesced.done());
        EXPECT_EQ(quiesced.wait().error, no_error);
        near.other->kill();
      },
      [](Side& far) {
        far.peer.put(far.hear<RemoteKey>(), 0, "x"sv).get();
        far.sync();
        sleep_until_killed();
      });
}

}  // namespace
}  // namespace weft::test

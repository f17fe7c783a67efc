// Chunks: the order in which they are lent, in the way of each processor.
#include "link/shm/chunks.hpp"

#include <gtest/gtest.h>

#include <set>

namespace weft::shm {
namespace {

using rings::control_size;
using rings::RecordType;

class ChunksTest : public testing::TestWithParam<std::uint32_t> {
 protected:
  struct Peer {
    void read_all() const { ring.control().consumed.store(ring.position()); }

    RingWriter ring{Mapping(control_size + 32768)};
  };

  std::optional<std::uint32_t> send(Peer& peer) {
    const auto chunk = chunks_.choose(peer.ring).chunk;
    if (!chunk) return {};
    EXPECT_NE(peer.ring.reserve(sizeof(ChunkRecord)), nullptr);
    peer.ring.commit(sizeof(ChunkRecord), RecordType::chunk);
    chunks_.lend(*chunk, peer.ring);
    return chunk;
  }

  // What the peer is lent if it reads nothing.
  std::set<std::uint32_t> fill(Peer& peer) {
    std::set<std::uint32_t> lent;
    while (const auto chunk = send(peer)) {
      if (!lent.insert(*chunk).second) return {};
    }
    return lent;
  }

 private:
  Chunks chunks_{GetParam()};
};

TEST_P(ChunksTest, APeerThatKeepsUpGetsThoseInTurn) {
  Peer peer;
  for (std::uint32_t count = 1; count <= 3 * chunk_count; ++count) {
    EXPECT_EQ(send(peer), count % GetParam());
    peer.read_all();
  }
}

TEST_P(ChunksTest, PeersThatStopGetAShareEachUntilAllAreOut) {
  std::array<Peer, chunk_count / chunks_per_peer> stopped;
  std::set<std::uint32_t> all, share;
  for (Peer& peer : stopped) {
    share = fill(peer);
    EXPECT_EQ(share.size(), chunks_per_peer);
    all.insert(share.begin(), share.end());
  }
  EXPECT_EQ(all.size(), chunk_count);
  EXPECT_LT(*all.rbegin(), chunk_count);

  Peer late;
  EXPECT_FALSE(send(late));
  stopped.back().read_all();
  EXPECT_EQ(fill(late), share);
}

INSTANTIATE_TEST_SUITE_P(InTurn, ChunksTest, testing::Values<std::uint32_t>(chunks_per_peer, chunk_count));

}  // namespace
}  // namespace weft::shm

// Sizes and offsets around 2^31 and 2^32.
#include <sys/mman.h>
#include <unistd.h>

#include "support/tags.hpp"
#include "support/target.hpp"

namespace weft::test {
namespace {

LINK_SUITE(Huge, main_links);

constexpr Tag small_tag{2};
constexpr std::size_t gib = 1024 * mib;
constexpr std::size_t sizes[] = {(2 * gib) - 1, 2 * gib, (2 * gib) + 1, (4 * gib) - 1, 4 * gib, (4 * gib) + 1};

// Over 4 GiB of addresses on a few MiB of memory. The start and the places where 31 and 32 bits overflow have pages
// of their own; everywhere else one short run of pages repeats.
class Aliased {
 public:
  Aliased() {
    const int file = checked(memfd_create("aliased", MFD_CLOEXEC), "memfd_create");
    checked(ftruncate(file, period), "ftruncate");
    for (std::size_t at = 0; at < 4 * gib; at += period) map(at, period, MAP_SHARED, file);
    close(file);
    for (const std::size_t start : own_starts) map(start, own_size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  }

  std::span<std::byte> first(std::size_t size) const { return pages_.bytes().first(size); }

  void write_pattern() const {
    fill(repeated(), 1);
    for (const std::size_t start : own_starts) fill(own(start), start);
  }

  // Checks that exactly `size` bytes of another's pattern have landed, and wipes them.
  void expect_and_wipe(std::size_t size) const {
    EXPECT_TRUE(has_pattern(repeated(), 1)) << size;
    std::memset(repeated().data(), 0, period);
    for (const std::size_t start : own_starts) {
      const std::size_t landed = std::min(own_size, size - std::min(size, start));
      EXPECT_EQ(intact(own(start).first(landed), start), landed) << size << " bytes, from " << start;
      EXPECT_TRUE(all_zero(own(start).subspan(landed))) << size << " bytes, from " << start;
      std::memset(own(start).data(), 0, own_size);
    }
  }

 private:
  static constexpr std::size_t period = 61 * 64 * kib;  // a prime, so that no slip by a power of two goes unseen
  static constexpr std::size_t own_size = 2 * mib;
  static constexpr std::size_t own_starts[] = {0, (2 * gib) - mib, (4 * gib) - mib};

  std::span<std::byte> repeated() const { return pages_.bytes().subspan(period, period); }
  std::span<std::byte> own(std::size_t start) const { return pages_.bytes().subspan(start, own_size); }
  void map(std::size_t at, std::size_t size, int flags, int file) const {
    void* const wanted = &pages_.bytes()[at];
    ASSERT_EQ(mmap(wanted, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED | MAP_POPULATE, file, 0), wanted);
  }

  Pages pages_{(4 * gib) + period};
};

TEST_P(Huge, SendsMoveExactlyTheirBytesAndNeverBlockASmallOne) {
  allow(280s);
  run(
      [](Side& near) {
        const Aliased source;
        source.write_pattern();
        for (const std::size_t size : sizes) {
          near.sync();
          Request send = near.peer.send(tag, source.first(size));
          for (int i = 0; i < 2; ++i) near.peer.send(small_tag, {}, {.until = Until::delivered}).get();
          EXPECT_FALSE(send.done());
          EXPECT_EQ(send.get().size, size);
        }
      },
      [](Side& far) {
        const Aliased landing;
        for (const std::size_t size : sizes) {
          Request receive = far.worker->receive(tag, landing.first((4 * gib) + mib));
          far.sync();
          EXPECT_EQ(receive.get().size, size);
          landing.expect_and_wipe(size);
        }
      });
}

TEST_P(Huge, PutsMoveExactlyTheirBytes) {
  allow(280s);
  run(
      [](Side& near) {
        const Aliased source;
        source.write_pattern();
        for (const std::size_t size : sizes) {
          EXPECT_EQ(near.peer.put(near.hear<RemoteKey>(), 0, source.first(size), {.notify = tag}).get().size, size);
        }
      },
      [](Side& far) {
        const Aliased landing;
        const Region region = far.worker->expose(landing.first((4 * gib) + mib));
        for (const std::size_t size : sizes) {
          far.tell(region.key());
          far.worker->receive(tag, {}).get();
          landing.expect_and_wipe(size);
        }
        far.peer.flush().get();
      });
}

TEST_P(Huge, GetsMoveExactlyTheirBytes) {
  allow(280s);
  run(
      [](Side& near) {
        const Aliased landing;
        const auto key = near.hear<RemoteKey>();
        for (const std::size_t size : sizes) {
          EXPECT_EQ(near.peer.get(key, 0, landing.first(size)).get().size, size);
          landing.expect_and_wipe(size);
        }
        near.sync();
      },
      [](Side& far) {
        const Aliased source;
        source.write_pattern();
        const Region region = far.worker->expose_read_only(source.first((4 * gib) + mib));
        far.tell(region.key());
        far.sync();
      });
}

TEST_P(Huge, OffsetsPastFourGibibytesAreNotCutShort) {
  static constexpr std::size_t offset = (4 * gib) + 4096;
  run(
      [](Side& near) {
        for (std::size_t i = 0; i < std::size(kinds); ++i) {
          const auto key = near.hear<RemoteKey>();
          const Data source = pattern(large, 1);
          Data back(large);
          near.peer.put(key, offset, source).get();
          near.peer.get(key, offset, back).get();
          EXPECT_TRUE(has_pattern(back, 1));
          near.peer.atomic<std::uint8_t>(AtomicOp::add, key, offset - 1, 7).get();
          near.compute();
        }
      },
      [](Side& far) {
        const Pages pages(5 * gib);
        for (const Kind kind : kinds) {
          const Region region =
              kind == Kind::exposed ? far.worker->expose(pages.bytes()) : far.worker->allocate(5 * gib);
          far.tell(region.key());
          far.compute();
          EXPECT_TRUE(has_pattern(region.bytes().subspan(offset, large), 1)) << name_of(kind);
          EXPECT_EQ(region.bytes()[offset - 1], std::byte{7});
          EXPECT_TRUE(all_zero(region.bytes().first(2 * large)));
        }
      });
}

}  // namespace
}  // namespace weft::test

// Pages that are replaced under registered buffers. Runs in tools/rdma-lab, where the device keeps using the pages that
// it has pinned, as an adapter does. STALE_SEED and STALE_ROUNDS give another run.
#include <sys/syscall.h>

#include <thread>

#include "rdma/registration_cache.hpp"
#include "rdma/replacements.hpp"
#include "support/pair.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

constexpr Tag echo_it{1}, payload{2};
constexpr std::size_t longest = 2 * mib;

std::vector<LinkCase> on_rc() { return {soft_roce("rc", "rc")}; }
LINK_SUITE(Stale, on_rc);

std::uint64_t number_from(const char* variable, std::uint64_t otherwise) {
  const char* const text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : otherwise;
}

// The far side echoes each message through one region, which the near side can also put to and get from.
void echo(Side& far) {
  const Region region = far.worker->allocate(longest);
  far.tell(region.key());
  for (std::size_t size = 0;;) {
    Request landed = far.worker->receive(payload, region.bytes());
    far.worker->receive(echo_it, bytes_of(size)).get();
    if (size == 0) return;
    landed.get();
    far.peer.send(payload, region.bytes().first(size)).get();
  }
}

// Has the adapter read the buffer and write it, in a message or by an access. Returns whether all bytes came back.
bool there_and_back(Side& near, const RemoteKey& key, Memory buffer, std::uint64_t seed, bool by_message) {
  fill(buffer, seed);
  std::size_t size = buffer.size();
  (by_message ? near.peer.send(payload, buffer) : near.peer.put(key, 0, buffer)).get();
  std::ranges::fill(buffer, std::byte{});
  Request back = by_message ? near.worker->receive(payload, buffer) : near.peer.get(key, 0, buffer);
  if (by_message) near.peer.send(echo_it, bytes_of(size)).get();
  back.get();
  return has_pattern(buffer, seed);
}

void stop_echo(Side& near) {
  std::size_t none = 0;
  near.peer.send(echo_it, bytes_of(none)).get();
}

std::size_t kept_bytes() { return rdma::RegistrationCache::of_process().pinned_bytes(); }

void replace_in_every_way(Side& near, bool expects_keeping) {
  const auto key = near.hear<RemoteKey>();
  const std::uint64_t first_seed = number_from("STALE_SEED", 1);
  std::mt19937_64 random(first_seed);
  for (std::uint64_t round = 0; round < number_from("STALE_ROUNDS", 4); ++round) {
    for (const Replacement& way : replacements()) {
      // Long enough to be registered for one transfer, or short enough to be so only if it can be kept.
      const std::size_t size = ((round % 4 < 2 ? 20 : 260) * kib) + (random() % 12 * 4 * kib);
      std::size_t most_kept = 0;
      if (expects_keeping) std::this_thread::sleep_for(rdma::PageWatch::refusal_time);  // a file may have lain there
      way.run(size, random, [&](Memory buffer) {
        const Memory part = buffer.subspan(random() % 100);
        EXPECT_TRUE(there_and_back(near, key, part, random(), round % 2 == 0))
            << way.name << ", round " << round << " of seed " << first_seed;
        most_kept = std::max(most_kept, kept_bytes());
      });
      if (!way.name.starts_with("truncating")) {
        EXPECT_EQ(most_kept >= size, expects_keeping) << way.name;
      }
    }
  }
  stop_echo(near);
}

// In this process the provider's copy of Weft may be watching the heap, and a mapping has only one watcher.
TEST_P(Stale, NoByteIsWithUserfaultfd) {
  in_forked_child([this] { run([](Side& near) { replace_in_every_way(near, true); }, echo); });
}

TEST_P(Stale, NoByteIsWhereUserfaultfdIsDenied) {
  in_forked_child([this] {
    deny_system_call(SYS_userfaultfd);
    run([](Side& near) { replace_in_every_way(near, false); }, echo);
  });
}

// It breaks a region's promise, where nothing can notice.
TEST_P(Stale, ThisTestWouldSeeOne) {
  in_forked_child([this] {
    deny_system_call(SYS_userfaultfd);
    run(
        [](Side& near) {
          const auto key = near.hear<RemoteKey>();
          const Pages pages(64 * kib);
          const Region region = near.worker->expose(pages.bytes());
          for (const bool by_message : {true, false})
            EXPECT_TRUE(there_and_back(near, key, pages.bytes(), 1, by_message));
          pages.replace();
          for (const bool by_message : {true, false})
            EXPECT_FALSE(there_and_back(near, key, pages.bytes(), 2, by_message));
          stop_echo(near);
        },
        echo);
  });
}

}  // namespace
}  // namespace weft::test

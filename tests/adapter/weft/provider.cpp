// Reused buffers, through libfabric.
#include <sys/syscall.h>

#include "adapter/weft/hosts.hpp"
#include "provider/site.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

class ThroughLibfabric : public OnModel {
  const ScopedVariable links_{"WEFT_LINKS", "rc"};
  const ScopedVariable pins_{"WEFT_PROVIDER_PINS", "yes"};
};

void send_tagged(Nodes& two, Data& from, Data& to, std::uint64_t seed) {
  fill(from, seed);
  ok(fi_trecv(two.b.ep, to.data(), to.size(), nullptr, FI_ADDR_UNSPEC, 1, 0, nullptr));
  ok(fi_tsend(two.a.ep, from.data(), from.size(), nullptr, 0, 1, nullptr));
  EXPECT_EQ(two.a.next().err, 0);
  EXPECT_EQ(two.b.next().err, 0);
  EXPECT_TRUE(has_pattern(to, seed));
}

TEST_F(ThroughLibfabric, AReusedBufferIsNeitherRegisteredAgainNorCopied) {
  model::set_devices({{"both"}});
  Nodes two;
  for (const std::size_t size : {16 * kib, 100 * kib, 4 * mib}) {
    Data from(size), to(size), exposed(size);
    const Owned<fid_mr> region = two.b.expose(exposed.data(), size, 1);
    const auto move = [&](std::uint64_t seed) {
      send_tagged(two, from, to, seed);
      ok(fi_recv(two.b.ep, to.data(), size, nullptr, FI_ADDR_UNSPEC, nullptr));
      ok(fi_send(two.a.ep, from.data(), size, nullptr, 0, nullptr));
      EXPECT_EQ(two.a.next().err, 0);
      EXPECT_EQ(two.b.next().err, 0);
      ok(fi_write(two.a.ep, from.data(), size, nullptr, 0, 0, 1, nullptr));
      EXPECT_EQ(two.a.next().err, 0);
      EXPECT_TRUE(has_pattern(exposed, seed));
    };
    move(1);
    EXPECT_TRUE(moves_in_place(from, 3 * size, [&] { move(2); }));
  }
}

TEST_F(ThroughLibfabric, BuffersInRegionsAreKeptWithoutUserfaultfd) {
  model::set_devices({{"both"}});
  in_forked_child([] {
    deny_system_call(SYS_userfaultfd);
    Nodes two;
    Data from(mib), to(mib);
    const Owned<fid_mr> source = two.a.expose(from.data(), mib, 1), sink = two.b.expose(to.data(), mib, 1);
    send_tagged(two, from, to, 1);
    EXPECT_TRUE(moves_in_place(from, mib, [&] { send_tagged(two, from, to, 2); }));
  });
}

}  // namespace
}  // namespace weft::test

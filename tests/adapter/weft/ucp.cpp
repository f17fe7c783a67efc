// Reused buffers, through UCP.
#include "adapter/weft/hosts.hpp"
#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

using ThroughUcp = OnModel;

TEST_F(ThroughUcp, AReusedBufferIsNeitherRegisteredAgainNorCopied) {
  model::set_devices({{"both"}});
  const Setting links("WEFT_LINKS", "rc");
  Node near, far;
  const Endpoint out(near, far.worker);
  for (const std::size_t size : {16 * kib, 100 * kib, 4 * mib}) {
    Data from(size), to(size), exposed(size);
    const Memory memory(far.context, mapping(exposed));
    const Key key(out, memory.packed_key());
    const auto move = [&](std::uint64_t seed) {
      fill(from, seed);
      Call receive;
      receive.receive(far, 1, to);
      EXPECT_EQ(Call().send(out, 1, from).wait(), UCS_OK);
      EXPECT_EQ(receive.wait(), UCS_OK);
      EXPECT_EQ(Call().put(out, from, memory.base(), key).wait(), UCS_OK);
      EXPECT_EQ(out.flush(), UCS_OK);
      EXPECT_TRUE(has_pattern(to, seed) && has_pattern(exposed, seed));
    };
    move(1);
    EXPECT_TRUE(moves_in_place(from, 2 * size, [&] { move(2); }));
  }
}

}  // namespace
}  // namespace weft::test::ucx

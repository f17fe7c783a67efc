// Takes the place of the link in a build without rdma-core.
#include "link/rc/rc.hpp"

namespace weft {

std::unique_ptr<Link> make_rc_link(const LinkContext& /*context*/) {
  fail(Errc::unsupported, "this build of Weft has no RDMA support; it needs rdma-core's headers (libibverbs-dev)");
}

}  // namespace weft

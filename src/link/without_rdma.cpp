// Takes the place of the RDMA links in a build without rdma-core, so that their names still parse and are explained.
#include "link/datagram/datagram.hpp"
#include "link/rc/rc.hpp"

#if !WEFT_HAVE_VERBS
namespace weft {

std::unique_ptr<Link> make_rc_link(const LinkContext& /*context*/) {
  fail(Errc::unsupported, "this build of Weft has no RDMA support; it needs rdma-core's headers (libibverbs-dev)");
}

std::unique_ptr<Link> make_ud_link(const LinkContext& context) { return make_rc_link(context); }

}  // namespace weft
#endif

// LinkSet: every link is polled, unless it is dormant.
#include "link/link_set.hpp"

#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

// Its polls report its bit as their work.
template <std::size_t bit>
struct MarkedLink final : Link {
  static std::unique_ptr<Link> make(const LinkContext& /*context*/) { return std::make_unique<MarkedLink>(); }
  static constexpr LinkType type{"marked", Path::any, true, make};

  std::unique_ptr<Channel> open(const HandshakeInfo& /*handshake*/) override { return {}; }
  std::size_t poll() override { return bit; }
  std::string describe() const override { return {}; }
};

struct LinkSetTest : testing::Test, WithResources {
  LinkSet links{settings, resources.log, reactor};
};

TEST_F(LinkSetTest, ExactlyTheLinksThatAreNotDormantArePolled) {
  EXPECT_EQ(links.poll_all(), 0U);
  const std::array all{&links.get(MarkedLink<1>::type), &links.get(MarkedLink<2>::type),
                       &links.get(MarkedLink<4>::type)};
  EXPECT_EQ(links.poll_all(), 7U);
  for (std::size_t awake = 0; awake < 8; ++awake) {
    for (std::size_t i = 0; i < all.size(); ++i) all[i]->set_dormant((awake >> i) % 2 == 0);
    EXPECT_EQ(links.poll_all(), awake);
  }
  for (Link* const link : {all[0], all[1]}) link->set_dormant(true);
  links.clear();
  EXPECT_EQ(links.poll_all(), 0U);
}

}  // namespace
}  // namespace weft::test

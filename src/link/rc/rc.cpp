// The rc link, which owns its settings and its Ports.
#include "link/rc/rc.hpp"

#include "link/rc/channel.hpp"

namespace weft {
namespace rc {
namespace {

constexpr std::size_t most_rail_ports = 4;

class RcLink final : public Link {
 public:
  explicit RcLink(const LinkContext& context)
      : context_(context), tuning_(context.settings), ports_(context_, tuning_) {}

  std::unique_ptr<Channel> open(const HandshakeInfo& handshake) override {
    if (channels_ >= tuning_.peer_limit) {
      fail(Errc::out_of_resources, "this worker has the {} rc peers that WEFT_IB_MAX_NUM_EPS allows", channels_);
    }
    return std::make_unique<RcChannel>(ports_, handshake, channels_);
  }

  std::size_t poll() override { return ports_.poll(); }
  void arm() override { ports_.set_armed(true); }
  void disarm() override { ports_.set_armed(false); }

  std::vector<std::string> ports() const override {
    std::vector<std::string> names(std::min(ports_.size(), most_rail_ports));
    for (std::size_t index = 0; index < names.size(); ++index) names[index] = ports_.name(index);
    return names;
  }

  std::string describe() const override { return "reliable connections through" + ports_.describe(); }

 private:
  const LinkContext context_;
  const Tuning tuning_;
  Ports ports_;
  std::size_t channels_ = 0;
};

}  // namespace
}  // namespace rc

std::unique_ptr<Link> make_rc_link(const LinkContext& context) { return std::make_unique<rc::RcLink>(context); }

}  // namespace weft

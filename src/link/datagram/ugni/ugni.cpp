// The ugni link, on the datagram exchanges of Cray's Gemini and Aries. It has only ever run against a stand-in.
//
// An exchange swaps up to 128 bytes each way between two posts. This end keeps wildcards posted, which offer nothing,
// and at most one bound post for each peer, which may meet that peer's wildcard or its bound post.
#include <fmt/core.h>

#include <list>
#include <map>

#include "base/list.hpp"
#include "link/datagram/datagram.hpp"
#include "link/datagram/mux.hpp"
#include "link/datagram/ugni/domain.hpp"

namespace weft::datagram {
namespace {

using ugni::Address;
using ugni::Datagram;
using ugni::Port;

constexpr std::size_t wildcard_count = 64;
constexpr std::size_t max_queued = 64;  // packets for one peer
constexpr std::size_t max_batch = 128;  // exchanges in one poll
constexpr Duration post_timeout = 1s;
constexpr Duration retry_interval = 1ms;
constexpr Duration closing_time = 20ms;
static_assert(Datagram::max_size >= Route::least_mtu);

// What goes to one address. Channels share it, since only one post to a peer may be in flight.
struct Outlet : Hook<> {
  Outlet(ugni::Attachment& attachment, const Address& address) : port(attachment, address) {}

  Port port;
  std::list<Datagram> queue;
  Time deadline = never;  // of the post
  std::size_t routes = 0;
};

class UgniWire final : public Wire {
 public:
  explicit UgniWire(const LinkContext& context)
      : context_(context),
        attachment_(context.settings.text("ugni_library"), context.reactor),
        timer_(context.reactor, [] {}) {
    for (std::size_t i = 0; i < wildcard_count; ++i) {
      ugni::require(wildcards_.emplace_back(attachment_, std::nullopt).post({}), "EpPostDataWId");
    }
  }

  // Gives the last packets, which say farewell, a moment to leave.
  ~UgniWire() override {
    for (const Time end = after(closing_time); !active_.empty() && Clock::now() < end;) {
      if (exchange(nullptr) == 0) std::this_thread::sleep_for(100us);
    }
  }

  std::unique_ptr<Route> open(const HandshakeInfo& handshake) override;

  std::size_t poll(Inbox& inbox) override {
    const std::size_t work = exchange(&inbox);
    if (armed_) arm();  // each wake-up is given once
    return work;
  }

  void arm() override {
    armed_ = true;
    attachment_.arm();
    set_timer();
  }

  void disarm() override {
    armed_ = false;
    timer_.set(never);
  }

  std::string describe() const override {
    return fmt::format("Cray uGNI datagrams at NIC {:#x}; tested against a stand-in, never run on the hardware",
                       attachment_.address().nic);
  }

  const ugni::Attachment& attachment() const { return attachment_; }
  Outlet& outlet_to(const Address& address) {
    return outlets_.try_emplace(address, attachment_, address).first->second;
  }

  // An outlet is active while it has packets or a post, or should be destroyed.
  void activate(Outlet& outlet) {
    if (!outlet.is_linked()) active_.push_back(outlet);
  }

  void send(Outlet& outlet, ConstSpan packet) {
    Datagram& datagram = outlet.queue.emplace_back();
    datagram.size = packet.size();
    std::ranges::copy(packet, datagram.bytes.begin());
    activate(outlet);
    if (outlet.port.busy()) return;
    post_next(outlet);
    if (armed_) set_timer();
  }

 private:
  // A shortage is waited out. Any other failure loses the packet.
  bool post_next(Outlet& outlet) {
    if (outlet.port.busy() || outlet.queue.empty()) return false;
    const ugni::Result result = outlet.port.post(outlet.queue.front());
    if (result == ugni::Result::error_resource || result == ugni::Result::error_nomem) return false;
    outlet.queue.pop_front();
    outlet.deadline = after(post_timeout);
    return true;
  }

  void set_timer() {
    Time when = unposted_ ? after(retry_interval) : never;
    for (const Outlet& outlet : active_)
      when = std::min(when, outlet.port.busy() ? outlet.deadline : after(retry_interval));
    timer_.set(when);
  }

  // Posts what waits, ends what has waited too long, and forgets what is no longer needed.
  std::size_t tend() {
    if (std::exchange(unposted_, false)) {
      for (Port& wildcard : wildcards_) repost(wildcard);
    }
    std::size_t work = 0;
    const Time now = active_.empty() ? Time() : Clock::now();
    for (auto next = active_.begin(); next != active_.end();) {
      Outlet& outlet = *next++;
      if (post_next(outlet)) ++work;
      if (outlet.port.busy() && outlet.deadline <= now) {
        outlet.port.cancel();
        outlet.deadline = now + post_timeout;
        outlet.queue.clear();
        ++work;
      }
      if (outlet.port.busy() || !outlet.queue.empty()) continue;
      outlet.unlink();
      if (outlet.routes == 0) outlets_.erase(Address(*outlet.port.peer()));
    }
    return work;
  }

  void repost(Port& wildcard) {
    if (!wildcard.busy() && wildcard.post({}) != ugni::Result::success) unposted_ = true;
  }

  std::size_t exchange(Inbox* inbox) {
    std::size_t work = 0;
    for (bool more = true; more && work < max_batch;) {
      Port* const port = attachment_.finished();
      if (port == nullptr) break;
      ++work;
      std::optional<Datagram> arrival = port->collect();
      if (port->peer()) {
        post_next(outlets_.at(*port->peer()));
      } else {
        repost(*port);
      }
      if (!arrival || inbox == nullptr) continue;
      if (arrival->size > Datagram::max_size) {
        ++context_.drops;
        continue;
      }
      more = inbox->on_packets(Span(arrival->bytes).first(arrival->size), Datagram::max_size);
    }
    return work + tend();
  }

  LinkContext context_;
  ugni::Attachment attachment_;
  std::list<Port> wildcards_;
  std::map<Address, Outlet> outlets_;
  List<Outlet> active_;
  Timer timer_;
  bool unposted_ = false;  // a wildcard could not be posted, and is tried again
  bool armed_ = false;
};

class UgniRoute final : public Route {
 public:
  explicit UgniRoute(UgniWire& wire) : wire_(wire) {}
  ~UgniRoute() override {
    if (outlet_ != nullptr && --outlet_->routes == 0) wire_.activate(*outlet_);
  }

  void offer(Writer& ours) override { ours.put(wire_.attachment().cookie()).put(wire_.attachment().address()); }

  void accept(Reader& theirs) override {
    if (theirs.get<std::uint32_t>() != wire_.attachment().cookie()) {
      fail(Errc::unreachable, "it belongs to another job: its PMI_GNI_COOKIE differs");
    }
    outlet_ = &wire_.outlet_to(theirs.get<Address>());
    ++outlet_->routes;
  }

  std::size_t capacity() const override { return wildcard_count * Datagram::max_size; }
  std::size_t mtu() const override { return Datagram::max_size; }
  std::size_t room() override { return max_queued - outlet_->queue.size(); }

  void send(const Train& train) override {
    train.for_each([&](ConstSpan packet) { wire_.send(*outlet_, packet); });
  }

 private:
  UgniWire& wire_;
  Outlet* outlet_ = nullptr;
};

std::unique_ptr<Route> UgniWire::open(const HandshakeInfo& /*handshake*/) { return std::make_unique<UgniRoute>(*this); }

}  // namespace
}  // namespace weft::datagram

std::unique_ptr<weft::Link> weft::make_ugni_link(const LinkContext& context) {
  return std::make_unique<datagram::Mux>(context, std::make_unique<datagram::UgniWire>(context));
}

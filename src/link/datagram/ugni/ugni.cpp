// The ugni link: a Wire on the datagram exchanges of Cray's Gemini and Aries. It owns the attachment, the wildcard
// posts and a send queue for each peer. It has only ever run against a stand-in.
//
// An exchange swaps up to 128 bytes each way between two posts. This end keeps wildcards posted, which carry no data,
// and at most one bound post for each peer, which may match that peer's wildcard or its bound post.
#include <fmt/core.h>

#include <list>
#include <map>

#include "base/list.hpp"
#include "link/best_effort.hpp"
#include "link/datagram/datagram.hpp"
#include "link/datagram/mux.hpp"
#include "link/datagram/ugni/domain.hpp"

namespace weft::datagram {
namespace {

using ugni::Address;
using ugni::Datagram;
using ugni::PostSlot;

constexpr std::size_t wildcard_count = 64;
constexpr std::size_t max_queued = 64;  // packets for one peer
constexpr std::size_t max_batch = 128;  // exchanges in one poll
constexpr Duration post_timeout = 1s;
constexpr Duration retry_interval = 1ms;
constexpr Duration linger = 20ms;
static_assert(Datagram::max_size >= Route::min_mtu);

// The send queue for one address. Connections share it, since only one post to a peer may be in flight.
struct PeerQueue : Hook<> {
  PeerQueue(ugni::Attachment& attachment, const Address& address) : slot(attachment, address) {}

  PostSlot slot;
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

  // Waits briefly for the last packets, which include the resets, to be sent.
  ~UgniWire() override {
    for (const Time end = after(linger); !active_.empty() && Clock::now() < end;) {
      if (exchange(nullptr) == 0) std::this_thread::sleep_for(100us);
    }
  }

  std::unique_ptr<Route> open(const HandshakeInfo& handshake) override;

  std::size_t poll(PacketSink& sink) override {
    const std::size_t work = exchange(&sink);
    if (armed_) arm();  // each arm() yields only one wake-up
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
  PeerQueue& queue_for(const Address& address) {
    return peers_.try_emplace(address, attachment_, address).first->second;
  }

  // A peer is active while it has queued packets or a post, or is waiting to be destroyed.
  void activate(PeerQueue& peer) {
    if (!peer.is_linked()) active_.push_back(peer);
  }

  void send(PeerQueue& peer, ConstSpan packet) {
    if (!best_effort([&] { peer.queue.emplace_back(); })) return;  // the packet is lost
    Datagram& datagram = peer.queue.back();
    datagram.size = packet.size();
    std::ranges::copy(packet, datagram.bytes.begin());
    activate(peer);
    if (peer.slot.busy()) return;
    post_next(peer);
    if (armed_) set_timer();
  }

 private:
  // If uGNI is out of resources, the packet stays queued for a retry. Any other failure drops it.
  bool post_next(PeerQueue& peer) {
    if (peer.slot.busy() || peer.queue.empty()) return false;
    const ugni::Result result = peer.slot.post(peer.queue.front());
    if (result == ugni::Result::error_resource || result == ugni::Result::error_nomem) return false;
    peer.queue.pop_front();
    peer.deadline = after(post_timeout);
    return true;
  }

  void set_timer() {
    Time when = repost_due_ ? after(retry_interval) : never;
    for (const PeerQueue& peer : active_) {
      when = std::min(when, peer.slot.busy() ? peer.deadline : after(retry_interval));
    }
    timer_.set(when);
  }

  // Posts queued packets, cancels posts that have timed out, and destroys peers that no route uses.
  std::size_t progress_peers() {
    if (std::exchange(repost_due_, false)) {
      for (PostSlot& wildcard : wildcards_) repost(wildcard);
    }
    std::size_t work = 0;
    const Time now = active_.empty() ? Time() : Clock::now();
    for (auto next = active_.begin(); next != active_.end();) {
      PeerQueue& peer = *next++;
      if (post_next(peer)) ++work;
      if (peer.slot.busy() && peer.deadline <= now) {
        peer.slot.cancel();
        peer.deadline = now + post_timeout;
        peer.queue.clear();
        ++work;
      }
      if (peer.slot.busy() || !peer.queue.empty()) continue;
      peer.unlink();
      if (peer.routes == 0) peers_.erase(Address(*peer.slot.peer()));
    }
    return work;
  }

  void repost(PostSlot& wildcard) {
    if (!wildcard.busy() && wildcard.post({}) != ugni::Result::success) repost_due_ = true;
  }

  std::size_t exchange(PacketSink* sink) {
    std::size_t work = 0;
    for (bool more = true; more && work < max_batch;) {
      PostSlot* const slot = attachment_.finished();
      if (slot == nullptr) break;
      ++work;
      std::optional<Datagram> arrival = slot->collect();
      if (slot->peer()) {
        post_next(peers_.at(*slot->peer()));
      } else {
        repost(*slot);
      }
      if (!arrival || sink == nullptr) continue;
      if (arrival->size > Datagram::max_size) {
        ++context_.drops;
        continue;
      }
      more = sink->on_packets(Span(arrival->bytes).first(arrival->size), Datagram::max_size);
    }
    return work + progress_peers();
  }

  LinkContext context_;
  ugni::Attachment attachment_;
  std::list<PostSlot> wildcards_;
  std::map<Address, PeerQueue> peers_;
  List<PeerQueue> active_;
  Timer timer_;
  bool repost_due_ = false;  // a wildcard could not be posted, and is tried again
  bool armed_ = false;
};

class UgniRoute final : public Route {
 public:
  explicit UgniRoute(UgniWire& wire) : wire_(wire) {}
  ~UgniRoute() override {
    if (peer_ != nullptr && --peer_->routes == 0) wire_.activate(*peer_);
  }

  void offer(Writer& ours) override { ours.put(wire_.attachment().cookie()).put(wire_.attachment().address()); }

  void accept(Reader& theirs) override {
    if (theirs.get<std::uint32_t>() != wire_.attachment().cookie()) {
      fail(Errc::unreachable, "it belongs to another job: its PMI_GNI_COOKIE differs");
    }
    peer_ = &wire_.queue_for(theirs.get<Address>());
    ++peer_->routes;
  }

  std::size_t capacity() const override { return wildcard_count * Datagram::max_size; }
  std::size_t mtu() const override { return Datagram::max_size; }
  std::size_t room() override { return max_queued - peer_->queue.size(); }

  void send(const PacketBatch& packets) override {
    packets.for_each([&](ConstSpan packet) { wire_.send(*peer_, packet); });
  }

 private:
  UgniWire& wire_;
  PeerQueue* peer_ = nullptr;
};

std::unique_ptr<Route> UgniWire::open(const HandshakeInfo& /*handshake*/) { return std::make_unique<UgniRoute>(*this); }

}  // namespace
}  // namespace weft::datagram

std::unique_ptr<weft::Link> weft::make_ugni_link(const LinkContext& context) {
  return std::make_unique<datagram::Mux>(context, std::make_unique<datagram::UgniWire>(context));
}

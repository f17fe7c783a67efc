// Implements SizeProbe and BlackHoleDetector.
#include "link/datagram/black_hole.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace weft::datagram {
namespace {

// Both are high enough that random loss hardly ever reaches them.
constexpr unsigned small_answers_to_fail = 16;
constexpr unsigned misses_to_shrink = 8;
constexpr unsigned misses_to_shrink_again = 4;  // the black hole is known by then
constexpr Duration stall_to_shrink = 250ms;     // a token bucket has refilled by then

constexpr unsigned timeouts_before_pings = 3;
// The payloads that fit Ethernet, most tunnels, every IPv6 path and every IPv4 path.
constexpr std::array<std::size_t, 4> plateaus{1472, 1352, 1232, 512};

}  // namespace

SizeProbe::Verdict SizeProbe::judge(std::uint64_t echo) {
  if (echo % 2 == 1) return Verdict::passes;
  if (std::exchange(echo_, echo) != echo) ++small_answers_;
  return small_answers_ >= small_answers_to_fail ? Verdict::black_hole : Verdict::unknown;
}

BlackHoleDetector::Step BlackHoleDetector::on_timeout(const Stall& stall, Duration peer_timeout) {
  if (std::exchange(offset_, stall.offset) != stall.offset) {
    resent_as_ = timeouts_ = misses_ = 0;
    lasted_ = {};
  }
  const Duration resent_after = std::exchange(lasted_, lasted_ + stall.timeout);
  const std::size_t size = std::min(stall.size, mtu_);
  if (++timeouts_ < timeouts_before_pings || size <= plateaus.back()) return Step::resend;
  if (resent_as_ == 0) resent_as_ = stall.number;
  // Only an answer to something later counts. On a slow path, the retransmission may still be waiting in a queue.
  if (stall.echo <= resent_as_) return Step::ping;
  resent_as_ = stall.number;
  ++misses_;
  const Duration patience = std::min(stall_to_shrink, peer_timeout / 8);
  if (lasted_ < patience) return Step::ping;
  if (resent_after >= patience && misses_ >= misses_to_shrink && misses_ % misses_to_shrink_again == 0) {
    mtu_ = *std::ranges::find_if(plateaus, [size](std::size_t each) { return each < size; });
  }
  return Step::ping_again;
}

}  // namespace weft::datagram

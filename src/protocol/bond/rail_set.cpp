// Implements RailSet.
#include "protocol/bond/rail_set.hpp"

#include <algorithm>

#include "base/settings.hpp"

namespace weft {
namespace {

// A little more than TCP's first retransmission takes, so that one lost packet moves nothing.
constexpr Duration time_to_stall = 250ms;
// A stalled rail may only be congested. What it had has gone over others meanwhile, so there is no hurry.
constexpr int stalls_to_give_up = 4;
constexpr Duration longest_round_trip = 1s;

bool works(const std::unique_ptr<Rail>& rail) { return rail->state() == Rail::State::working; }

}  // namespace

RailSet::RailSet(const Rail::Shared& shared, std::size_t most_active, Duration peer_timeout)
    : shared_(shared), most_active_(most_active), least_patience_(std::min(time_to_stall, peer_timeout / 4)) {
  active_.reserve(most_active);
}

Rail& RailSet::add(RailId id, PathTable::Entry& path, std::unique_ptr<Channel> channel, ControlSocket control) {
  const auto is_replaced = [&](const auto& old) {
    return &old->path() == &path && old->state() == Rail::State::stalled;
  };
  if (find(id) != nullptr || rails_.size() - std::ranges::count_if(rails_, is_replaced) >= max_rails) {
    fail(Errc::peer_failed, "the session has no room for it");
  }
  rails_.reserve(rails_.size() + 1);
  auto rail = std::make_unique<Rail>(shared_, id, path, std::move(channel));
  rail->start(std::move(control));
  for (const auto& old : rails_) {
    if (is_replaced(old)) old->end("it had stopped answering");
  }
  const auto later = std::ranges::find_if(rails_, [&](const auto& each) { return each->path().rank > path.rank; });
  return **rails_.insert(later, std::move(rail));
}

Rail* RailSet::find(RailId id) const {
  const auto found = std::ranges::find(rails_, id, &Rail::id);
  return found != rails_.end() ? found->get() : nullptr;
}

void RailSet::trim(std::size_t per_path) {
  for (const auto& rail : rails_) {
    if (works(rail) && rail->path().working > per_path) rail->end("its path has another connection");
  }
}

void RailSet::review() {
  Rail* const former = lead();
  active_.clear();
  for (const auto& rail : rails_) {
    if (!works(rail) || active_.size() == most_active_) continue;
    if (active_.empty() || rail->path().link == lead()->path().link) active_.push_back(rail.get());
  }
  if (!active_.empty()) return;
  const auto stalled = std::ranges::find(rails_, Rail::State::stalled, &Rail::state);
  if (stalled == rails_.end()) return;
  active_.push_back(former != nullptr && former->state() == Rail::State::stalled ? former : stalled->get());
}

std::unique_ptr<Rail> RailSet::take_ended() {
  const auto ended = std::ranges::find(rails_, Rail::State::ended, &Rail::state);
  if (ended == rails_.end()) return nullptr;
  std::unique_ptr<Rail> rail = std::move(*ended);
  rails_.erase(ended);
  std::erase(active_, rail.get());
  return rail;
}

bool RailSet::any_works() const { return std::ranges::any_of(rails_, works); }

bool RailSet::any_left() const {
  return std::ranges::any_of(rails_, [](const auto& rail) { return rail->state() != Rail::State::ended; });
}

bool RailSet::is_fresh(const Rail& rail) const {
  return rail.state() == Rail::State::joining && rail.silence() <= least_patience_ + (4 * round_trip_);
}

bool RailSet::any_joining() const {
  return std::ranges::any_of(rails_, [this](const auto& rail) { return is_fresh(*rail); });
}

bool RailSet::is_joining(const PathTable::Entry& path) const {
  return std::ranges::any_of(rails_, [&](const auto& rail) { return &rail->path() == &path && is_fresh(*rail); });
}

void RailSet::probe_all() {
  for (const auto& rail : rails_) {
    if (works(rail)) rail->probe();
  }
}

bool RailSet::peer_lives() const {
  return std::ranges::any_of(rails_, [](const auto& rail) { return works(rail) && rail->answered(); });
}

bool RailSet::tick(Duration passed) {
  const Duration patience = least_patience_ + (4 * round_trip_);
  bool more = false;
  Duration slowest{};
  for (const auto& rail : rails_) {
    more = rail->tick(passed, patience) || more;
    slowest = std::max(slowest, rail->round_trip());
  }
  if (slowest != Duration::zero()) round_trip_ = std::min(slowest, longest_round_trip);
  const bool lives = peer_lives();
  for (const auto& rail : rails_) {
    // What an adapter has under way cannot go elsewhere before its rail has ended.
    const Duration limit = rail->has_transfers() ? patience : stalls_to_give_up * patience;
    const bool expendable = rail->state() == Rail::State::joining || (lives && rail->state() == Rail::State::stalled);
    if (!expendable || rail->silence() <= limit) continue;
    const std::string hint = rail->channel().explain_silence();
    rail->end(try_format("it stopped answering, while the peer did not{}{}", hint.empty() ? "" : "; ", hint));
  }
  return more;
}

}  // namespace weft

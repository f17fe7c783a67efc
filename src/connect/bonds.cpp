// Implements Bonds.
#include "connect/bonds.hpp"

#include <algorithm>

#include "connect/connector.hpp"
#include "connect/headroom.hpp"

namespace weft {
namespace {

// Only a handshake that breaks off leaves one behind.
constexpr std::size_t max_promises = 1024;
// Rails leave so many descriptors to the program, and to peers that have yet to connect.
constexpr std::size_t descriptors_before_rails = 16;

bool both_name(const Hello& ours, const Hello& theirs, Features feature) {
  return (ours.features & theirs.features & feature) != 0;
}

}  // namespace

void Bonds::announce(Hello& ours) const {
  const Settings& settings = connector_.settings();
  Multipath& multipath = ours.multipath;
  multipath.token = random_value<Token>();
  multipath.replay_limit = settings.number("replay_limit");
  multipath.rails = static_cast<std::uint8_t>(settings.number("rails"));
  for (const Interface& each : own_) {
    const auto first = std::ranges::find(own_, each.device(), &Interface::device) - own_.begin();
    multipath.interfaces.push_back(each.bridge ? Multipath::no_interface : static_cast<std::uint8_t>(first));
  }
  const bool may_have_several =
      settings.number("rails_per_path") > 1 ||
      std::ranges::any_of(own_, [](const Interface& each) { return each.address.routable(); }) ||
      std::ranges::any_of(connector_.allowed_links(), [](const LinkType* link) { return link->path == Path::any; });
  if (multipath.rails > 1 && may_have_several) ours.features |= feature_rails;
  if (settings.flag("failover")) ours.features |= feature_failover;
}

bool Bonds::possible(const Hello& ours, const Hello& theirs) {
  return both_name(ours, theirs, feature_rails | feature_failover);
}

bool Bonds::needed(const LinkType& link, const SocketEnds& first, const Hello& theirs) {
  if (link.path == Path::local || !possible(connector_.hello(), theirs)) return false;
  const std::vector<AddressPair> pairs = address_pairs(first, theirs);
  if (pairs.empty()) return false;
  if (both_name(connector_.hello(), theirs, feature_failover)) return true;
  if (connector_.settings().number("rails_per_path") > 1) return true;
  if (link.path != Path::network) return connector_.link(link).ports().size() > 1;
  return std::ranges::count(pairs, AddressPair::Use::always, &AddressPair::use) > 1;
}

std::vector<AddressPair> Bonds::address_pairs(const SocketEnds& first, const Hello& theirs) const {
  return pair_addresses(first, connector_.hello(), theirs, own_);
}

std::unique_ptr<Channel> Bonds::make(Session& session, NewConnection& connection) {
  const Hello& ours = connector_.hello();
  const Hello& theirs = connection.theirs;
  const Bonding& bonding = connection.bonding.value();
  const Bond::Terms terms{.dialled = bonding.first.dialled,
                          .failover = both_name(ours, theirs, feature_failover),
                          .rails = std::min(ours.multipath.rails, theirs.multipath.rails),
                          .rails_per_path = connector_.settings().number("rails_per_path"),
                          .replay_limit = std::min(ours.multipath.replay_limit, theirs.multipath.replay_limit),
                          .peer_timeout = resources_.peer_timeout};
  auto table =
      std::make_unique<PathTable>(resources_.log, session.profile().name, connection.link->name, terms.failover);
  auto bond = std::make_unique<Bond>(terms, *table, resources_.scheduler, resources_.reactor, resources_.records);
  const bool offloads = !connector_.link(*connection.link).ports().empty();
  // If this throws, the session ends, and the pathfinder goes with it.
  pathfinders_.try_emplace(theirs.worker, connector_, *bond, *table, theirs, *connection.link, bonding)
      .first->second.add(std::move(connection.rail));
  session.paths().expect_bond(*bond, std::move(table), offloads);
  return bond;
}

void Bonds::on_stopped_listening() noexcept {
  promises_.clear();
  if (connector_.settings().flag("failover")) return;
  for (auto& [worker, pathfinder] : pathfinders_) pathfinder.keep_rails_up();
}

Pathfinder* Bonds::find(std::uint64_t worker) {
  const auto found = pathfinders_.find(worker);
  return found != pathfinders_.end() ? &found->second : nullptr;
}

std::list<NewConnection>::iterator Bonds::find_promise(std::uint64_t worker) {
  return std::ranges::find(promises_, worker, [](const NewConnection& each) { return each.theirs.worker; });
}

void Bonds::promise(NewConnection connection) {
  if (!both_name(connector_.hello(), connection.theirs, feature_failover)) return;
  take_promise(connection.theirs.worker);
  if (promises_.size() == max_promises) promises_.pop_front();
  promises_.push_back(std::move(connection));
}

std::optional<NewConnection> Bonds::take_promise(std::uint64_t worker) noexcept {
  const auto found = find_promise(worker);
  if (found == promises_.end()) return std::nullopt;
  std::optional<NewConnection> connection(std::move(*found));
  promises_.erase(found);
  return connection;
}

const Tls::Key* Bonds::key_for(std::uint64_t worker) {
  if (const Pathfinder* const pathfinder = find(worker)) {
    return pathfinder->bond().ending() ? nullptr : &pathfinder->session_key();
  }
  const auto promised = find_promise(worker);
  return promised != promises_.end() ? &promised->bonding.value().key : nullptr;
}

void Bonds::check_room(const LinkType& link) const {
  if (link.datagram) return;
  std::size_t further = 0;
  for (const auto& [worker, pathfinder] : pathfinders_) {
    further += std::max<std::size_t>(pathfinder.bond().rails().all().size(), 1) - 1;
  }
  if (further >= connector_.descriptors_left() || !has_spare_descriptors(descriptors_before_rails)) {
    fail(Errc::out_of_resources, "descriptors are too scarce for a further rail (WEFT_CONNECTION_LIMIT, ulimit -n)");
  }
}

// With failover, the dialler may know of a loss that this end has yet to notice, and so may always have a second.
std::vector<std::string> Bonds::admit(std::uint64_t worker, const LinkType& link) {
  const Pathfinder* const pathfinder = find(worker);
  if (pathfinder == nullptr) return {};
  const Bond& bond = pathfinder->bond();
  if (!bond.terms().failover || (!bond.stranded() && bond.rails().all().size() > 1)) check_room(link);
  return pathfinder->ports_in_use();
}

}  // namespace weft

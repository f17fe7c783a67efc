// Implements Pathfinder.
#include "connect/pathfinder.hpp"

#include <algorithm>

#include "connect/connector.hpp"
#include "link/best_effort.hpp"

namespace weft {
namespace {

using Trust = AddressPair::Trust;

// The wait after a failure doubles from the first of these. Its bound is the second while no rail answers, the third
// for a path that has worked, and else the last.
constexpr Duration first_rest = 4ms;
constexpr Duration longest_rest_in_rescue = 100ms;
constexpr Duration longest_rest_if_known = 500ms;
constexpr Duration longest_rest = 16s;
// A fresh socket notices the end of an outage long before the kernel repeats a SYN.
constexpr Duration time_to_reach = 250ms;
// It doubles each time that it runs out, so that a stopped peer's backlog does not fill.
constexpr Duration first_patience = 1s;
constexpr Duration most_patience = 600s;
// What other paths get to show that a refusal was a firewall's.
constexpr Duration time_to_contradict = 25ms;
constexpr Duration rail_probe_interval = 1ms;
// A path that is dialled again sooner than this flaps.
constexpr Duration time_to_settle = 4s;
// A proxy with nobody behind it hangs up sooner.
constexpr Duration time_to_seem_stopped = 50ms;

std::string name_on(const LinkType& link, const std::string& port, const SocketAddress& local,
                    const SocketAddress& remote) {
  if (link.path == Path::network) return path_name(local, remote);
  return port.empty() ? "on its port" : port;
}

}  // namespace

Pathfinder::Pathfinder(Connector& connector, Bond& bond, PathTable& table, const Hello& theirs, const LinkType& link,
                       const Bonding& bonding)
    : connector_(connector),
      bond_(bond),
      table_(table),
      link_(link),
      worker_(theirs.worker),
      listener_token_(theirs.multipath.token),
      session_key_(bonding.key),
      pairs_(connector.bonds().address_pairs(bonding.first, theirs)),
      next_rail_(bonding.first.dialled ? 2 : 1),
      keeps_rails_up_(bonding.first.dialled),
      wake_(connector.reactor(), [this] { look(); }) {
  if (!pairs_.empty()) plan(theirs, link);
  bond.set_pathfinder([this] { look_soon(); });
}

void Pathfinder::keep_rails_up() noexcept {
  if (!std::exchange(keeps_rails_up_, true)) look_soon();
}

void Pathfinder::look_soon() noexcept {
  wake_at(Clock::now());
  connector_.reactor().sleep().request_attention();
}

// ---- Routes

void Pathfinder::plan(const Hello& theirs, const LinkType& link) {
  add_routes(link, false);
  const std::size_t distinct = routes_.size();
  for (unsigned copy = 1; copy < connector_.settings().number("rails_per_path"); ++copy) {
    auto route = routes_.begin();
    for (std::size_t count = 0; count < distinct; ++count, ++route) {
      if (!route->for_rescue) routes_.push_back({&link, route->pair, route->port, copy});
    }
  }
  if (link.path == Path::network || !bond_.terms().failover) return;
  const auto stands_in = [&](const LinkType* other) {
    return other->path == Path::network && std::ranges::find(theirs.links, other->name) != theirs.links.end();
  };
  const auto& allowed = connector_.allowed_links();
  if (const auto other = std::ranges::find_if(allowed, stands_in); other != allowed.end()) add_routes(**other, true);
}

void Pathfinder::add_routes(const LinkType& link, bool for_rescue) {
  if (link.path == Path::network) {
    for (std::size_t pair = 0; pair < pairs_.size(); ++pair) {
      routes_.push_back(
          {.link = &link, .pair = pair, .for_rescue = for_rescue || pairs_[pair].use != AddressPair::Use::always});
    }
    return;
  }
  std::vector<std::string> ports = connector_.link(link).ports();
  if (ports.empty()) ports.emplace_back();
  for (std::size_t index = 0; index < ports.size(); ++index) {
    routes_.push_back({.link = &link, .pair = index % pairs_.size(), .port = ports[index], .for_rescue = for_rescue});
  }
}

PathTable::Entry& Pathfinder::path_of(Route& route) {
  if (route.path != nullptr) return *route.path;
  const AddressPair& addresses = pairs_[route.pair];
  route.path = &table_.at(route.link->name, name_on(*route.link, route.port, addresses.local, addresses.remote));
  return *route.path;
}

std::vector<std::string> Pathfinder::ports_in_use() const {
  std::vector<std::string> ports;
  for (const auto& rail : bond_.rails().all()) {
    if (rail->state() != Rail::State::ended) ports.push_back(rail->channel().port());
  }
  return ports;
}

void Pathfinder::add(NewRail rail, PathTable::Entry* path) {
  const auto& [dialled, local, remote] = rail.ends;
  if (path == nullptr) path = &table_.at(rail.link->name, name_on(*rail.link, rail.channel->port(), local, remote));
  bond_.add_rail(rail.id, *path, std::move(rail.channel), std::move(rail.control));
  for (AddressPair& pair : pairs_) {
    if (!dialled && pair.remote.with_port(remote.port()) == remote) pair.trust = std::max(pair.trust, Trust::listens);
  }
  // After the first rail's path, which ranks first. Users then see those that have yet to be needed.
  for (Route& route : routes_) {
    if (keeps_rails_up_ && !route.for_rescue) path_of(route);
  }
}

// ---- Dialling

void Pathfinder::look() noexcept {
  if (bond_.ending()) return routes_.clear();
  if (!bond_.stranded()) {
    rescuing_ = false;
  } else if (!rescuing_) {
    begin_rescue();
  }
  for (Route& route : routes_) {
    try {
      if (route.path != nullptr && route.path->working > route.copy) {
        route.joiner.reset();
        route.back_off = {};
      }
      const Time due = rescuing_ ? route.next_try : std::max(route.next_try, route.joined_at + route.hold);
      if (!route.joiner && is_wanted(route)) Clock::now() < due ? wake_at(due) : dial(route);
      if (route.joiner) pursue(route);
    } catch (const std::exception& error) {
      on_failure(route, error);
    }
  }
  if (!rescuing_) return;
  judge_refusal();
  wake_at(after(longest_rest_in_rescue));
}

// What was learnt of the paths before may be out of date.
void Pathfinder::begin_rescue() {
  rescuing_ = true;
  rescue_began_ = Clock::now();
  refused_at_ = never;
  bond_.set_host_answers(true);
  for (Route& route : routes_) {
    if (route.joiner && (!route.joiner->connected() || Clock::now() > route.joiner->began() + time_to_reach)) {
      route.joiner.reset();
    }
    route.next_try = {};
    route.back_off = {};
  }
}

bool Pathfinder::is_wanted(Route& route) {
  const RailSet& rails = bond_.rails();
  if (rescuing_) {
    const bool crossed = route.link->path == Path::network && pairs_[route.pair].use == AddressPair::Use::crossed;
    if (route.copy != 0 || (crossed && Clock::now() < rescue_began_ + longest_rest_in_rescue)) return false;
    return route.path == nullptr || !rails.is_joining(*route.path);
  }
  if (!keeps_rails_up_ || route.for_rescue || path_of(route).rails > route.copy) return false;
  // With failover, a path that was lost is taken up again, and a link that stands in gives way.
  const bool stood_in_for = rails.lead() != nullptr && rails.lead()->path().link != link_.name;
  if (bond_.terms().failover && route.copy == 0 && (route.path->has_worked || stood_in_for)) return true;
  const auto has_joiner = [](const Route& each) { return each.joiner != nullptr; };
  const auto on_the_link = [this](const auto& rail) { return rail->path().link == link_.name; };
  const auto count = std::ranges::count_if(rails.all(), on_the_link) + std::ranges::count_if(routes_, has_joiner);
  return bond_.wants_rails() && static_cast<std::size_t>(count) < bond_.terms().rails;
}

void Pathfinder::dial(Route& route) {
  path_of(route);
  if (!rescuing_) connector_.bonds().check_room(*route.link);
  if (!listener_key_) listener_key_ = Tls::derive_key(listener_token_, connector_.settings().text("secret"));
  const Joiner::Request request{connector_.hello(),           worker_,    *listener_key_, session_key_, *route.link,
                                connector_.link(*route.link), route.port, next_rail_};
  next_rail_ += 2;
  route.joiner =
      std::make_unique<Joiner>(request, pairs_[route.pair], connector_.reactor(), [this](std::uint32_t) { look(); });
}

void Pathfinder::pursue(Route& route) {
  if (std::optional<NewRail> rail = route.joiner->advance()) {
    add(std::move(*rail), route.path);
    route.joiner.reset();
    route.patience = {};
    pairs_[route.pair].trust = Trust::reached;
    const Time before = std::exchange(route.joined_at, Clock::now());
    const bool flaps = route.joined_at - before < route.hold + time_to_settle;
    route.hold = flaps ? std::clamp(2 * route.hold, time_to_reach, longest_rest) : Duration();
    return rest(route);  // in case the rail never works
  }
  const Joiner& joiner = *route.joiner;
  if (joiner.connected()) {
    refused_at_ = never;
    bond_.set_host_answers(true);
    const bool waits = pairs_[route.pair].trust != Trust::none && !joiner.has_heard();
    if (waits && Clock::now() > joiner.began() + time_to_seem_stopped) bond_.on_peer_stopped();
  }
  const Time deadline = deadline_of(route);
  if (Clock::now() < deadline) return wake_at(joiner.probing() ? after(rail_probe_interval) : deadline);
  if (!joiner.connected()) fail(Errc::unreachable, "no answer (are packets being dropped?)");
  route.patience = std::min(2 * std::max(route.patience, first_patience), most_patience);
  fail(Errc::unreachable, "{}",
       joiner.probing() ? "nothing came back over it" : "connected, but it did not finish the handshake");
}

Time Pathfinder::deadline_of(const Route& route) const {
  const Duration to_reach = rescuing_ || route.path->has_worked ? time_to_reach : first_patience;
  const Duration limit = route.joiner->connected() ? std::max(route.patience, first_patience) : to_reach;
  return route.joiner->began() + limit + (8 * bond_.rails().round_trip());
}

void Pathfinder::on_failure(Route& route, const std::exception& error) noexcept {
  const auto* const known = dynamic_cast<const Error*>(&error);
  const std::error_code code = known != nullptr ? known->code() : make_error_code(Errc::out_of_resources);
  const bool connected = route.joiner && route.joiner->connected();
  route.joiner.reset();
  const AddressPair& addresses = pairs_[route.pair];
  bool refused = connected && code == Errc::unsupported;
  best_effort([&] {
    const std::string why = cause(error);
    refused = refused || why.starts_with(errno_text(ECONNREFUSED));
    const bool cut = !connected && !refused && code == Errc::unreachable;
    if (cut) route.patience = {};
    if (route.path != nullptr) table_.on_dial_failed(*route.path, why, cut);
  });
  if (code == Errc::peer_closed && bond_.terms().failover) bond_.wind_down("it has ended the connection");
  // A process that ends also ends its connections.
  const bool telling = addresses.trust == Trust::reached || (addresses.trust == Trust::listens && bond_.has_broken());
  if (refused && telling && refused_at_ == never) {
    refused_at_ = Clock::now();
    refused_by_ = addresses.remote;
  }
  if (!connected && addresses.trust == Trust::reached && !any_connected()) bond_.set_host_answers(false);
  if (route.link->path != Path::network) route.pair = (route.pair + 1) % pairs_.size();
  rest(route);
}

bool Pathfinder::any_connected() const {
  return std::ranges::any_of(routes_, [](const Route& each) { return each.joiner && each.joiner->connected(); });
}

void Pathfinder::rest(Route& route) {
  const bool has_worked = route.path != nullptr && route.path->has_worked;
  const Duration longest = rescuing_ ? longest_rest_in_rescue : has_worked ? longest_rest_if_known : longest_rest;
  route.back_off = std::clamp(2 * route.back_off, first_rest, longest);
  wake_at(route.next_try = after(route.back_off));
}

void Pathfinder::judge_refusal() {
  if (bond_.rails().any_joining()) refused_at_ = never;
  if (refused_at_ == never) return;
  const Time verdict_at = refused_at_ + time_to_contradict + std::min(bond_.rails().round_trip(), time_to_contradict);
  if (Clock::now() < verdict_at) return wake_at(verdict_at);
  if (any_connected()) return;
  std::string why;
  best_effort([&] { why = fmt::format("its process ended: it no longer listens at {}", refused_by_.str()); });
  bond_.fail(why);
}

}  // namespace weft

// Implements Ports.
#include "link/rc/ports.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace weft::rc {
namespace {

constexpr Duration failure_memory = 10min;

}  // namespace

Ports::Ports(const LinkContext& context, const Tuning& tuning)
    : context_(context),
      tuning_(tuning),
      list_(context.settings, context.log, rdma::Service::connections),
      adapters_(list_.entries().size()) {}

Adapter& Ports::open(std::size_t index) {
  std::unique_ptr<Adapter>& adapter = adapters_[index];
  if (!adapter) {
    auto port = std::make_unique<rdma::Port>(list_.entries()[index].info, list_.config(), rdma::Service::connections);
    adapter = std::make_unique<Adapter>(std::move(port), tuning_, context_);
    if (armed_) adapter->arm();
  }
  if (!adapter->usable()) fail(Errc::unreachable, "it has gone down");
  return *adapter;
}

// Only an open port hears of changes to its addresses.
const rdma::PortPlan& Ports::plan(std::size_t index) const {
  return adapters_[index] ? adapters_[index]->port->plan() : list_.entries()[index].plan;
}

std::vector<Ports::Pair> Ports::pairs_for(std::span<const PortOffer> offered, const OfferExtension& peer,
                                          std::span<const std::string> in_use) const {
  std::vector<Pair> pairs;
  std::vector<std::string> reasons;
  for (std::size_t own = 0; own < size(); ++own) {
    for (std::size_t remote = 0; remote < offered.size(); ++remote) {
      try {
        pairs.push_back(
            {own, remote, rdma::choose_route(plan(own).sources, offered[remote].addresses, list_.config())});
      } catch (const Error& error) {
        reasons.push_back(fmt::format("{}: {}", name(own), cause(error)));
      }
    }
  }
  if (pairs.empty()) fail(Errc::unreachable, "{}", fmt::to_string(fmt::join(reasons, "; ")));
  // Where fabrics are apart, hosts are usually cabled alike.
  const bool are_apart = std::ranges::any_of(pairs, [&](const Pair& pair) { return last_failure(pair) != Time(); });
  const auto rank = [&](const Pair& pair) {
    const rdma::PortInfo& info = list_.entries()[pair.own].info;
    return std::tuple(last_failure(pair), pair.route.link_local_ends(), std::ranges::count(in_use, info.name()),
                      -std::min<double>(info.gigabits(), peer.gigabits), are_apart && info.name() != peer.port,
                      !info.near, pair.route.cost(), pair.own, pair.remote);
  };
  std::ranges::sort(pairs, {}, rank);
  return pairs;
}

// The epoch if there has been none.
Time Ports::last_failure(const Pair& pair) const {
  const auto found = failures_.find({pair.own, pair.route.to.str()});
  return found != failures_.end() && Clock::now() - found->second < failure_memory ? found->second : Time();
}

void Ports::note_probe(const Pair& pair, bool heard) {
  const PairName pair_name{pair.own, pair.route.to.str()};
  if (heard) {
    failures_.erase(pair_name);
    return;
  }
  const Time now = Clock::now();
  std::erase_if(failures_, [&](const auto& each) { return now - each.second >= failure_memory; });
  failures_[pair_name] = now;
}

std::size_t Ports::poll() {
  std::size_t work = 0;
  for (std::unique_ptr<Adapter>& adapter : adapters_) {
    if (!adapter) continue;
    work += adapter->poll();
    if (adapter->spent()) adapter.reset();
  }
  return work;
}

void Ports::set_armed(bool armed) {
  armed_ = armed;
  for (const auto& adapter : adapters_) {
    if (adapter) armed ? adapter->arm() : adapter->disarm();
  }
}

std::string Ports::describe() const {
  std::string text;
  for (std::size_t index = 0; index < size(); ++index) {
    text += fmt::format(" {} ({})", name(index), plan(index).sources.front().address.str());
  }
  return text;
}

}  // namespace weft::rc

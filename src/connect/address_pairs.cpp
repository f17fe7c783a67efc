// Implements address_pairs.hpp.
#include "connect/address_pairs.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace weft {
namespace {

constexpr std::size_t max_pairs = 24;

bool same_ip(const SocketAddress& one, const SocketAddress& other) { return one.with_port(0) == other.with_port(0); }

const Interface* interface_at(std::span<const Interface> own, const SocketAddress& address) {
  const auto found = std::ranges::find_if(own, [&](const Interface& each) { return same_ip(each.address, address); });
  return found != own.end() ? &*found : nullptr;
}

// A tunnel dials from loopback too, and then the peer's port means nothing here.
bool on_this_host(const Hello& ours, const Hello& theirs) {
  const auto host_of = [](std::string_view process) { return process.substr(process.rfind(' ') + 1); };
  return host_of(ours.process) == host_of(theirs.process);
}

void add_first(std::vector<AddressPair>& pairs, const SocketEnds& first, const Hello& ours, const Hello& theirs) {
  using enum AddressPair::Trust;
  using enum AddressPair::Use;
  if (first.remote.family() == AF_UNSPEC) {
    if (!theirs.candidates.empty()) pairs.push_back({theirs.candidates[0], theirs.candidates[0], false, listens});
    return;
  }
  const SocketAddress bound = first.remote.with_port(theirs.port);
  const bool named = std::ranges::find(theirs.candidates, bound) != theirs.candidates.end();
  const bool is_own = bound.loopback() ? (named || theirs.listens_everywhere) && on_this_host(ours, theirs) : named;
  // Another port than the one that it has bound may be one that the peer closes while it lives.
  const bool has_two = is_own && first.dialled && bound != first.remote;
  if (first.dialled) pairs.push_back({first.local, first.remote, false, has_two ? listens : reached});
  if (is_own && (has_two || !first.dialled))
    pairs.push_back({first.local, bound, false, listens, has_two ? other_port : always});
}

struct Way {
  const Interface* from;
  std::size_t to;  // among the peer's candidates
};

// From each interface in the same subnet as an address, or else from the one that the kernel would take.
std::vector<Way> find_ways(const Hello& theirs, std::span<const Interface> own) {
  std::vector<Way> ways;
  std::vector<Way> routed;
  for (std::size_t to = 0; to < theirs.candidates.size(); ++to) {
    const SocketAddress& remote = theirs.candidates[to];
    const bool is_bridge = theirs.multipath.interfaces[to] == Multipath::no_interface;
    if (is_bridge || !remote.routable() || interface_at(own, remote) != nullptr) continue;
    const std::size_t before = ways.size();
    for (const Interface& from : own) {
      if (!from.bridge && from.prefix != 0 && from.address.shares_prefix(remote, from.prefix))
        ways.push_back({&from, to});
    }
    const auto has_family = [&](const Interface& from) { return from.address.family() == remote.family(); };
    if (ways.size() != before || std::ranges::none_of(own, has_family)) continue;
    if (const Interface* const from = interface_at(own, source_for(remote))) routed.push_back({from, to});
  }
  ways.insert(ways.end(), routed.begin(), routed.end());
  return ways;
}

}  // namespace

std::vector<AddressPair> pair_addresses(const SocketEnds& first, const Hello& ours, const Hello& theirs,
                                        std::span<const Interface> own) {
  std::vector<AddressPair> pairs;
  add_first(pairs, first, ours, theirs);
  if (!first.remote.routable() || first.remote.family() == AF_UNSPEC) return pairs;

  using Ends = std::pair<std::string, std::uint8_t>;  // an interface here, and one there
  std::vector<Ends> taken;
  if (!pairs.empty() && !theirs.candidates.empty()) {
    const auto is_first = [&](const SocketAddress& each) { return same_ip(each, first.remote); };
    const auto to = std::ranges::find_if(theirs.candidates, is_first);
    const Interface* const from = interface_at(own, first.local);
    // Behind NAT, the first connection ends at the interface that the peer names first, as far as anyone can tell.
    taken.emplace_back(from != nullptr ? from->device() : "",
                       theirs.multipath.interfaces[to != theirs.candidates.end() ? to - theirs.candidates.begin() : 0]);
  }

  const std::vector<Way> ways = find_ways(theirs, own);
  for (const int most_shared : {0, 1, 2}) {
    for (const auto& [from, to] : ways) {
      const Ends ends(from->device(), theirs.multipath.interfaces[to]);
      const int shared = (std::ranges::count(taken, ends.first, &Ends::first) != 0 ? 1 : 0) +
                         (std::ranges::count(taken, ends.second, &Ends::second) != 0 ? 1 : 0);
      if (shared > most_shared || std::ranges::count(taken, ends) != 0 || taken.size() == max_pairs) continue;
      taken.push_back(ends);
      pairs.push_back({from->address.with_port(0), theirs.candidates[to]});
      if (shared == 2) pairs.back().use = AddressPair::Use::crossed;
    }
  }
  return pairs;
}

std::string path_name(const SocketAddress& local, const SocketAddress& remote) {
  return fmt::format("{} to {}", local.host(), remote.host());
}

}  // namespace weft

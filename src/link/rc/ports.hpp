// The ports of one rc link. It owns an Adapter for each that is in use, and opens one only for a connection, since its
// queues may count as locked memory. It also remembers which pairs of ports have not worked.
#pragma once

#include <map>
#include <span>

#include "link/rc/connection.hpp"
#include "rdma/port_list.hpp"

namespace weft::rc {

class Ports {
 public:
  // A pair of ports that the addresses allow.
  struct Pair {
    std::size_t own;     // an index here
    std::size_t remote;  // an index in the offer
    rdma::Route route;
  };

  Ports(const LinkContext& context, const Tuning& tuning);  // throws Error

  std::size_t size() const { return adapters_.size(); }
  std::string name(std::size_t index) const { return list_.entries()[index].info.name(); }
  // Throws Error if it cannot be opened or has gone down.
  Adapter& open(std::size_t index);

  // For the end that was dialled: the pairs, best first. Throws Error that gives the reasons if there is none.
  std::vector<Pair> pairs_for(std::span<const PortOffer> offered, const OfferExtension& peer,
                              std::span<const std::string> in_use) const;
  // Whether the dialler's probe has come. A pair without is tried last for a while, whichever peer dials from there.
  void note_probe(const Pair& pair, bool heard);

  // As in Link.
  std::size_t poll();
  void set_armed(bool armed);
  std::string describe() const;

 private:
  using PairName = std::pair<std::size_t, std::string>;

  const rdma::PortPlan& plan(std::size_t index) const;
  Time last_failure(const Pair& pair) const;

  const LinkContext& context_;
  const Tuning& tuning_;
  const rdma::PortList list_;
  std::vector<std::unique_ptr<Adapter>> adapters_;  // in the list's order; null while closed
  std::map<PairName, Time> failures_;
  bool armed_ = false;
};

}  // namespace weft::rc

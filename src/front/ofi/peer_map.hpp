// Translates between an endpoint's fi_addr_t numbers and the core's peers. It reads the endpoint's address vector.
// Every call needs the domain's mutex.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <map>
#include <vector>

#include "core/front.hpp"
#include "front/ofi/address_vector.hpp"

namespace weft::provider {

class PeerMap {
 public:
  // A `connected` endpoint has one peer, which every address names.
  explicit PeerMap(bool connected) : address_mask_(connected ? 0 : ~fi_addr_t{0}) {}

  void bind(AddressVector& addresses) { addresses_ = use(addresses); }
  bool has_addresses() const { return addresses_ != nullptr; }
  bool has_shared_addresses() const { return addresses_ && addresses_->is_shared(); }
  void refresh() const {
    if (addresses_) addresses_->refresh();
  }
  void start(front::Worker worker, front::Endpoint endpoint) {
    worker_ = worker;
    endpoint_ = endpoint;
  }
  void set_only_peer(front::Peer peer) { peers_ = {peer}; }

  // Empty until that address has been used, and for one that names a further receive context. It only looks.
  front::Peer known(fi_addr_t address) const {
    address &= address_mask_;
    return address < peers_.size() ? peers_[address] : front::Peer();
  }
  // These refuse an address that names nobody.
  front::Peer source(fi_addr_t address) { return peer(connected() ? address : addresses_->number_of(address)); }
  front::Peer destination(fi_addr_t address);
  // FI_ADDR_NOTAVAIL if it has none.
  fi_addr_t address_of(front::Peer peer);
  void forget(const AddressVector& vector, fi_addr_t address);

 private:
  bool connected() const { return address_mask_ == 0; }
  front::Peer& peer(fi_addr_t address);
  fi_addr_t search(front::Peer peer) const;

  std::vector<front::Peer> peers_;  // by address
  const fi_addr_t address_mask_;
  std::map<std::pair<fi_addr_t, std::size_t>, front::Peer> contexts_;  // by number, and receive context from 1 on
  Use<AddressVector> addresses_;
  front::Worker worker_;
  front::Endpoint endpoint_;
  boost::unordered_flat_map<std::uint64_t, fi_addr_t> sources_;  // by the peer's id
};

}  // namespace weft::provider

// Implements PeerMap.
#include "front/ofi/peer_map.hpp"

namespace weft::provider {

front::Peer PeerMap::peer(fi_addr_t address) {
  if (const front::Peer peer = known(address)) return peer;
  if (connected()) refuse(FI_ENOTCONN, "the endpoint is not connected");
  const Contact contact = addresses_->format.contact(addresses_->at(address));
  // A peer may have sent and closed before it is first named here.
  const front::Peer sender = contact.worker != 0 ? worker_.find(contact.worker) : front::Peer();
  if (address >= peers_.size()) peers_.resize(address + 1);
  return peers_[address] = sender ? sender : endpoint_.connect(contact);
}

// A sockaddr names a place, and whoever listens there next is as good as the one that has gone.
front::Peer PeerMap::destination(fi_addr_t address) {
  if (!connected() && addresses_->format.id != own_format && peer(address).status().ended) peers_[address] = {};
  return peer(address);
}

fi_addr_t PeerMap::address_of(front::Peer peer) {
  if (const auto source = sources_.find(peer.ref().id); source != sources_.end()) return source->second;
  const fi_addr_t address = search(peer);
  if (address != FI_ADDR_NOTAVAIL) sources_.emplace(peer.ref().id, address);
  return address;
}

fi_addr_t PeerMap::search(front::Peer peer) const {
  const front::PeerStatus wanted = peer.status();
  if (addresses_->format.id == own_format) return addresses_->find(wanted.worker);
  for (fi_addr_t address = 0; address < peers_.size(); ++address) {
    if (peers_[address] && peers_[address].status().id == wanted.id) return address;
  }
  return FI_ADDR_NOTAVAIL;
}

void PeerMap::forget(const AddressVector& vector, fi_addr_t address) {
  if (&vector != addresses_.get() || connected()) return;
  if (address < peers_.size()) peers_[address] = {};
  sources_.clear();
}

}  // namespace weft::provider

// Implements PeerMap.
#include "front/ofi/peer_map.hpp"

#include "front/ofi/info.hpp"

namespace weft::provider {

front::Peer& PeerMap::peer(fi_addr_t address) {
  if (known(address)) return peers_[address & address_mask_];
  if (connected()) refuse(FI_ENOTCONN, "the endpoint is not connected");
  const fi_addr_t number = addresses_->number_of(address);
  const std::size_t context = addresses_->receive_context_of(address);
  const Name& name = addresses_->at(number);
  if (context >= max_receive_contexts) refuse(FI_EINVAL, "there is no receive context {}", context);
  if (number >= peers_.size()) peers_.resize(number + 1);
  front::Peer& place = context == 0 ? peers_[number] : contexts_[{number, context}];
  if (place) return place;
  const Contact contact = addresses_->format.contact(name, context);
  // A peer may have sent and closed before it is first named here.
  const front::Peer sender = contact.worker != 0 ? worker_.find(contact.worker) : front::Peer();
  return place = sender ? sender : endpoint_.connect(contact);
}

// A sockaddr names a place, and whoever listens there next is as good as the one that has gone.
front::Peer PeerMap::destination(fi_addr_t address) {
  if (!connected() && addresses_->format.id != own_format && peer(address).status().ended) peer(address) = {};
  return peer(address);
}

fi_addr_t PeerMap::address_of(front::Peer peer) {
  refresh();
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
  contexts_.erase(contexts_.lower_bound({address, 0}), contexts_.lower_bound({address + 1, 0}));
  sources_.clear();
}

}  // namespace weft::provider

// A scalable endpoint. It owns a worker for each receive context, and knows which contexts are open; each of those is
// an ActiveEndpoint. Every call needs the domain's mutex.
//
// Its name is that of the first worker, from which peers work out the others' (Format::contact). All transmit contexts
// post on the first, so that a peer sees one sender.
#pragma once

#include <set>
#include <vector>

#include "front/ofi/address_vector.hpp"
#include "front/ofi/domain.hpp"

namespace weft::provider {

class ScalableEndpoint : public Object<fid_ep, FI_CLASS_SEP> {
 public:
  ScalableEndpoint(Domain& domain, const fi_info& info, void* context);

  int bind(struct fid* other, std::uint64_t flags);
  int control(int command, void* argument);
  int set_name(void* address, std::size_t size);
  int get_name(void* address, std::size_t* size);
  int open_transmit_context(int index, fi_tx_attr* attributes, fid_ep** result, void* context);
  int open_receive_context(int index, fi_rx_attr* attributes, fid_ep** result, void* context);

  // ---- For its contexts

  AddressVector* addresses() const { return addresses_.get(); }
  const SharedWorker& worker(std::size_t index);
  void release(bool receives, std::size_t index) { open_.erase({receives, index}); }

 private:
  fid_ep* open_context(bool receives, int index, const fi_info& info, void* context);

  const Use<Domain> domain_;
  const Info info_;
  const std::size_t transmit_count_;
  const std::size_t receive_count_;
  Use<AddressVector> addresses_;
  std::set<std::pair<bool, std::size_t>> open_;
  Port port_;
  std::vector<SharedWorker> workers_;  // opened when the first is needed
};

// A context's place in its scalable endpoint, which is free again when this goes.
struct ContextSlot {
  ContextSlot(ScalableEndpoint& owner, bool is_receive, std::size_t its_index)
      : parent(use(owner)), receives(is_receive), index(its_index) {}
  ContextSlot(const ContextSlot&) = delete;
  ContextSlot& operator=(const ContextSlot&) = delete;
  ~ContextSlot() { parent->release(receives, index); }

  const SharedWorker& worker() const { return parent->worker(receives ? index : 0); }

  const Use<ScalableEndpoint> parent;
  const bool receives;
  const std::size_t index;
};

}  // namespace weft::provider

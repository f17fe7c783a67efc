// Memory registered for peers to reach.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "link/rc/adapter.hpp"
#include "link/remote.hpp"

namespace weft::rc {

class MemoryRegion final : public Registration {
 public:
  // As RemoteAccess::pin().
  static std::shared_ptr<MemoryRegion> make(const Adapter& adapter, Span memory, bool peers_read, bool peers_write,
                                            bool lasting);

  AdapterKey key() const override { return grant_; }
  // `bytes` as a request must name them, if they lie in here and the adapter has the right.
  std::optional<ibv_sge> piece(Span bytes, bool to_write) const;

 private:
  std::shared_ptr<rdma::Port> port_;
  rdma::Owned<ibv_mr> region_;
  Span memory_;
  bool writable_ = false;
  AdapterKey grant_{};
};

}  // namespace weft::rc

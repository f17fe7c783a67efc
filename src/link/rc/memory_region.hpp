// Owns one ibv_mr that peers may access. It keeps its port open, so it may outlive the link.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "link/rc/adapter.hpp"
#include "link/remote.hpp"

namespace weft::rc {

class MemoryRegion final : public Registration {
 public:
  // Implements RemoteAccess::register_memory().
  static std::shared_ptr<MemoryRegion> make(const Adapter& adapter, Span memory, bool peers_read, bool peers_write,
                                            bool lasting);

  AdapterKey key() const override { return key_; }
  // The scatter-gather entry for `bytes`, if they lie in this region and it allows the access.
  std::optional<ibv_sge> piece(Span bytes, bool to_write) const;

 private:
  std::shared_ptr<rdma::Port> port_;
  rdma::Owned<ibv_mr> region_;
  Span memory_;
  bool writable_ = false;
  AdapterKey key_{};
};

}  // namespace weft::rc

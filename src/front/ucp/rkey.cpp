// Implements Rkey.
#include "front/ucp/rkey.hpp"

#include "front/ucp/worker.hpp"

namespace weft::ucp {

void* Rkey::pointer_to(std::uint64_t address) {
  if (fields_.size == 0) return nullptr;
  if (!fields_.holds(address, 0)) {
    refuse(UCS_ERR_INVALID_ADDR, "{:#x} lies outside the key's {} bytes at {:#x}", address, fields_.size, fields_.base);
  }
  if (!mapped_) {
    const Endpoint* const endpoint = worker_.endpoints().find(endpoint_);
    if (endpoint == nullptr || !endpoint->open()) return nullptr;
    if (endpoint->peer().status().worker == worker_.core().contact().worker) return reinterpret_cast<void*>(address);
    if (!fields_.mappable) return nullptr;
    mapped_ = endpoint->peer().map(fields_.key);
  }
  return mapped_->window.size >= fields_.size ? mapped_->window.at(address - fields_.base) : nullptr;
}

}  // namespace weft::ucp

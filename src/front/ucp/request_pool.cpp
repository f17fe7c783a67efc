// Implements RequestPool.
#include "front/ucp/request_pool.hpp"

namespace weft::ucp {

RequestPool::RequestPool(const RequestArea& area)
    : area_(area), stride_(round_up(request_size + area.size, alignof(std::max_align_t))) {}

RequestPool::~RequestPool() {
  if (area_.cleanup == nullptr) return;
  for (Buffer& block : blocks_) {
    for (std::size_t i = 0; i < per_block; ++i) area_.cleanup(block.data() + i * stride_ + request_size);
  }
}

void RequestPool::grow() {
  std::byte* const block = blocks_.emplace_back(per_block * stride_).data();
  for (std::size_t i = per_block; i-- != 0;) {
    if (area_.init != nullptr) area_.init(block + i * stride_ + request_size);
    give(block + i * stride_);
  }
}

}  // namespace weft::ucp

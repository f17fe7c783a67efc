// Storage for a worker's requests. The program's area of each is initialised once, and survives reuse untouched.
#pragma once

#include <vector>

#include "front/ucp/request.hpp"

namespace weft::ucp {

// What the program wants of each request.
struct RequestArea {
  std::size_t size = 0;
  ucp_request_init_callback_t init = nullptr;
  ucp_request_cleanup_callback_t cleanup = nullptr;
};

class RequestPool {
 public:
  explicit RequestPool(const RequestArea& area);
  RequestPool(const RequestPool&) = delete;
  RequestPool& operator=(const RequestPool&) = delete;
  ~RequestPool();

  bool empty() const { return free_ == nullptr; }
  // Room for a Request, and the program's area behind it.
  void* take() {
    if (empty()) [[unlikely]] {
      grow();
    }
    return std::exchange(free_, free_->next);
  }
  void give(void* storage) { free_ = new (storage) Free{free_}; }

 private:
  // It lies over the hook alone, so the rest of a record outlasts its return.
  struct Free {
    Free* next;
  };
  static constexpr std::size_t per_block = 64;

  void grow();

  Free* free_ = nullptr;
  const RequestArea area_;
  const std::size_t stride_;
  std::vector<Buffer> blocks_;
};

}  // namespace weft::ucp

// A key that has been unpacked for an endpoint. It needs that endpoint's worker only for pointer_to().
#pragma once

#include "front/ucp/endpoint.hpp"
#include "front/ucp/memory.hpp"

namespace weft::ucp {

class Rkey {
 public:
  Rkey(const Endpoint& endpoint, const void* packed)
      : fields_(KeyFields::unpack(packed)), worker_(endpoint.worker()), endpoint_(endpoint.serial()) {}

  const KeyFields& fields() const { return fields_; }
  Worker& worker() const { return worker_; }
  // Where this process can load and store that address of the peer's, for as long as the key lives; or null.
  // It needs the worker's lock, and the first call may wait for the peer.
  void* pointer_to(std::uint64_t address);

 private:
  const KeyFields fields_;
  Worker& worker_;
  const std::uint64_t endpoint_;  // its serial; a client's peer may change while it connects
  std::optional<front::MappedRegion> mapped_;
};

}  // namespace weft::ucp

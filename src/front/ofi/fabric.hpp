// The fabric. It owns the mutex of all that event queues can drive, and knows the workers that its clients share.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "front/ofi/follow_ups.hpp"
#include "front/ofi/port.hpp"

namespace weft::provider {

class Fabric : private OwnMutex, public Object<fid_fabric, FI_CLASS_FABRIC> {
 public:
  explicit Fabric(void* context);

  // The worker for a connected endpoint that will dial from there.
  SharedWorker client_worker(const Port& port);
  // For what remains of a closed object, to which the application may still hold handles.
  void keep(std::shared_ptr<void> remains) { remains_.push_back(std::move(remains)); }
  // Those of all domains for connected endpoints.
  FollowUps& follow_ups() { return follow_ups_; }

 private:
  // By where they listen, and by their secret.
  std::map<std::pair<std::string, std::string>, std::weak_ptr<SharedWorker::element_type>> client_workers_;
  std::vector<std::shared_ptr<void>> remains_;
  FollowUps follow_ups_;
};

}  // namespace weft::provider

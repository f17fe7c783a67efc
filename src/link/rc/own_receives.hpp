// The receives of one queue pair, on a device that has no shared receive queue. It borrows a fixed set of buffers from
// the adapter, so that no peer can starve another. The queue pair must be destroyed before it.
#pragma once

#include <vector>

#include "link/rc/adapter.hpp"

namespace weft::rc {

class OwnReceives {
 public:
  explicit OwnReceives(Adapter& adapter);  // throws Error
  OwnReceives(const OwnReceives&) = delete;
  OwnReceives& operator=(const OwnReceives&) = delete;
  ~OwnReceives();

  // These return 0 or an errno value.
  int post_all(ibv_qp* qp) const;
  static int post(ibv_qp* qp, Segment& segment);

 private:
  void give_back();

  Adapter& adapter_;
  std::vector<Segment*> segments_;
};

}  // namespace weft::rc

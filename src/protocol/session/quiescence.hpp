// Knows when nothing of a peer's can land in this process's memory any more, and owns the requests that wait for that.
// Frames and adapters stop with the session. A peer that has mapped a region stops when it notices, which its link
// reports. Every call needs the worker's guard.
#pragma once

#include "protocol/operations.hpp"

namespace weft {

class Quiescence {
 public:
  explicit Quiescence(Operations& operations) : operations_(operations) {}

  bool reached() const { return reached_; }
  // `request` is fresh. It leaves the list when it is cancelled.
  void await(Operation& request) {
    if (reached_) return operations_.finish(request, no_error);
    request.stage = Operation::Stage::waiting;
    waiting_.push_back(request);
  }
  void reach() {
    reached_ = true;
    finish_all(no_error);
  }
  void finish_all(Errc error) {
    waiting_.clear_and_dispose([&](Operation* request) { operations_.finish(*request, error); });
  }
  void take_all(Quiescence& duplicate) { waiting_.splice(waiting_.end(), duplicate.waiting_); }

 private:
  Operations& operations_;
  List<Operation> waiting_;
  bool reached_ = false;
};

}  // namespace weft

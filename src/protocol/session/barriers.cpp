// Implements Barriers.
#include "protocol/session/barriers.hpp"

namespace weft {

void Barriers::unsettle(Operation& operation) {
  if (std::exchange(operation.unsettled, true)) return;
  operation.barrier = std::max(operation.barrier, first_);
  Epoch& epoch = epoch_of(operation);
  ++epoch.unsettled;
  epoch.mark.reset();
}

bool Barriers::settle(Operation& operation) {
  return std::exchange(operation.unsettled, false) && --epoch_of(operation).unsettled == 0;
}

void Barriers::add(Operation& barrier) {
  barrier.barrier = next();
  barriers_.push_back({&barrier, tail_.unsettled});
  tail_ = {};
}

bool Barriers::passes(Epoch& epoch, Keepalive& keepalive) {
  if (epoch.unsettled != 0) return false;
  if (!epoch.mark) epoch.mark = keepalive.written();
  return keepalive.confirm(*epoch.mark);
}

std::optional<Operation*> Barriers::pass(Keepalive& keepalive) {
  if (empty() || !passes(barriers_.front(), keepalive)) return {};
  Operation* const passed = barriers_.front().operation;
  barriers_.pop_front();
  ++first_;
  return passed;
}

}  // namespace weft

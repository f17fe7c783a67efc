// Implements OwnReceives.
#include "link/rc/own_receives.hpp"

namespace weft::rc {

OwnReceives::OwnReceives(Adapter& adapter) : adapter_(adapter) {
  segments_.reserve(adapter.own_receive_depth());
  try {
    while (segments_.size() < adapter.own_receive_depth()) segments_.push_back(&adapter.lend_receive_buffer());
  } catch (...) {
    give_back();
    throw;
  }
}

// Some drivers keep a destroyed queue pair's completions, which name these buffers.
OwnReceives::~OwnReceives() {
  adapter_.drain_receives();
  give_back();
}

void OwnReceives::give_back() {
  for (Segment* const segment : segments_) adapter_.return_receive_buffer(*segment);
}

int OwnReceives::post_all(ibv_qp* qp) const {
  for (Segment* const segment : segments_) {
    if (const int error = post(qp, *segment)) return error;
  }
  return 0;
}

int OwnReceives::post(ibv_qp* qp, Segment& segment) {
  segment.used = segment.read = 0;
  ibv_sge piece = segment.piece(segment_size);
  ibv_recv_wr request{reinterpret_cast<std::uintptr_t>(&segment), nullptr, &piece, 1};
  ibv_recv_wr* bad_request = nullptr;
  return ibv_post_recv(qp, &request, &bad_request);
}

}  // namespace weft::rc

// Implements QueuePair.
#include "link/rc/queue_pair.hpp"

#include "link/best_effort.hpp"
#include "rdma/rc_states.hpp"

namespace weft::rc {
namespace {

// Queue pairs start their request ids 2^44 apart, so a stale completion for a reused QPN matches no request.
constexpr unsigned request_id_bits = 44;

}  // namespace

QueuePair::QueuePair(Adapter& adapter, Handler& handler, Role role)
    : adapter_(adapter),
      handler_(handler),
      depth_(adapter.send_depth()),
      signal_interval_(std::min(adapter.tuning.signal_interval, depth_ / 4)),
      first_psn_(random_value<std::uint32_t>() >> 8),  // it has 24 bits
      added_(adapter.next_serial() << request_id_bits),
      held_(depth_) {
  chain_.reserve(adapter.tuning.send_batch);
  const rdma::Port& port = *adapter.port;
  ibv_qp_init_attr init{
      .qp_context = this,
      .send_cq = adapter.send_cq(),
      .recv_cq = adapter.receive_cq(),
      .srq = role == Role::frames ? adapter.srq() : nullptr,
      .cap = {.max_send_wr = depth_, .max_send_sge = 1, .max_inline_data = adapter.tuning.inline_size},
      .qp_type = IBV_QPT_RC};
  if (role == Role::frames && adapter.srq() == nullptr) {
    init.cap.max_recv_wr = adapter.own_receive_depth();
    init.cap.max_recv_sge = 1;
  }
  qp_ = port.create_queue_pair(init);
  inline_size_ = adapter.tuning.inline_size == 0 ? 0 : init.cap.max_inline_data;
  unsigned access = 0;
  if (role == Role::transfers) {
    access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    if (port.device().orig_attr.atomic_cap != IBV_ATOMIC_NONE) access |= IBV_ACCESS_REMOTE_ATOMIC;
  }
  rdma::initialise_rc(qp_.get(), port, access);
  adapter.attach(qp_->qp_num, *this);
}

QueuePair::~QueuePair() {
  adapter_.detach(qp_->qp_num);
  qp_.reset();
  // Some drivers keep a destroyed queue pair's completions in the CQ, where they take up room until they are polled.
  if (!idle()) adapter_.drain_sends();
  adapter_.cq_budget().release(reserved_);
  for (const Chained& chained : chain_) {
    if (chained.inlined != nullptr) adapter_.send_pool.give(*chained.inlined);
  }
  for (const Held& held : held_) {
    if (held.work.segment != nullptr) adapter_.send_pool.give(*held.work.segment);
  }
}

void QueuePair::connect(const QpParams& params, unsigned path, QpAddress peer) {
  rdma::connect_rc(qp_.get(), {.path = adapter_.port->path(params.route, path, params.passive),
                               .mtu = params.route.mtu(),
                               .peer_qpn = peer.qpn,
                               .peer_psn = peer.psn,
                               .psn = first_psn_,
                               .reads = params.reads,
                               .timeout_code = adapter_.tuning.timeout_code,
                               .retries = adapter_.tuning.retries});
}

void QueuePair::move_to_error() {
  failed_ = true;
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE);
}

bool QueuePair::reserve_slot() {
  if (failed_ || reserved_ == depth_ || adapter_.cq_budget().full()) return false;
  ++reserved_;
  adapter_.cq_budget().acquire();
  return true;
}

void QueuePair::release_slot() {
  adapter_.check_invariant(reserved_ > added_ - retired_);
  --reserved_;
  adapter_.cq_budget().release(1);
}

void QueuePair::add(ibv_send_wr request, ibv_sge piece, Work work) {
  adapter_.check_invariant(reserved_ > added_ - retired_);
  request.wr_id = added_++;
  // On some adapters a piece of length 0 means 2 GiB.
  request.num_sge = piece.length == 0 ? 0 : 1;
  Segment* inlined = nullptr;
  if ((request.send_flags & IBV_SEND_INLINE) != 0) inlined = std::exchange(work.segment, nullptr);
  if (work.segment != nullptr || work.job != nullptr) {
    held_.push_back({request.wr_id, std::move(work)});
    chain_needs_signal_ = true;
  }
  if (added_ - signalled_ >= signal_interval_) request.send_flags |= IBV_SEND_SIGNALED;
  if ((request.send_flags & IBV_SEND_SIGNALED) != 0) signalled_ = added_;
  chain_.push_back({request, piece, inlined});
  if (chain_.size() == adapter_.tuning.send_batch) post();
}

void QueuePair::post() {
  if (chain_.empty()) return;
  // Signal the last request if it is needed to free resources: an idle queue pair must hold no buffer, and idle ones
  // together at most half of the CQ budget.
  if (std::exchange(chain_needs_signal_, false) || adapter_.cq_budget().used() > adapter_.cq_budget().capacity() / 2) {
    chain_.back().request.send_flags |= IBV_SEND_SIGNALED;
    signalled_ = added_;
  }
  if (chain_.size() == 1 && chain_[0].piece.length <= segment_size &&
      (signalled() || adapter_.round_trip.wants_sample())) {
    chain_[0].request.send_flags |= IBV_SEND_SIGNALED;
    signalled_ = added_;
    adapter_.round_trip.on_posted(added_ - 1);
  }
  for (std::size_t i = 0; i < chain_.size(); ++i) {
    chain_[i].request.sg_list = &chain_[i].piece;
    chain_[i].request.next = i + 1 < chain_.size() ? &chain_[i + 1].request : nullptr;
  }
  adapter_.check_invariant(added_ - retired_ <= depth_ && added_ - signalled_ < signal_interval_);
  ibv_send_wr* bad_request = nullptr;
  const int error = failed_ ? 0 : ibv_post_send(qp_.get(), &chain_.front().request, &bad_request);
  for (const Chained& chained : chain_) {
    if (chained.inlined != nullptr) adapter_.send_pool.give(*chained.inlined);
  }
  chain_.clear();
  if (error == 0) return;
  failed_ = true;
  handler_.on_error(IBV_WC_GENERAL_ERR, failure_text("ibv_post_send", error));
}

Headway QueuePair::headway() const {
  constexpr std::uint64_t count_mask = (std::uint64_t{1} << request_id_bits) - 1;
  return {.written = added_ & count_mask, .acknowledged = retired_ & count_mask};
}

void QueuePair::complete(const ibv_wc& completion) {
  // An id outside the outstanding range is from an earlier queue pair with the same QPN.
  if (failed_ || completion.wr_id - retired_ >= added_ - retired_) return;
  if (completion.status == IBV_WC_SUCCESS) {
    adapter_.round_trip.on_completed(completion.wr_id);
    retire(completion.wr_id + 1);
    handler_.on_room();
  } else {
    // Every request that fails completes, signalled or not, so those before the first have succeeded.
    retire(completion.wr_id);
    failed_ = true;
    handler_.on_error(completion.status, ibv_wc_status_str(completion.status));
  }
}

void QueuePair::retire(std::uint64_t end) {
  for (; !held_.empty() && held_.front().id < end; held_.pop_front()) {
    Work& work = held_.front().work;
    handler_.on_retired(work);
    if (work.segment != nullptr) adapter_.send_pool.give(*work.segment);
  }
  const auto count = static_cast<std::uint32_t>(end - std::exchange(retired_, end));
  adapter_.check_invariant(count <= reserved_ && reserved_ <= adapter_.cq_budget().used());
  reserved_ -= count;
  adapter_.cq_budget().release(count);
}

}  // namespace weft::rc

// Implements QueuePair.
#include "link/rc/queue_pair.hpp"

#include "link/best_effort.hpp"

namespace weft::rc {
namespace {

constexpr std::uint32_t mask_24_bits = 0xffffff;  // the width of queue pair numbers and packet sequence numbers
// Queue pairs start their request ids 2^44 apart, so a stale completion for a reused QPN matches no request.
constexpr unsigned request_id_bits = 44;
constexpr std::uint8_t retry_for_ever = 7;
constexpr std::uint8_t rnr_timer_code = 12;  // the code for 0.64 ms

}  // namespace

QueuePair::QueuePair(Adapter& adapter, Handler& handler, Role role)
    : adapter_(adapter),
      handler_(handler),
      first_psn_(random_value<std::uint32_t>() & mask_24_bits),
      added_(adapter.next_serial() << request_id_bits),
      held_(adapter.tuning.send_queue) {
  chain_.reserve(adapter.tuning.send_batch);
  const rdma::Port& port = *adapter.port;
  ibv_qp_init_attr init{.qp_context = this,
                        .send_cq = adapter.send_cq(),
                        .recv_cq = adapter.receive_cq(),
                        .srq = role == Role::frames ? adapter.srq() : nullptr,
                        .cap = {.max_send_wr = adapter.tuning.send_queue,
                                .max_send_sge = 1,
                                .max_inline_data = adapter.tuning.inline_size},
                        .qp_type = IBV_QPT_RC};
  qp_ = port.create_queue_pair(init);
  inline_size_ = adapter.tuning.inline_size == 0 ? 0 : init.cap.max_inline_data;
  unsigned access = 0;
  if (role == Role::transfers) {
    access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    if (port.device().orig_attr.atomic_cap != IBV_ATOMIC_NONE) access |= IBV_ACCESS_REMOTE_ATOMIC;
  }
  modify({.qp_state = IBV_QPS_INIT,
          .qp_access_flags = access,
          .pkey_index = port.plan().pkey_index,
          .port_num = port.plan().number},
         IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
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

void QueuePair::modify(ibv_qp_attr attributes, int mask) {
  rdma::check("ibv_modify_qp", ibv_modify_qp(qp_.get(), &attributes, mask | IBV_QP_STATE));
}

void QueuePair::connect(const QpParams& params, unsigned path, QpAddress peer) {
  modify(
      {.qp_state = IBV_QPS_RTR,
       .path_mtu = static_cast<ibv_mtu>(params.route.mtu()),
       .rq_psn = peer.psn & mask_24_bits,
       .dest_qp_num = peer.qpn & mask_24_bits,
       .ah_attr = adapter_.port->path(params.route, path, params.passive),
       .max_dest_rd_atomic = params.reads,
       .min_rnr_timer = rnr_timer_code},
      IBV_QP_PATH_MTU | IBV_QP_RQ_PSN | IBV_QP_DEST_QPN | IBV_QP_AV | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  // Retry RNR for ever: a peer with no receive posted is only slow, and keepalives detect a dead one.
  modify({.qp_state = IBV_QPS_RTS,
          .sq_psn = first_psn_,
          .max_rd_atomic = params.reads,
          .timeout = adapter_.tuning.timeout_code,
          .retry_cnt = adapter_.tuning.retries,
          .rnr_retry = retry_for_ever},
         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
}

void QueuePair::move_to_error() {
  failed_ = true;
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE);
}

bool QueuePair::reserve_slot() {
  if (failed_ || reserved_ == adapter_.tuning.send_queue || adapter_.cq_budget().full()) return false;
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
  if (added_ - signalled_ >= adapter_.tuning.signal_interval) request.send_flags |= IBV_SEND_SIGNALED;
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
  for (std::size_t i = 0; i < chain_.size(); ++i) {
    chain_[i].request.sg_list = &chain_[i].piece;
    chain_[i].request.next = i + 1 < chain_.size() ? &chain_[i + 1].request : nullptr;
  }
  adapter_.check_invariant(added_ - retired_ <= adapter_.tuning.send_queue &&
                           added_ - signalled_ < adapter_.tuning.signal_interval);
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

#include "link/rc/lane.hpp"

namespace weft::rc {
namespace {

constexpr std::uint32_t mask_24_bits = 0xffffff;  // the width of queue pair numbers and packet sequence numbers
// Lanes start their ids this far apart, so a completion left by an earlier pair with the same number fits no request.
constexpr unsigned request_id_bits = 44;
constexpr std::uint8_t retry_for_ever = 7;
constexpr std::uint8_t not_ready_delay = 12;  // the code for 0.64 ms

}  // namespace

Lane::Lane(Adapter& adapter, User& user, Role role)
    : adapter_(adapter),
      user_(user),
      first_sequence_(random_value<std::uint32_t>() & mask_24_bits),
      added_(++adapter.lanes_made_ << request_id_bits),
      held_(adapter.tuning.send_queue) {
  chain_.reserve(adapter.tuning.send_batch);
  const rdma::Port& port = *adapter.port;
  ibv_qp_init_attr init{.qp_context = this,
                        .send_cq = adapter.sends_.queue.get(),
                        .recv_cq = adapter.receives_.queue.get(),
                        .srq = role == Role::frames ? adapter.receive_queue_.get() : nullptr,
                        .cap = {.max_send_wr = adapter.tuning.send_queue,
                                .max_send_sge = 1,
                                .max_inline_data = adapter.tuning.inline_size},
                        .qp_type = IBV_QPT_RC};
  pair_ = port.create_queue_pair(init);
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
  adapter.lanes_.emplace(pair_->qp_num, this);
}

Lane::~Lane() {
  adapter_.lanes_.erase(pair_->qp_num);
  pair_.reset();
  // Some drivers leave a destroyed pair's completions behind, and they need their room until they are polled.
  if (!idle()) adapter_.drain_sends();
  adapter_.sends_claimed_ -= claimed_;
  for (const Chained& chained : chain_) {
    if (chained.spent != nullptr) adapter_.send_pool.give(*chained.spent);
  }
  for (const Held& held : held_) {
    if (held.work.segment != nullptr) adapter_.send_pool.give(*held.work.segment);
  }
}

void Lane::modify(ibv_qp_attr attributes, int mask) {
  rdma::check("ibv_modify_qp", ibv_modify_qp(pair_.get(), &attributes, mask | IBV_QP_STATE));
}

void Lane::connect(const Terms& terms, unsigned path, LaneName peer) {
  modify(
      {.qp_state = IBV_QPS_RTR,
       .path_mtu = static_cast<ibv_mtu>(terms.route.mtu()),
       .rq_psn = peer.sequence & mask_24_bits,
       .dest_qp_num = peer.number & mask_24_bits,
       .ah_attr = adapter_.port->path(terms.route, path, terms.passive),
       .max_dest_rd_atomic = terms.reads,
       .min_rnr_timer = not_ready_delay},
      IBV_QP_PATH_MTU | IBV_QP_RQ_PSN | IBV_QP_DEST_QPN | IBV_QP_AV | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  // A peer that has no receive posted is only slow. The engine's heartbeats judge whether it is dead.
  modify({.qp_state = IBV_QPS_RTS,
          .sq_psn = first_sequence_,
          .max_rd_atomic = terms.reads,
          .timeout = adapter_.tuning.timeout_code,
          .retry_cnt = adapter_.tuning.retries,
          .rnr_retry = retry_for_ever},
         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
}

void Lane::halt() {
  broken_ = true;
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE);
}

bool Lane::claim() {
  if (broken_ || claimed_ == adapter_.tuning.send_queue || adapter_.sends_claimed_ == adapter_.send_limit_)
    return false;
  ++claimed_;
  ++adapter_.sends_claimed_;
  return true;
}

void Lane::unclaim() {
  adapter_.audit(claimed_ > added_ - retired_);
  --claimed_;
  --adapter_.sends_claimed_;
}

void Lane::add(ibv_send_wr request, ibv_sge piece, Work work) {
  adapter_.audit(claimed_ > added_ - retired_);
  request.wr_id = added_++;
  // On some adapters a piece of length 0 means 2 GiB.
  request.num_sge = piece.length == 0 ? 0 : 1;
  Segment* spent = nullptr;
  if ((request.send_flags & IBV_SEND_INLINE) != 0) spent = std::exchange(work.segment, nullptr);
  if (work.segment != nullptr || work.job != nullptr) {
    held_.push_back({request.wr_id, std::move(work)});
    chain_holds_ = true;
  }
  if (added_ - signalled_ >= adapter_.tuning.signal_interval) request.send_flags |= IBV_SEND_SIGNALED;
  if ((request.send_flags & IBV_SEND_SIGNALED) != 0) signalled_ = added_;
  chain_.push_back({request, piece, spent});
  if (chain_.size() == adapter_.tuning.send_batch) post();
}

void Lane::post() {
  if (chain_.empty()) return;
  // Idle lanes must hold on to no buffer, and to no more than half of the slots that all of them share.
  if (std::exchange(chain_holds_, false) || adapter_.sends_claimed_ > adapter_.send_limit_ / 2) {
    chain_.back().request.send_flags |= IBV_SEND_SIGNALED;
    signalled_ = added_;
  }
  for (std::size_t i = 0; i < chain_.size(); ++i) {
    chain_[i].request.sg_list = &chain_[i].piece;
    chain_[i].request.next = i + 1 < chain_.size() ? &chain_[i + 1].request : nullptr;
  }
  adapter_.audit(added_ - retired_ <= adapter_.tuning.send_queue &&
                 added_ - signalled_ < adapter_.tuning.signal_interval);
  ibv_send_wr* refused = nullptr;
  const int error = broken_ ? 0 : ibv_post_send(pair_.get(), &chain_.front().request, &refused);
  for (const Chained& chained : chain_) {
    if (chained.spent != nullptr) adapter_.send_pool.give(*chained.spent);
  }
  chain_.clear();
  if (error == 0) return;
  broken_ = true;
  user_.on_broken(IBV_WC_GENERAL_ERR, "ibv_post_send: " + errno_text(error));
}

void Lane::complete(const ibv_wc& completion) {
  // Else it is left from an earlier pair with this number.
  if (broken_ || completion.wr_id - retired_ >= added_ - retired_) return;
  if (completion.status == IBV_WC_SUCCESS) {
    retire(completion.wr_id + 1);
    user_.on_room();
  } else {
    // Every request that fails completes, signalled or not, so those before the first have succeeded.
    retire(completion.wr_id);
    broken_ = true;
    user_.on_broken(completion.status, ibv_wc_status_str(completion.status));
  }
}

void Lane::retire(std::uint64_t end) {
  for (; !held_.empty() && held_.front().id < end; held_.pop_front()) {
    Work& work = held_.front().work;
    user_.on_retired(work);
    if (work.segment != nullptr) adapter_.send_pool.give(*work.segment);
  }
  const auto count = static_cast<std::uint32_t>(end - std::exchange(retired_, end));
  adapter_.audit(count <= claimed_ && claimed_ <= adapter_.sends_claimed_);
  claimed_ -= count;
  adapter_.sends_claimed_ -= count;
}

}  // namespace weft::rc

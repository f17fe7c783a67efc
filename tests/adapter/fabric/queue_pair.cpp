// Implements QueuePair.
#include "adapter/fabric/queue_pair.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

namespace weft::test::adapter {
namespace {

constexpr std::uint32_t most_in_a_turn = 256 << 10;  // bytes of one read or write
constexpr std::uint32_t psn_mask = 0xffffff;
constexpr std::uint8_t for_ever = 7;  // as a count of RNR retries

// The bytes on the wire.
std::span<std::byte> packet(std::size_t size) {
  static std::vector<std::byte> bytes;
  if (bytes.size() < size) bytes.resize(size);
  return {bytes.data(), size};
}

bool is_send(ibv_wr_opcode opcode) { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }
bool is_atomic(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}
bool fetches(ibv_wr_opcode opcode) { return opcode == IBV_WR_RDMA_READ || is_atomic(opcode); }

ibv_wc_opcode completed(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ: return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP: return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return IBV_WC_FETCH_ADD;
    default: return IBV_WC_SEND;
  }
}

// The codes from 2 up stand for 20, 30, 40, 60, 80, 120... microseconds, and 0 comes after 31.
std::chrono::microseconds rnr_delay(unsigned code) {
  if (code == 0) code = 32;
  return std::chrono::microseconds((code % 2 == 0 || code == 1 ? 10 : 15) << (code / 2));
}

}  // namespace

QueuePair::QueuePair(Host& host, const AddQp& made, Directory& directory, Schedule& schedule)
    : host_(host), made_(made), directory_(directory), schedule_(schedule) {
  while (!directory.try_emplace({made.address, number_}, this).second) ++number_;
}

int QueuePair::modify(const Modify& command) {
  const ibv_qp_attr& wanted = command.attributes;
  if (wanted.qp_state == IBV_QPS_ERR) {
    fail();
    return 0;
  }
  if (wanted.qp_state == IBV_QPS_RESET) {
    pending_.clear();
    unreported_.clear();
    unsignalled_ = 0;
    host_.destroy(made_.id);
  } else if (attributes_.qp_state == IBV_QPS_ERR) {
    return EINVAL;
  }
  const auto take = [&](int bit, auto field) {
    if ((command.mask & bit) != 0) attributes_.*field = wanted.*field;
  };
  take(IBV_QP_STATE, &ibv_qp_attr::qp_state);
  take(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  if ((command.mask & IBV_QP_AV) != 0) peer_port_ = command.peer_port;
  return 0;
}

// ---- Its own requests

void QueuePair::post(const Send& send) {
  if (pending_.empty()) work_due_ = schedule_.soon();
  pending_.push_back({send, schedule_.round});
  flush_if_failed();
}

Time QueuePair::next_turn() const {
  return std::min(pending_.empty() || host_.held ? Time::max() : work_due_,
                  unreported_.empty() ? Time::max() : report_due_);
}

void QueuePair::take_turn() {
  // Work waits for the next round, by which all that any process did before posting it has been read.
  for (std::uint64_t left = 1 + schedule_.below(32); left != 0 && !host_.held && work_due_ <= schedule_.now; --left) {
    if (pending_.empty() || pending_.front().round == schedule_.round) break;
    const Outcome outcome = advance(pending_.front());
    if (!outcome || pending_.empty()) break;  // a request to itself may have flushed it
    finish(*outcome);
    if (*outcome != IBV_WC_SUCCESS && made_.datagrams) attributes_.qp_state = IBV_QPS_SQE;
    if (*outcome != IBV_WC_SUCCESS && !made_.datagrams) fail();
    flush_if_failed();
    if (left == 1) work_due_ = schedule_.soon();
  }
  if (report_due_ <= schedule_.now) report();
}

QueuePair* QueuePair::reach(std::uint64_t port, std::uint32_t number) const {
  const auto found = directory_.find({{made_.address.fabric, port}, number});
  if (found == directory_.end() || found->second->made_.datagrams != made_.datagrams) return nullptr;
  const ibv_qp_state state = found->second->attributes_.qp_state;
  return state >= IBV_QPS_RTR && state != IBV_QPS_ERR ? found->second : nullptr;
}

QueuePair::Outcome QueuePair::advance(Work& work) {
  const ibv_wr_opcode opcode = work.request.opcode;
  std::uint64_t local = 0;
  if (work.piece.length != 0 && (work.request.send_flags & IBV_SEND_INLINE) == 0) {
    local = host_.find(made_.domain, work.piece, fetches(opcode) ? IBV_ACCESS_LOCAL_WRITE : 0);
    if (local == 0) return IBV_WC_LOC_PROT_ERR;
  }
  if (made_.datagrams) return send_datagram(work, local);

  QueuePair* const peer = reach(peer_port_, attributes_.dest_qp_num);
  if (peer == nullptr || peer->reach(peer->peer_port_, peer->attributes_.dest_qp_num) != this ||
      peer->attributes_.rq_psn != attributes_.sq_psn) {
    return unanswered(work);
  }
  if (fetches(opcode) && attributes_.max_rd_atomic > peer->attributes_.max_dest_rd_atomic) {
    host_.complete(made_.send_cq, {.qp = made_.id, .too_many_reads = true});
    return IBV_WC_REM_INV_REQ_ERR;
  }
  if ((is_send(opcode) || opcode == IBV_WR_RDMA_WRITE_WITH_IMM) && peer->receives().empty()) {
    return not_ready(work, *peer);
  }
  const Outcome outcome = is_send(opcode) ? send(work, local, *peer) : access(work, local, *peer);
  if (outcome == IBV_WC_SUCCESS) peer->attributes_.rq_psn = attributes_.sq_psn = (attributes_.sq_psn + 1) & psn_mask;
  return outcome;
}

bool QueuePair::load(const Work& work, std::uint64_t local, std::span<std::byte> bytes) const {
  if (local != 0) return host_.read(local + work.moved, bytes);
  std::copy_n(work.inlined.begin(), bytes.size(), bytes.begin());
  return true;
}

QueuePair::Outcome QueuePair::send_datagram(Work& work, std::uint64_t local) {
  const auto& to = work.request.wr.ud;
  QueuePair* const peer = reach(work.peer_port, to.remote_qpn);
  if (peer == nullptr || peer->attributes_.qkey != to.remote_qkey || peer->receives().empty()) return IBV_WC_SUCCESS;
  const std::span<std::byte> bytes = packet(sizeof(ibv_grh) + work.piece.length);
  std::ranges::fill(bytes.first(sizeof(ibv_grh)), std::byte{0xdb});
  if (load(work, local, bytes.subspan(sizeof(ibv_grh)))) peer->receive(work, bytes, *this);
  return IBV_WC_SUCCESS;
}

QueuePair::Outcome QueuePair::send(Work& work, std::uint64_t local, QueuePair& peer) {
  const std::span<std::byte> bytes = packet(work.piece.length);
  if (!load(work, local, bytes)) return unanswered(work);
  const ibv_wc_status status = peer.receive(work, bytes, *this);
  return status == IBV_WC_RESP_TIMEOUT_ERR ? unanswered(work) : status;
}

QueuePair::Outcome QueuePair::access(Work& work, std::uint64_t local, QueuePair& peer) {
  const ibv_send_wr& request = work.request;
  const bool atomic = is_atomic(request.opcode);
  const bool reads = fetches(request.opcode);
  const unsigned right = atomic ? IBV_ACCESS_REMOTE_ATOMIC : reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  const ibv_sge target = atomic ? ibv_sge{request.wr.atomic.remote_addr, work.piece.length, request.wr.atomic.rkey}
                                : ibv_sge{request.wr.rdma.remote_addr, work.piece.length, request.wr.rdma.rkey};
  const std::uint64_t remote = peer.host_.find(peer.made_.domain, target, right);
  if ((peer.attributes_.qp_access_flags & right) == 0 || (remote == 0 && target.length != 0)) {
    peer.fail(IBV_EVENT_QP_ACCESS_ERR);
    return IBV_WC_REM_ACCESS_ERR;
  }
  const std::span<std::byte> bytes = packet(std::min(target.length - work.moved, most_in_a_turn));
  const bool alive = reads ? peer.host_.read(remote + work.moved, bytes) && host_.write(local + work.moved, bytes)
                           : load(work, local, bytes) && peer.host_.write(remote + work.moved, bytes);
  if (!alive) return unanswered(work);
  if (atomic) {  // only against other adapter atomics, as IBV_ATOMIC_HCA says
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    const bool adds = request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    std::uint64_t result = adds ? word + request.wr.atomic.compare_add : request.wr.atomic.swap;
    if (adds || word == request.wr.atomic.compare_add) {
      peer.host_.write(remote, std::as_writable_bytes(std::span(&result, 1)));
    }
  }
  work.moved += static_cast<std::uint32_t>(bytes.size());
  if (work.moved != target.length) return std::nullopt;
  if (request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
    peer.complete_receive({.opcode = IBV_WC_RECV_RDMA_WITH_IMM,
                           .byte_len = target.length,
                           .imm_data = request.imm_data,
                           .wc_flags = IBV_WC_WITH_IMM});
  }
  return IBV_WC_SUCCESS;
}

QueuePair::Outcome QueuePair::unanswered(Work& work) {
  if (work.timeouts++ > attributes_.retry_cnt) return IBV_WC_RETRY_EXC_ERR;
  const std::chrono::nanoseconds timeout(std::int64_t{4096} << attributes_.timeout);
  work_due_ = attributes_.timeout == 0 ? Time::max() : schedule_.now + timeout;
  return std::nullopt;
}

QueuePair::Outcome QueuePair::not_ready(Work& work, const QueuePair& peer) {
  if (attributes_.rnr_retry != for_ever && work.refusals++ == attributes_.rnr_retry) return IBV_WC_RNR_RETRY_EXC_ERR;
  work_due_ = schedule_.now + rnr_delay(peer.attributes_.min_rnr_timer);
  return std::nullopt;
}

// Ends the first request. Its completion is later still, as an acknowledgement is.
void QueuePair::finish(ibv_wc_status status) {
  const Work& work = pending_.front();
  ++unsignalled_;
  if (status != IBV_WC_SUCCESS || (work.request.send_flags & IBV_SEND_SIGNALED) != 0) {
    if (unreported_.empty()) report_due_ = schedule_.soon();
    const ibv_wc wc{.wr_id = work.request.wr_id,
                    .status = status,
                    .opcode = completed(work.request.opcode),
                    .byte_len = work.piece.length,
                    .qp_num = number_};
    unreported_.push_back({.wc = wc, .qp = made_.id, .slots = std::exchange(unsignalled_, 0)});
  }
  pending_.pop_front();
}

void QueuePair::report() {
  if (unreported_.empty()) return;
  std::size_t count = unreported_.size();
  if (made_.unordered) {
    std::ranges::shuffle(unreported_, schedule_.random);
    count = 1 + schedule_.below(count);
    report_due_ = schedule_.soon();
  }
  for (; count != 0; --count, unreported_.pop_front()) host_.complete(made_.send_cq, unreported_.front());
}

// ---- Its peer's requests

// Returns what the sender is told, or IBV_WC_RESP_TIMEOUT_ERR if this process has died.
ibv_wc_status QueuePair::receive(const Work& work, std::span<std::byte> bytes, const QueuePair& sender) {
  const Receive& posted = receives().front();
  const std::uint64_t local = host_.find(posted.domain, posted.piece, IBV_ACCESS_LOCAL_WRITE);
  const bool fits = bytes.size() <= posted.piece.length;
  if (!fits || (local == 0 && !bytes.empty())) {
    complete_receive({.status = fits ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_LEN_ERR});
    fail();
    return fits ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR;
  }
  if (!host_.write(local, bytes)) return IBV_WC_RESP_TIMEOUT_ERR;
  unsigned flags = work.global ? IBV_WC_GRH : 0;
  if (work.request.opcode == IBV_WR_SEND_WITH_IMM) flags |= IBV_WC_WITH_IMM;
  complete_receive({.opcode = IBV_WC_RECV,
                    .byte_len = static_cast<std::uint32_t>(bytes.size()),
                    .imm_data = work.request.imm_data,
                    .src_qp = sender.number_,
                    .wc_flags = flags});
  return IBV_WC_SUCCESS;
}

void QueuePair::complete_receive(ibv_wc wc) {
  wc.wr_id = receives().front().request;
  wc.qp_num = number_;
  receives().pop_front();
  host_.complete(made_.receive_cq, {.wc = wc, .qp = made_.id, .receive_queue = made_.receive_queue});
}

// ---- Errors

void QueuePair::fail() {
  if (std::exchange(attributes_.qp_state, IBV_QPS_ERR) == IBV_QPS_ERR) return;
  flush_if_failed();
  if (made_.receive_queue != made_.id) host_.raise(made_.context, {made_.id, IBV_EVENT_QP_LAST_WQE_REACHED});
}

void QueuePair::fail(ibv_event_type why) {
  host_.raise(made_.context, {made_.id, why});
  fail();
}

void QueuePair::flush_if_failed() {
  if (attributes_.qp_state != IBV_QPS_ERR && attributes_.qp_state != IBV_QPS_SQE) return;
  while (!pending_.empty()) finish(IBV_WC_WR_FLUSH_ERR);
  if (attributes_.qp_state == IBV_QPS_SQE || made_.receive_queue != made_.id) return;
  while (!receives().empty()) complete_receive({.status = IBV_WC_WR_FLUSH_ERR});
}

}  // namespace weft::test::adapter

// Implements rc_states.hpp.
#include "rdma/rc_states.hpp"

namespace weft::rdma {
namespace {

constexpr std::uint32_t mask_24_bits = 0xffffff;  // the width of queue pair numbers and packet sequence numbers
constexpr std::uint8_t retry_for_ever = 7;
constexpr std::uint8_t rnr_timer_code = 12;  // the code for 0.64 ms

void modify(ibv_qp* pair, ibv_qp_attr attributes, int mask) {
  check("ibv_modify_qp", ibv_modify_qp(pair, &attributes, mask | IBV_QP_STATE));
}

}  // namespace

void initialise_rc(ibv_qp* pair, const Port& port, unsigned remote_access) {
  modify(pair,
         {.qp_state = IBV_QPS_INIT,
          .qp_access_flags = remote_access,
          .pkey_index = port.plan().pkey_index,
          .port_num = port.plan().number},
         IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
}

void connect_rc(ibv_qp* pair, const RcParameters& parameters) {
  modify(
      pair,
      {.qp_state = IBV_QPS_RTR,
       .path_mtu = static_cast<ibv_mtu>(parameters.mtu),
       .rq_psn = parameters.peer_psn & mask_24_bits,
       .dest_qp_num = parameters.peer_qpn & mask_24_bits,
       .ah_attr = parameters.path,
       .max_dest_rd_atomic = parameters.reads,
       .min_rnr_timer = rnr_timer_code},
      IBV_QP_PATH_MTU | IBV_QP_RQ_PSN | IBV_QP_DEST_QPN | IBV_QP_AV | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  // Retry RNR for ever: a peer with no receive posted is only slow, and keepalives detect a dead one.
  modify(pair,
         {.qp_state = IBV_QPS_RTS,
          .sq_psn = parameters.psn & mask_24_bits,
          .max_rd_atomic = parameters.reads,
          .timeout = parameters.timeout_code,
          .retry_cnt = parameters.retries,
          .rnr_retry = retry_for_ever},
         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
}

}  // namespace weft::rdma

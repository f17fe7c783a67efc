// The verbs that change a queue pair's state, or depend on it.
#include <algorithm>

#include "adapter/verbs/operations.hpp"

namespace weft::test::adapter {
namespace {

struct Transition {
  ibv_qp_type type;
  ibv_qp_state from;
  ibv_qp_state to;
  int required;
  int optional;
};

constexpr int place = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int once_ready = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
// Besides these, any state leads to RESET, and any but that to ERR.
constexpr Transition transitions[] = {
    {IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, place | IBV_QP_ACCESS_FLAGS, 0},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, place | IBV_QP_ACCESS_FLAGS},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
     IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC, once_ready},
    {IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, once_ready},
    {IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, place | IBV_QP_QKEY, 0},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, place | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_CUR_STATE | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY},
};

void check_transition(const Qp& qp, ibv_qp_state to, int mask) {
  Transition rule{};
  if (to != IBV_QPS_RESET && (to != IBV_QPS_ERR || qp.state == IBV_QPS_RESET)) {
    const auto* const found = std::ranges::find_if(transitions, [&](const Transition& each) {
      return each.type == qp.qp_type && each.from == qp.state && each.to == to;
    });
    require(found != std::end(transitions), "a state transition that does not exist");
    rule = *found;
  }
  require((mask & rule.required) == rule.required, "the attribute mask lacks what the transition needs");
  require((mask & ~(rule.required | rule.optional | IBV_QP_STATE)) == 0,
          "the attribute mask has what the transition does not take");
}

void check_values(const ibv_qp_attr& wanted, int mask) {
  const auto limit = [&](int bit, std::uint32_t value, std::uint32_t least, std::uint32_t most, const char* rule) {
    require((mask & bit) == 0 || (value >= least && value <= most), rule);
  };
  limit(IBV_QP_PORT, wanted.port_num, 1, 1, "a port that the device lacks");
  limit(IBV_QP_PKEY_INDEX, wanted.pkey_index, 0, 0, "a pkey index beyond the table");
  limit(IBV_QP_PATH_MTU, wanted.path_mtu, IBV_MTU_256, IBV_MTU_4096, "an MTU that does not exist");
  limit(IBV_QP_DEST_QPN, wanted.dest_qp_num, 0, 0xffffff, "a queue pair number of more than 24 bits");
  limit(IBV_QP_RQ_PSN, wanted.rq_psn, 0, 0xffffff, "a sequence number of more than 24 bits");
  limit(IBV_QP_SQ_PSN, wanted.sq_psn, 0, 0xffffff, "a sequence number of more than 24 bits");
  limit(IBV_QP_MAX_QP_RD_ATOMIC, wanted.max_rd_atomic, 0, most_reads, "max_rd_atomic is above the device's limit");
  limit(IBV_QP_MAX_DEST_RD_ATOMIC, wanted.max_dest_rd_atomic, 0, most_reads,
        "max_dest_rd_atomic is above the device's limit");
  limit(IBV_QP_MIN_RNR_TIMER, wanted.min_rnr_timer, 0, 31, "an RNR timer code above 31");
  limit(IBV_QP_TIMEOUT, wanted.timeout, 0, 31, "a timeout code above 31");
  limit(IBV_QP_RETRY_CNT, wanted.retry_cnt, 0, 7, "a retry count above 7");
  limit(IBV_QP_RNR_RETRY, wanted.rnr_retry, 0, 7, "an RNR retry count above 7");
  limit(IBV_QP_QKEY, wanted.qkey, 0, 0x7fffffff, "a privileged qkey");
}

}  // namespace
}  // namespace weft::test::adapter

using namespace weft::test;
using namespace weft::test::adapter;

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  const Locked model;
  auto& pair = model->get<Qp>(qp);
  Device& device = *pair.device;
  if (device.removed) return errno = EIO;
  Modify command{.id = pair.id, .attributes = *attr, .mask = attr_mask};
  if ((attr_mask & IBV_QP_STATE) == 0) command.attributes.qp_state = qp->state;
  const ibv_qp_state to = command.attributes.qp_state;
  check_transition(pair, to, attr_mask);
  check_values(*attr, attr_mask);
  // Only the connection manager can connect iWARP.
  if (to == IBV_QPS_RTR && device.transport_type == IBV_TRANSPORT_IWARP) return errno = EINVAL;
  if ((attr_mask & IBV_QP_AV) != 0) {
    command.peer_port = device.destination(attr->ah_attr);
    model->count(device, [&](model::Counters& each) { each.last.service_level = attr->ah_attr.sl; });
  }
  if (const int error = model->line.ask(command)) return errno = error;
  qp->state = to;
  if ((attr_mask & IBV_QP_MAX_QP_RD_ATOMIC) != 0) pair.may_read = attr->max_rd_atomic != 0;
  if (to == IBV_QPS_RESET) {
    for (ibv_cq* cq : {qp->send_cq, qp->recv_cq}) purge(model.process, model->get<Cq>(cq), pair.id);
    pair.sends = pair.receives = 0;
  }
  return 0;
}

int ibv_query_qp_data_in_order(ibv_qp* qp, ibv_wr_opcode /*op*/, std::uint32_t /*flags*/) {
  const Locked model;
  const Device& device = *model->get<Qp>(qp).device;
  return device.traits.mlx5 && !device.removed && qp->state == IBV_QPS_RTS ? 1 : 0;
}

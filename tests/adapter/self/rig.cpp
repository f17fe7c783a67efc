// Implements Rig.
#include "adapter/self/rig.hpp"

#include <gtest/gtest.h>

#include <thread>

namespace weft::test {

Verb<ibv_context> open_modelled(std::string_view device) {
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(nullptr), ibv_free_device_list);
  for (ibv_device** each = list.get(); *each != nullptr; ++each) {
    if (device == ibv_get_device_name(*each)) return {ibv_open_device(*each), ibv_close_device};
  }
  return {nullptr, ibv_close_device};
}

Rig::Rig(std::string_view device, const RigShape& shape)
    : context(open_modelled(device)),
      pd(ibv_alloc_pd(context.get()), ibv_dealloc_pd),
      mr(pin(memory.data(), memory.size() * 8,
             shape.type == IBV_QPT_RC ? all_access : unsigned{IBV_ACCESS_LOCAL_WRITE})),
      channel(ibv_create_comp_channel(context.get()), ibv_destroy_comp_channel),
      cq(ibv_create_cq(context.get(), shape.cq_entries, nullptr, channel.get(), 0), ibv_destroy_cq),
      shape_(shape) {
  ibv_srq_init_attr shared{.attr = {.max_wr = shape.depth, .max_sge = 1}};
  if (shape.shared) srq.reset(ibv_create_srq(pd.get(), &shared));
  ibv_qp_init_attr init{.send_cq = cq.get(),
                        .recv_cq = cq.get(),
                        .srq = srq.get(),
                        .cap = {shape.depth, shape.depth, 1, 1, 8},
                        .qp_type = shape.type};
  qp.reset(ibv_create_qp(pd.get(), &init));
  ibv_qp_attr first{.qp_state = IBV_QPS_INIT, .qkey = qkey, .qp_access_flags = all_access, .port_num = 1};
  const int rights = shape.type == IBV_QPT_RC ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY;
  EXPECT_EQ(ibv_modify_qp(qp.get(), &first, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | rights), 0);
}

RigAddress Rig::address() const {
  ibv_port_attr port{};
  ibv_query_port(context.get(), 1, &port);
  RigAddress own{{.dlid = port.lid, .is_global = port.lid == 0, .port_num = 1}, qp->qp_num, word().addr, mr->rkey};
  ibv_query_gid(context.get(), 1, 0, &own.path.grh.dgid);
  return own;
}

void Rig::connect(const RigAddress& peer) {
  peer_ = peer;
  const bool rc = shape_.type == IBV_QPT_RC;
  if (!rc) ah_.reset(ibv_create_ah(pd.get(), &peer_.path));
  ibv_qp_attr wanted{.qp_state = IBV_QPS_RTR,
                     .path_mtu = IBV_MTU_4096,
                     .dest_qp_num = peer.qpn,
                     .ah_attr = peer.path,
                     .max_rd_atomic = shape_.reads,
                     .max_dest_rd_atomic = shape_.reads,
                     .min_rnr_timer = 12,
                     .timeout = 10,
                     .retry_cnt = 2,
                     .rnr_retry = shape_.rnr_retry};
  constexpr int to_receive =
      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  constexpr int to_send = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  EXPECT_EQ(ibv_modify_qp(qp.get(), &wanted, IBV_QP_STATE | (rc ? to_receive : 0)), 0);
  wanted.qp_state = IBV_QPS_RTS;
  EXPECT_EQ(ibv_modify_qp(qp.get(), &wanted, IBV_QP_STATE | IBV_QP_SQ_PSN | (rc ? to_send : 0)), 0);
}

void Rig::connect(Rig& other) {
  connect(other.address());
  other.connect(address());
}

Verb<ibv_mr> Rig::pin(void* start, std::size_t size, unsigned access) const {
  return {ibv_reg_mr(pd.get(), start, size, access), ibv_dereg_mr};
}

int Rig::post(ibv_wr_opcode opcode, ibv_sge piece, unsigned flags, std::uint64_t id) const {
  ibv_send_wr request{.wr_id = id, .sg_list = &piece, .num_sge = 1, .opcode = opcode, .send_flags = flags};
  if (ah_) {
    request.wr.ud = {ah_.get(), peer_.qpn, qkey};
  } else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {.remote_addr = peer_.memory, .compare_add = 1, .rkey = peer_.rkey};
  } else {
    request.wr.rdma = {peer_.memory, peer_.rkey};
  }
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp.get(), &request, &bad);
}

int Rig::receive(ibv_sge piece) const {
  ibv_recv_wr request{.sg_list = &piece, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  return srq ? ibv_post_srq_recv(srq.get(), &request, &bad) : ibv_post_recv(qp.get(), &request, &bad);
}

ibv_wc Rig::next() const {
  ibv_wc completion{};
  while (ibv_poll_cq(cq.get(), 1, &completion) == 0) std::this_thread::yield();
  return completion;
}

bool Rig::stays_quiet() const {
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  ibv_wc completion{};
  return ibv_poll_cq(cq.get(), 1, &completion) == 0;
}

ibv_event_type Rig::next_event() const {
  ibv_async_event event{};
  EXPECT_EQ(ibv_get_async_event(context.get(), &event), 0);
  ibv_ack_async_event(&event);
  return event.event_type;
}

}  // namespace weft::test

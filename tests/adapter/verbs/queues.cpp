// The verbs that make and destroy queue pairs, shared receive queues and address handles.
#include <algorithm>
#include <bit>

#include "adapter/verbs/operations.hpp"

namespace weft::test::adapter {
namespace {

// Returns the memory of a queue pair on mlx5, and raises its inline size to what a request then has room for.
std::size_t size_as_mlx5(ibv_qp_type type, ibv_qp_cap& cap) {
  constexpr std::uint32_t piece = 16;
  constexpr std::uint32_t block = 64;
  constexpr std::uint32_t inline_header = 4;
  const std::uint32_t header = type == IBV_QPT_RC ? 192 : 64;
  const std::uint32_t data = std::max(piece, cap.max_inline_data + inline_header);
  const std::uint32_t request = (header + data + block - 1) / block * block;
  cap.max_inline_data = std::min<std::uint32_t>(request - header - inline_header, most_inline);
  return (cap.max_send_wr == 0 ? 0 : std::bit_ceil(std::size_t{request} * cap.max_send_wr)) +
         (cap.max_recv_wr == 0 ? 0 : std::bit_ceil(std::size_t{cap.max_recv_wr}) * piece);
}

std::size_t srq_bytes_on_mlx5(std::size_t depth) { return std::bit_ceil(2 * depth + 1) * 32; }

}  // namespace
}  // namespace weft::test::adapter

using namespace weft::test;
using namespace weft::test::adapter;

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  const Locked model;
  auto& domain = model->get<Domain>(pd);
  Device& device = *domain.device;
  const std::uint32_t depth = srq_init_attr->attr.max_wr;
  if (device.removed) return refuse(EIO);
  if (!device.traits.srq) return refuse(EOPNOTSUPP);
  if (depth == 0 || depth > deepest_srq || srq_init_attr->attr.max_sge > 1) return refuse(EINVAL);
  model->count(device, [&](model::Counters& each) { each.last.srq_depth = depth; });
  const auto locked = model->charge(device, device.traits.mlx5 ? srq_bytes_on_mlx5(depth) : 0);
  if (!locked) return refuse(ENOMEM);
  auto made = std::make_unique<Srq>();
  ibv_srq* const srq = made.get();
  *srq = {.context = pd->context, .srq_context = srq_init_attr->srq_context, .pd = pd};
  made->receive_depth = depth;
  made->locked = *locked;
  made->tally = &model::Alive::srqs;
  model->add(srq, std::move(made), {&domain});
  return srq;
}

int ibv_destroy_srq(ibv_srq* srq) { return Locked()->destroy(srq); }

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const Locked model;
  const ibv_qp_init_attr& init = *qp_init_attr;
  auto& domain = model->get<Domain>(pd);
  auto& send_cq = model->get<Cq>(init.send_cq);
  auto& receive_cq = model->get<Cq>(init.recv_cq);
  Srq* const srq = init.srq != nullptr ? &model->get<Srq>(init.srq) : nullptr;
  require(send_cq.context == pd->context && receive_cq.context == pd->context &&
              (srq == nullptr || srq->context == pd->context),
          "a queue pair with queues of another context");
  Device& device = *domain.device;
  const Traits& traits = device.traits;
  if (device.removed) return refuse(EIO);
  const bool offered = init.qp_type == IBV_QPT_RC ? traits.rc : init.qp_type == IBV_QPT_UD && traits.ud;
  if (!offered) return refuse(EOPNOTSUPP);

  ibv_qp_cap cap = init.cap;
  if (srq != nullptr) cap.max_recv_wr = cap.max_recv_sge = 0;
  model->count(device, [&](model::Counters& each) {
    each.last.send_depth = cap.max_send_wr;
    each.last.receive_depth = cap.max_recv_wr;
    each.last.inline_bytes = cap.max_inline_data;
  });
  if (traits.rdmavt) cap.max_inline_data = 0;  // it grants none, without failing
  if (std::max(cap.max_send_wr, cap.max_recv_wr) > deepest_queue || std::max(cap.max_send_sge, cap.max_recv_sge) > 1 ||
      cap.max_inline_data > traits.inline_limit) {
    return refuse(EINVAL);
  }
  if (model->controls.failing_qps != 0) {
    --model->controls.failing_qps;
    return refuse(ENOMEM);
  }
  const auto locked = model->charge(device, traits.mlx5 ? size_as_mlx5(init.qp_type, cap) : 0);
  if (!locked) return refuse(ENOMEM);

  auto made = std::make_unique<Qp>();
  ibv_qp* const qp = made.get();
  *qp = {.context = pd->context,
         .qp_context = init.qp_context,
         .pd = pd,
         .send_cq = init.send_cq,
         .recv_cq = init.recv_cq,
         .srq = init.srq,
         .state = IBV_QPS_RESET,
         .qp_type = init.qp_type};
  made->cap = qp_init_attr->cap = cap;
  made->receive_depth = cap.max_recv_wr;
  made->signals_all = init.sq_sig_all != 0;
  made->locked = *locked;
  made->tally = &model::Alive::qps;
  const Id id = model->add(qp, std::move(made), {&domain, &send_cq, &receive_cq, srq}).id;
  qp->qp_num = model->line.ask(AddQp{.id = id,
                                     .context = model->get<Context>(pd->context).id,
                                     .domain = domain.id,
                                     .send_cq = send_cq.id,
                                     .receive_cq = receive_cq.id,
                                     .receive_queue = srq != nullptr ? srq->id : id,
                                     .address = device.address(),
                                     .datagrams = init.qp_type == IBV_QPT_UD,
                                     .unordered = traits.efa});
  model->count(device, [](model::Counters& each) { ++each.qps_made; });
  return qp;
}

int ibv_destroy_qp(ibv_qp* qp) {
  const Locked model;
  const auto& pair = model->get<Qp>(qp);
  const Id id = pair.id;
  const bool purges = pair.device->traits.mlx5;
  const std::array cqs{qp->send_cq, qp->recv_cq};
  const int result = model->destroy(qp);
  for (ibv_cq* cq : cqs) {
    if (purges) purge(model.process, model->get<Cq>(cq), id);
  }
  return result;
}

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  const Locked model;
  auto& domain = model->get<Domain>(pd);
  Device& device = *domain.device;
  if (device.removed) return refuse(EIO);
  if (!device.traits.ud) return refuse(EOPNOTSUPP);
  if (device.traits.efa && attr->is_global == 0) return refuse(EINVAL);
  auto made = std::make_unique<Handle>();
  ibv_ah* const ah = made.get();
  *ah = {.context = pd->context, .pd = pd};
  made->port = device.destination(*attr);
  made->global = attr->is_global != 0;
  model->add(ah, std::move(made), {&domain});
  model->count(device, [&](model::Counters& each) { each.last.service_level = attr->sl; });
  return ah;
}

int ibv_destroy_ah(ibv_ah* ah) { return Locked()->destroy(ah); }

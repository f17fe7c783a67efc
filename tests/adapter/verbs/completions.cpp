// The verbs for completion queues.
#include <bit>

#include "adapter/verbs/operations.hpp"

namespace weft::test::adapter {
namespace {

constexpr std::size_t mlx5_completion_bytes = 64;

// The end of what can be polled.
std::uint64_t checked_end(const Cq& cq) {
  const std::uint64_t end = cq.ring.produced();
  require(end - cq.consumed <= static_cast<std::uint64_t>(cq.cqe), "completion queue overrun");
  return end;
}

void free_slots(const Process& process, const Completion& completion) {
  if (auto* const qp = static_cast<Qp*>(process.find(completion.qp))) qp->sends -= completion.slots;
  if (auto* const queue = static_cast<ReceiveQueue*>(process.find(completion.receive_queue))) --queue->receives;
}

// The other fields of a failure are not valid.
ibv_wc spoiled(const ibv_wc& wc) {
  return {.wr_id = wc.wr_id,
          .status = wc.status,
          .opcode = IBV_WC_BIND_MW,
          .byte_len = 0xdbdbdbdb,
          .imm_data = 0xdbdbdbdb,
          .qp_num = wc.qp_num,
          .wc_flags = IBV_WC_WITH_IMM};
}

}  // namespace

int poll_cq(ibv_cq* handle, int most, ibv_wc* completions) {
  if (const auto& cq = *static_cast<Cq*>(handle); cq.ring.produced() == cq.consumed) return 0;
  const Locked model;
  auto& cq = model->get<Cq>(handle);
  int count = 0;
  for (; count < most && cq.consumed != checked_end(cq); ++count) {
    const Completion completion = cq.ring[cq.consumed];
    checked_end(cq);
    ++cq.consumed;
    require(!completion.too_many_reads, "max_rd_atomic is above the peer's max_dest_rd_atomic");
    free_slots(model.process, completion);
    const ibv_wc_status status = completion.wc.status;
    completions[count] = status == IBV_WC_SUCCESS ? completion.wc : spoiled(completion.wc);
    model->count(*cq.device, [&](model::Counters& each) {
      ++each.completions;
      each.failed_completions += status != IBV_WC_SUCCESS && status != IBV_WC_WR_FLUSH_ERR ? 1 : 0;
    });
  }
  return count;
}

int arm_cq(ibv_cq* handle, int solicited_only) {
  const Locked model;
  auto& cq = model->get<Cq>(handle);
  if (cq.device->removed) return EIO;
  if (solicited_only != 0) return EOPNOTSUPP;
  cq.ring.arm();
  return 0;
}

void purge(Process& process, Cq& cq, Id qp) {
  std::uint64_t kept = checked_end(cq);
  for (std::uint64_t position = kept; position-- != cq.consumed;) {
    if (cq.ring[position].qp == qp) {
      free_slots(process, cq.ring[position]);
    } else {
      cq.ring[--kept] = cq.ring[position];
    }
  }
  checked_end(cq);
  cq.consumed = kept;
}

}  // namespace weft::test::adapter

using namespace weft::test;
using namespace weft::test::adapter;

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel, int comp_vector) {
  const Locked model;
  auto& owner = model->get<Context>(context);
  Channel* const events = channel != nullptr ? &model->get<Channel>(channel) : nullptr;
  Device& device = *owner.device;
  require(channel == nullptr || channel->context == context, "a completion channel of another context");
  if (device.removed) return refuse(EIO);
  if (cqe < 1 || cqe > deepest_cq || comp_vector != 0) return refuse(EINVAL);
  const auto capacity = static_cast<std::size_t>(cqe);
  model->count(device, [&](model::Counters& each) { each.last.cq_entries = capacity; });
  const Descriptor memory(memfd_create("adapter-cq", MFD_CLOEXEC));
  if (!memory || ftruncate(memory.get(), static_cast<off_t>(Ring::bytes_for(capacity))) != 0) return nullptr;
  auto made = std::make_unique<Cq>(memory.get(), capacity);
  const auto locked =
      model->charge(device, device.traits.mlx5 ? std::bit_ceil(capacity + 1) * mlx5_completion_bytes : 0);
  if (!locked) return refuse(ENOMEM);
  ibv_cq* const cq = made.get();
  *cq = {.context = context, .channel = channel, .cq_context = cq_context, .cqe = cqe};
  made->locked = *locked;
  made->tally = &model::Alive::cqs;
  const Id id = model->add(cq, std::move(made), {&owner, events}).id;
  model->line.ask(AddCq{id, events != nullptr ? events->id : 0, capacity}, memory.get());
  return cq;
}

int ibv_destroy_cq(ibv_cq* cq) {
  const Locked model;
  checked_end(model->get<Cq>(cq));
  return model->destroy(cq);
}

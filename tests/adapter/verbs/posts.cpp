// The verbs that post work.
#include <algorithm>
#include <cstring>

#include "adapter/verbs/operations.hpp"

namespace weft::test::adapter {
namespace {

// As Region::find().
std::uint64_t locate(Process& process, const ibv_pd* pd, const ibv_sge& piece, unsigned access) {
  const auto found = process.keys.find(piece.lkey);
  return found == process.keys.end() ? 0 : found->second->region.find(process.get<Domain>(pd).id, piece, access);
}

template <class Request>
ibv_sge piece_of(const Request& request, std::uint32_t most, const Device& device) {
  require(request.num_sge >= 0 && static_cast<std::uint32_t>(request.num_sge) <= most,
          "more gather or scatter entries than the queue was made for");
  if (request.num_sge == 0) return {};
  require(request.sg_list->length != 0 || !device.traits.mlx5, "an entry of length 0, which mlx5 takes for 2 GiB");
  return *request.sg_list;
}

// Turns each request into a record, until `convert` returns an error number, and hands the records to the fabric.
template <class Record, class Request, class Convert>
int post_chain(Process& process, Device& device, Request* request, Request** bad,
               std::size_t model::Counters::* longest, const Convert& convert) {
  std::array<Record, most_records> records;
  std::size_t count = 0;
  int error = 0;
  for (; request != nullptr; request = request->next) {
    error = device.removed ? EIO : convert(*request, records[count % most_records]);
    if (error != 0) break;
    if (++count % most_records == 0) process.line.post(std::span<Record>(records));
  }
  process.line.post(std::span<Record>(records).first(count % most_records));
  if (error != 0) *bad = request;
  process.count(device, [&](model::Counters& each) {
    each.*longest = std::max(each.*longest, count);
    each.refused_posts += error != 0 ? 1 : 0;
  });
  return error;
}

int post_receives(Process& process, ReceiveQueue& queue, const ibv_pd* pd, ibv_recv_wr* first, ibv_recv_wr** bad) {
  const auto convert = [&](const ibv_recv_wr& request, Receive& record) {
    const ibv_sge piece = piece_of(request, 1, *queue.device);
    require(piece.length == 0 || locate(process, pd, piece, IBV_ACCESS_LOCAL_WRITE) != 0,
            "a receive buffer outside its registration, or in one without local write access");
    require(queue.receives++ < queue.receive_depth, "receive queue overrun");
    record = {queue.id, process.get<Domain>(pd).id, request.wr_id, piece};
    return 0;
  };
  return post_chain<Receive>(process, *queue.device, first, bad, &model::Counters::longest_receive_chain, convert);
}

int convert_send(Process& process, Qp& qp, const ibv_send_wr& request, Send& record) {
  Device& device = *qp.device;
  const ibv_wr_opcode opcode = request.opcode;
  const bool sends = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
  const bool writes = opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  const bool atomic = opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  const bool fetches = opcode == IBV_WR_RDMA_READ || atomic;
  const bool inlined = (request.send_flags & IBV_SEND_INLINE) != 0;
  const ibv_sge piece = piece_of(request, qp.cap.max_send_sge, device);
  require(qp.state == IBV_QPS_RTS || qp.state == IBV_QPS_ERR, "a send is posted before RTS");
  require(sends || (qp.qp_type == IBV_QPT_RC && (writes || fetches)), "an opcode that the queue pair does not have");
  require(piece.length <= (qp.qp_type == IBV_QPT_UD ? mtu_bytes : longest_message), "a message that is too long");
  require(!inlined || !fetches, "an inline read or atomic");
  require(!inlined || piece.length <= qp.cap.max_inline_data, "inline data that is too long");
  require(!fetches || qp.may_read || qp.state == IBV_QPS_ERR, "a read or atomic while max_rd_atomic is 0");
  require(!atomic || (piece.length == 8 && request.wr.atomic.remote_addr % 8 == 0), "an atomic not on 8 aligned bytes");

  record = {.qp = qp.id, .request = request, .piece = piece};
  if (qp.signals_all) record.request.send_flags |= IBV_SEND_SIGNALED;
  if (qp.qp_type == IBV_QPT_UD) {
    const auto& handle = process.get<Handle>(request.wr.ud.ah);
    require(handle.pd == qp.pd, "an address handle of another protection domain");
    record.peer_port = handle.port;
    record.global = handle.global;
  }
  const std::uint64_t local =
      inlined ? piece.addr : locate(process, qp.pd, piece, fetches ? IBV_ACCESS_LOCAL_WRITE : 0);
  if (device.traits.rdmavt && piece.length != 0 && local == 0) return EINVAL;
  if (device.traits.efa && (record.request.send_flags & IBV_SEND_SIGNALED) == 0) return EINVAL;
  require(qp.sends++ < qp.cap.max_send_wr, "send queue overrun");
  if (inlined && piece.length != 0) std::memcpy(record.inlined.data(), reinterpret_cast<void*>(local), piece.length);

  const bool watched = local >= process.controls.watch_start && local + piece.length <= process.controls.watch_end;
  process.count(device, [&](model::Counters& each) {
    if (inlined) each.inline_bytes += piece.length;
    if (sends) each.send_bytes += piece.length;
    if (sends || atomic) return;
    each.rdma_bytes += piece.length;
    if (watched) each.watched_rdma_bytes += piece.length;
  });
  return 0;
}

}  // namespace

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** bad) {
  const Locked model;
  auto& qp = model->get<Qp>(handle);
  const auto convert = [&](const ibv_send_wr& each, Send& record) {
    return convert_send(model.process, qp, each, record);
  };
  return post_chain<Send>(model.process, *qp.device, request, bad, &model::Counters::longest_send_chain, convert);
}

int post_receive(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** bad) {
  const Locked model;
  auto& qp = model->get<Qp>(handle);
  require(qp.srq == nullptr, "a receive is posted to a queue pair that has a shared queue");
  require(qp.state != IBV_QPS_RESET, "a receive is posted before INIT");
  require(qp.cap.max_recv_sge != 0, "a receive is posted to a queue that was made for no scatter entries");
  return post_receives(model.process, qp, qp.pd, request, bad);
}

int post_shared_receive(ibv_srq* handle, ibv_recv_wr* request, ibv_recv_wr** bad) {
  const Locked model;
  auto& srq = model->get<Srq>(handle);
  return post_receives(model.process, srq, srq.pd, request, bad);
}

}  // namespace weft::test::adapter

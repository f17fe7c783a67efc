// Implements UdQueue.
#include "link/datagram/ud/queue.hpp"

#include <thread>

#include "link/best_effort.hpp"

namespace weft::datagram {
namespace {

using rdma::check;
using rdma::own;

constexpr std::size_t grh_size = sizeof(ibv_grh);  // every receive starts with room for a GRH
constexpr std::uint32_t wanted_inline = 128;
constexpr Duration linger = 20ms;

rdma::Owned<ibv_cq> make_cq(rdma::Port& port, ibv_comp_channel* channel, int depth) {
  return own("ibv_create_cq", ibv_create_cq(port.context(), depth, nullptr, channel, 0));
}

}  // namespace

UdQueue::UdQueue(const LinkContext& context, rdma::Port& port)
    : log_(context.log),
      port_(port),
      qkey_(random_value<std::uint32_t>() >> 1),  // a key with the top bit is privileged
      mtu_(rdma::bytes_in(port.plan().mtu)),
      slot_size_(round_up(grh_size + mtu_, 64)),
      buffers_((receive_depth + send_depth) * slot_size_),
      region_(port.register_memory({buffers_.data(), buffers_.size()}, IBV_ACCESS_LOCAL_WRITE)),
      comp_channel_(own("ibv_create_comp_channel", ibv_create_comp_channel(port.context()))),
      send_cq_(make_cq(port, comp_channel_.get(), send_depth)),
      receive_cq_(make_cq(port, comp_channel_.get(), receive_depth)),
      watch_(context.reactor, comp_channel_->fd, EPOLLIN, [this](std::uint32_t) { on_cq_event(); }) {
  rdma::make_nonblocking(comp_channel_->fd);
  ibv_qp_init_attr init{.send_cq = send_cq_.get(),
                        .recv_cq = receive_cq_.get(),
                        .cap = {send_depth, receive_depth, 1, 1, wanted_inline},
                        .qp_type = IBV_QPT_UD};
  qp_ = port.create_queue_pair(init);
  max_inline_ = init.cap.max_inline_data;
  move_to_rts();
}

// Waits briefly for the last packets, which include the resets, to be sent.
UdQueue::~UdQueue() {
  reap_sends();
  for (const Time end = after(linger); reaped_ != posted_ && Clock::now() < end;) {
    std::this_thread::sleep_for(100us);
    reap_sends();
  }
}

void UdQueue::move_to_rts() {
  ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT, .qkey = qkey_, .pkey_index = port_.plan().pkey_index};
  attributes.port_num = port_.plan().number;
  const auto move_to = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    check("ibv_modify_qp", ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE | mask));
  };
  move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  std::array<std::uint64_t, batch> slots{};
  for (std::uint64_t next = 0; next < receive_depth;) {
    for (std::uint64_t& each : slots) each = next++;
    check("ibv_post_recv", post_receives(slots));
  }
  move_to(IBV_QPS_RTR, 0);
  move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN);
}

int UdQueue::post_receives(std::span<const std::uint64_t> slots) {
  std::array<ibv_sge, batch> pieces;
  std::array<ibv_recv_wr, batch> requests;
  ibv_recv_wr* first = nullptr;
  for (std::size_t i = slots.size(); i-- > 0;) {
    pieces[i] = {reinterpret_cast<std::uintptr_t>(slot(slots[i])), static_cast<std::uint32_t>(slot_size_),
                 region_->lkey};
    requests[i] = {.wr_id = slots[i], .next = first, .sg_list = &pieces[i], .num_sge = 1};
    first = &requests[i];
  }
  ibv_recv_wr* bad_request = nullptr;
  return first == nullptr ? 0 : ibv_post_recv(qp_.get(), first, &bad_request);
}

// Errors are only logged: lost packets are retransmitted, and if the queue pair stays broken its peers time out.
void UdQueue::warn_once(std::string_view what, std::string_view why) {
  if (std::exchange(warned_, true)) return;
  best_effort([&] { log_.warn("ud: {} on {} failed: {}", what, port_.info().name(), why); });
}

void UdQueue::reap_sends() {
  std::array<ibv_wc, send_depth> completions;
  const int count = ibv_poll_cq(send_cq_.get(), completions.size(), completions.data());
  bool failed = false;
  for (const ibv_wc& completion : std::span(completions).first(std::max(count, 0))) {
    reaped_ = std::max(reaped_, completion.wr_id);
    if (completion.status == IBV_WC_SUCCESS) continue;
    warn_once("a send", ibv_wc_status_str(completion.status));
    failed = true;
  }
  // A failed send moves a UD queue pair to the SQE state, where it sends nothing until it is moved back to RTS.
  ibv_qp_attr resume{.qp_state = IBV_QPS_RTS};
  if (failed) ibv_modify_qp(qp_.get(), &resume, IBV_QP_STATE);
}

std::size_t UdQueue::room() {
  if (posted_ - reaped_ > send_depth / 2) reap_sends();
  if (posted_ - reaped_ == send_depth && armed_) {
    ibv_req_notify_cq(send_cq_.get(), 0);
    reap_sends();
  }
  return send_depth - (posted_ - reaped_);
}

void UdQueue::send(const UdTarget& target, const PacketBatch& packets) {
  std::array<ibv_sge, PacketBatch::max_packets> pieces;
  std::array<ibv_send_wr, PacketBatch::max_packets> requests;
  std::size_t count = 0;
  packets.for_each([&](ConstSpan packet) {
    const bool is_inline = packet.size() <= max_inline_;
    const std::byte* from = packet.data();
    if (!is_inline) {
      std::byte* const copy = slot(receive_depth + (posted_ + count) % send_depth);
      std::ranges::copy(packet, copy);
      from = copy;
    }
    pieces[count] = {reinterpret_cast<std::uintptr_t>(from), static_cast<std::uint32_t>(packet.size()), region_->lkey};
    ibv_send_wr& request = requests[count];
    request = {.wr_id = posted_ + count + 1, .sg_list = &pieces[count], .num_sge = 1, .opcode = IBV_WR_SEND};
    request.send_flags = is_inline ? IBV_SEND_INLINE : 0;
    request.wr.ud = {target.handle, target.qpn, target.qkey};
    if (count != 0) requests[count - 1].next = &request;
    ++count;
  });
  // A completion frees the slots of all the sends before it.
  requests[count - 1].send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* bad_request = requests.data();
  if (const int error = ibv_post_send(qp_.get(), requests.data(), &bad_request); error != 0) {
    best_effort([&] { warn_once("ibv_post_send", errno_text(error)); });
    count = static_cast<std::size_t>(bad_request - requests.data());
  }
  posted_ += count;
}

std::size_t UdQueue::poll(PacketSink& sink) {
  std::array<ibv_wc, batch> completions;
  const auto count = static_cast<std::size_t>(std::max(0, ibv_poll_cq(receive_cq_.get(), batch, completions.data())));
  if (count == 0 && posted_ != reaped_) reap_sends();  // a failed send blocks all later ones
  std::array<std::uint64_t, batch> free;
  std::size_t freed = 0;
  for (const ibv_wc& completion : std::span(completions).first(count)) {
    if (completion.status == IBV_WC_SUCCESS) {
      sink.on_packets({slot(completion.wr_id) + grh_size, completion.byte_len - grh_size}, slot_size_);
    } else {
      warn_once("a receive", ibv_wc_status_str(completion.status));
    }
    // A queue pair in its error state would flush the buffer again at once.
    if (completion.status != IBV_WC_WR_FLUSH_ERR) free[freed++] = completion.wr_id;
  }
  if (const int error = post_receives(std::span(free).first(freed)); error != 0) {
    best_effort([&] { warn_once("ibv_post_recv", errno_text(error)); });
  }
  return count;
}

void UdQueue::arm() {
  armed_ = true;
  ibv_req_notify_cq(receive_cq_.get(), 0);
}

void UdQueue::on_cq_event() {
  ibv_cq* queue = nullptr;
  void* unused = nullptr;
  while (ibv_get_cq_event(comp_channel_.get(), &queue, &unused) == 0) ibv_ack_cq_events(queue, 1);
  if (armed_) arm();  // each request yields only one event
}

}  // namespace weft::datagram

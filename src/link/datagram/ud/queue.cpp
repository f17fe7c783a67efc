#include "link/datagram/ud/queue.hpp"

#include <thread>

namespace weft::datagram {
namespace {

using rdma::check;
using rdma::own;

constexpr std::size_t header_room = sizeof(ibv_grh);  // before each received datagram, whether it had one or not
constexpr std::uint32_t wanted_inline = 128;
constexpr Duration closing_time = 20ms;

rdma::Owned<ibv_cq> make_queue(rdma::Port& port, ibv_comp_channel* notices, int depth) {
  return own("ibv_create_cq", ibv_create_cq(port.context(), depth, nullptr, notices, 0));
}

}  // namespace

UdQueue::UdQueue(const LinkContext& context, rdma::Port& port)
    : log_(context.log),
      port_(port),
      key_(random_value<std::uint32_t>() >> 1),  // a key with the top bit is privileged
      mtu_(rdma::bytes_in(port.plan().mtu)),
      slot_size_(round_up(header_room + mtu_, 64)),
      buffers_((receive_depth + send_depth) * slot_size_),
      region_(port.register_memory({buffers_.data(), buffers_.size()}, IBV_ACCESS_LOCAL_WRITE)),
      notices_(own("ibv_create_comp_channel", ibv_create_comp_channel(port.context()))),
      sends_(make_queue(port, notices_.get(), send_depth)),
      receives_(make_queue(port, notices_.get(), receive_depth)),
      watch_(context.reactor, notices_->fd, EPOLLIN, [this](std::uint32_t) { on_notice(); }) {
  rdma::make_nonblocking(notices_->fd);
  ibv_qp_init_attr init{.send_cq = sends_.get(),
                        .recv_cq = receives_.get(),
                        .cap = {send_depth, receive_depth, 1, 1, wanted_inline},
                        .qp_type = IBV_QPT_UD};
  pair_ = port.create_queue_pair(init);
  max_inline_ = init.cap.max_inline_data;
  bring_up();
}

// Gives the last packets, which say farewell, a moment to leave.
UdQueue::~UdQueue() {
  reap_sends();
  for (const Time end = after(closing_time); reaped_ != posted_ && Clock::now() < end;) {
    std::this_thread::sleep_for(100us);
    reap_sends();
  }
}

void UdQueue::bring_up() {
  ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT, .qkey = key_, .pkey_index = port_.plan().pkey_index};
  attributes.port_num = port_.plan().number;
  const auto move_to = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    check("ibv_modify_qp", ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE | mask));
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
  ibv_recv_wr* refused = nullptr;
  return first == nullptr ? 0 : ibv_post_recv(pair_.get(), first, &refused);
}

// What is lost here is sent again, and if the queue pair stays broken its peers time out.
void UdQueue::complain(std::string_view what, std::string_view why) {
  if (!std::exchange(complained_, true)) log_.warn("ud: {} on {} failed: {}", what, port_.info().name(), why);
}

void UdQueue::reap_sends() {
  std::array<ibv_wc, send_depth> completions;
  const int count = ibv_poll_cq(sends_.get(), completions.size(), completions.data());
  bool failed = false;
  for (const ibv_wc& completion : std::span(completions).first(std::max(count, 0))) {
    reaped_ = std::max(reaped_, completion.wr_id);
    if (completion.status == IBV_WC_SUCCESS) continue;
    complain("a send", ibv_wc_status_str(completion.status));
    failed = true;
  }
  // One bad send stops the sending half of a datagram queue pair, until it is told to go on.
  ibv_qp_attr resume{.qp_state = IBV_QPS_RTS};
  if (failed) ibv_modify_qp(pair_.get(), &resume, IBV_QP_STATE);
}

std::size_t UdQueue::room() {
  if (posted_ - reaped_ > send_depth / 2) reap_sends();
  if (posted_ - reaped_ == send_depth && armed_) {
    ibv_req_notify_cq(sends_.get(), 0);
    reap_sends();
  }
  return send_depth - (posted_ - reaped_);
}

void UdQueue::send(const UdTarget& target, const Train& train) {
  std::array<ibv_sge, Train::max_packets> pieces;
  std::array<ibv_send_wr, Train::max_packets> requests;
  std::size_t count = 0;
  train.for_each([&](ConstSpan packet) {
    const bool in_request = packet.size() <= max_inline_;
    const std::byte* from = packet.data();
    if (!in_request) {
      std::byte* const copy = slot(receive_depth + (posted_ + count) % send_depth);
      std::ranges::copy(packet, copy);
      from = copy;
    }
    pieces[count] = {reinterpret_cast<std::uintptr_t>(from), static_cast<std::uint32_t>(packet.size()), region_->lkey};
    ibv_send_wr& request = requests[count];
    request = {.wr_id = posted_ + count + 1, .sg_list = &pieces[count], .num_sge = 1, .opcode = IBV_WR_SEND};
    request.send_flags = in_request ? IBV_SEND_INLINE : 0;
    request.wr.ud = {target.handle, target.number, target.key};
    if (count != 0) requests[count - 1].next = &request;
    ++count;
  });
  // A completion frees the slots of all the sends before it.
  requests[count - 1].send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* refused = requests.data();
  if (const int error = ibv_post_send(pair_.get(), requests.data(), &refused); error != 0) {
    complain("ibv_post_send", errno_text(error));
    count = static_cast<std::size_t>(refused - requests.data());
  }
  posted_ += count;
}

std::size_t UdQueue::poll(Inbox& inbox) {
  std::array<ibv_wc, batch> completions;
  const auto count = static_cast<std::size_t>(std::max(0, ibv_poll_cq(receives_.get(), batch, completions.data())));
  if (count == 0 && posted_ != reaped_) reap_sends();  // one may have failed, which stops all after it
  std::array<std::uint64_t, batch> free;
  std::size_t freed = 0;
  for (const ibv_wc& completion : std::span(completions).first(count)) {
    if (completion.status == IBV_WC_SUCCESS) {
      inbox.on_packets({slot(completion.wr_id) + header_room, completion.byte_len - header_room}, slot_size_);
    } else {
      complain("a receive", ibv_wc_status_str(completion.status));
    }
    // A queue pair in its error state would flush the buffer again at once.
    if (completion.status != IBV_WC_WR_FLUSH_ERR) free[freed++] = completion.wr_id;
  }
  if (const int error = post_receives(std::span(free).first(freed)); error != 0) {
    complain("ibv_post_recv", errno_text(error));
  }
  return count;
}

void UdQueue::arm() {
  armed_ = true;
  ibv_req_notify_cq(receives_.get(), 0);
}

void UdQueue::on_notice() {
  ibv_cq* queue = nullptr;
  void* unused = nullptr;
  while (ibv_get_cq_event(notices_.get(), &queue, &unused) == 0) ibv_ack_cq_events(queue, 1);
  if (armed_) arm();  // each request gives one notice
}

}  // namespace weft::datagram

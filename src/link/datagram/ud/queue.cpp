// Implements UdQueue.
#include "link/datagram/ud/queue.hpp"

#include <array>
#include <thread>

#include "link/best_effort.hpp"

namespace weft::datagram {
namespace {

using rdma::check;
using rdma::own;

constexpr std::size_t grh_size = sizeof(ibv_grh);  // every receive starts with room for a GRH
constexpr Duration linger = 20ms;

rdma::QueueTuning tuning_for(const rdma::Port& port, const Settings& settings) {
  rdma::QueueTuning tuning(settings, {.send_queue = 127, .receive_queue = 511, .inline_size = 128});
  tuning.check_depths(port.device().orig_attr, port.device().orig_attr.max_qp_wr);
  return tuning;
}

}  // namespace

UdQueue::UdQueue(const LinkContext& context, rdma::Port& port)
    : log_(context.log),
      port_(port),
      tuning_(tuning_for(port, context.settings)),
      signals_all_(port.info().transport != rdma::PortInfo::Transport::infiniband),
      qkey_(random_value<std::uint32_t>() >> 1),  // a key with the top bit is privileged
      mtu_(rdma::bytes_in(port.plan().mtu)),
      slot_size_(round_up(grh_size + mtu_, 64)),
      buffers_(tuning_.allocate((tuning_.receive_queue + tuning_.send_queue) * slot_size_, log_)),
      region_(port.register_memory({buffers_.data(), buffers_.size()}, IBV_ACCESS_LOCAL_WRITE)),
      comp_channel_(own("ibv_create_comp_channel", ibv_create_comp_channel(port.context()))),
      send_cq_(port.create_completion_queue(tuning_.send_queue, nullptr, comp_channel_.get())),
      receive_cq_(port.create_completion_queue(tuning_.receive_queue, nullptr, comp_channel_.get())),
      watch_(context.reactor, comp_channel_->fd, EPOLLIN, [this](std::uint32_t) { on_cq_event(); }),
      completed_(tuning_.send_queue),
      sent_(tuning_.send_poll),
      received_(tuning_.receive_poll),
      receive_chain_(tuning_.receive_batch) {
  receives_.reserve(tuning_.receive_batch);
  rdma::make_nonblocking(comp_channel_->fd);
  ibv_qp_init_attr init{.send_cq = send_cq_.get(),
                        .recv_cq = receive_cq_.get(),
                        .cap = {tuning_.send_queue, tuning_.receive_queue, 1, 1, tuning_.inline_size},
                        .qp_type = IBV_QPT_UD};
  qp_ = port.create_queue_pair(init);
  max_inline_ = tuning_.inline_size == 0 ? 0 : init.cap.max_inline_data;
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
  for (std::uint64_t next = 0; next < tuning_.receive_queue; ++next) check("ibv_post_recv", add_receive(next));
  check("ibv_post_recv", post_receives());
  move_to(IBV_QPS_RTR, 0);
  move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN);
}

// These two return 0 or an errno value.
int UdQueue::add_receive(std::uint64_t slot_index) {
  ibv_sge& piece = receives_.emplace_back();
  piece = {reinterpret_cast<std::uintptr_t>(slot(slot_index)), static_cast<std::uint32_t>(slot_size_), region_->lkey};
  const std::size_t at = receives_.size() - 1;
  receive_chain_[at] = {.wr_id = slot_index, .sg_list = &piece, .num_sge = 1};
  if (at != 0) receive_chain_[at - 1].next = &receive_chain_[at];
  return receives_.size() == receive_chain_.size() ? post_receives() : 0;
}

int UdQueue::post_receives() {
  if (receives_.empty()) return 0;
  ibv_recv_wr* bad_request = nullptr;
  const int error = ibv_post_recv(qp_.get(), receive_chain_.data(), &bad_request);
  receives_.clear();
  return error;
}

void UdQueue::fail(std::string_view why) {
  if (std::exchange(failed_, true)) return;
  watch_.set(0);
  reaped_ = posted_;
  best_effort([&] { log_.warn("ud: {} has failed, and its peers are lost: {}", port_.info().name(), why); });
}

// Errors are only logged: lost packets are retransmitted, and if the queue pair stays broken its peers time out.
void UdQueue::warn_once(std::string_view what, std::string_view why) {
  if (std::exchange(warned_, true)) return;
  best_effort([&] { log_.warn("ud: {} on {} failed: {}", what, port_.info().name(), why); });
}

void UdQueue::reap_sends() {
  bool failed = false;
  for (std::size_t count = sent_.size(); !failed_ && count == sent_.size();) {
    count = std::max(0, ibv_poll_cq(send_cq_.get(), static_cast<int>(sent_.size()), sent_.data()));
    for (const ibv_wc& completion : std::span(sent_).first(count)) {
      if (signals_all_) {
        completed_[(completion.wr_id - 1) % completed_.size()] = true;
        while (completed_[reaped_ % completed_.size()]) completed_[reaped_++ % completed_.size()] = false;
      } else {
        reaped_ = std::max(reaped_, completion.wr_id);
      }
      if (completion.status == IBV_WC_SUCCESS) continue;
      warn_once("a send", ibv_wc_status_str(completion.status));
      failed = true;
    }
  }
  // A failed send moves a UD queue pair to the SQE state, where it sends nothing until it is moved back to RTS.
  ibv_qp_attr resume{.qp_state = IBV_QPS_RTS};
  if (failed) ibv_modify_qp(qp_.get(), &resume, IBV_QP_STATE);
}

std::size_t UdQueue::room() {
  const std::size_t send_depth = tuning_.send_queue;
  if (posted_ - reaped_ > send_depth / 2) reap_sends();
  if (posted_ - reaped_ == send_depth && armed_) {
    ibv_req_notify_cq(send_cq_.get(), 0);
    reap_sends();
  }
  return send_depth - (posted_ - reaped_);
}

void UdQueue::send(const UdTarget& target, const PacketBatch& packets) {
  if (failed_) return;
  std::array<ibv_sge, PacketBatch::max_packets> pieces;
  std::array<ibv_send_wr, PacketBatch::max_packets> requests;
  std::size_t count = 0;
  packets.for_each([&](ConstSpan packet) {
    const bool is_inline = packet.size() <= max_inline_;
    const std::byte* from = packet.data();
    if (!is_inline) {
      std::byte* const copy = slot(tuning_.receive_queue + ((posted_ + count) % tuning_.send_queue));
      std::ranges::copy(packet, copy);
      from = copy;
    }
    pieces[count] = {reinterpret_cast<std::uintptr_t>(from), static_cast<std::uint32_t>(packet.size()), region_->lkey};
    ibv_send_wr& request = requests[count];
    request = {.wr_id = posted_ + count + 1, .sg_list = &pieces[count], .num_sge = 1, .opcode = IBV_WR_SEND};
    request.send_flags = (is_inline ? IBV_SEND_INLINE : 0) | (signals_all_ ? IBV_SEND_SIGNALED : 0);
    request.wr.ud = {target.handle, target.qpn, target.qkey};
    if (count != 0) requests[count - 1].next = &request;
    ++count;
    if (count == tuning_.send_batch) post_sends(std::span(requests).first(std::exchange(count, 0)));
  });
  if (count != 0) post_sends(std::span(requests).first(count));
}

void UdQueue::post_sends(std::span<ibv_send_wr> requests) {
  requests.back().send_flags |= IBV_SEND_SIGNALED;  // a completion frees the slots of all the sends before it
  ibv_send_wr* bad_request = requests.data();
  const int error = ibv_post_send(qp_.get(), requests.data(), &bad_request);
  if (error != 0) best_effort([&] { warn_once("ibv_post_send", errno_text(error)); });
  posted_ += error == 0 ? requests.size() : static_cast<std::size_t>(bad_request - requests.data());
}

std::size_t UdQueue::poll(PacketSink& sink) {
  if (failed_) return 0;
  const std::size_t count =
      std::max(0, ibv_poll_cq(receive_cq_.get(), static_cast<int>(received_.size()), received_.data()));
  if (count == 0 && posted_ != reaped_) reap_sends();  // a failed send blocks all later ones
  const auto note = [this](int error) {
    if (error != 0) best_effort([&] { warn_once("ibv_post_recv", errno_text(error)); });
  };
  for (const ibv_wc& completion : std::span(received_).first(count)) {
    if (completion.status == IBV_WC_SUCCESS) {
      sink.on_packets({slot(completion.wr_id) + grh_size, completion.byte_len - grh_size}, slot_size_);
    } else {
      warn_once("a receive", ibv_wc_status_str(completion.status));
    }
    // A queue pair in its error state would flush the buffer again at once.
    if (completion.status != IBV_WC_WR_FLUSH_ERR) note(add_receive(completion.wr_id));
  }
  note(post_receives());
  return count;
}

void UdQueue::arm() {
  armed_ = true;
  if (!failed_) ibv_req_notify_cq(receive_cq_.get(), 0);
}

void UdQueue::on_cq_event() {
  ibv_cq* queue = nullptr;
  void* unused = nullptr;
  while (ibv_get_cq_event(comp_channel_.get(), &queue, &unused) == 0) ibv_ack_cq_events(queue, 1);
  if (armed_) arm();  // each request yields only one event
}

}  // namespace weft::datagram

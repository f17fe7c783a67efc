// Owns one UD queue pair, its two completion queues and its registered buffers. It borrows the port.
#pragma once

#include <vector>

#include "base/mapping.hpp"
#include "link/datagram/wire.hpp"
#include "rdma/port.hpp"
#include "rdma/queue_tuning.hpp"

namespace weft::datagram {

// The destination of a datagram. The address handle belongs to the port.
struct UdTarget {
  ibv_ah* handle = nullptr;
  std::uint32_t qpn = 0;
  std::uint32_t qkey = 0;
};

class UdQueue {
 public:
  UdQueue(const LinkContext& context, rdma::Port& port);  // throws Error
  UdQueue(const UdQueue&) = delete;
  UdQueue& operator=(const UdQueue&) = delete;
  ~UdQueue();

  std::uint32_t qpn() const { return qp_->qp_num; }
  std::uint32_t qkey() const { return qkey_; }
  std::size_t mtu() const { return mtu_; }
  std::size_t receive_depth() const { return tuning_.receive_queue; }
  // The device has gone, or is broken. From now on packets are dropped, so peers time out.
  void fail(std::string_view why);
  bool failed() const { return failed_; }

  std::size_t room();
  void send(const UdTarget& target, const PacketBatch& packets);
  std::size_t poll(PacketSink& sink);
  void arm();
  void disarm() { armed_ = false; }

 private:
  std::byte* slot(std::size_t index) const { return buffers_.data() + index * slot_size_; }
  void move_to_rts();
  int add_receive(std::uint64_t slot_index);
  int post_receives();
  void post_sends(std::span<ibv_send_wr> requests);
  void reap_sends();
  void on_cq_event();
  void warn_once(std::string_view what, std::string_view why);

  const Log& log_;
  rdma::Port& port_;
  const rdma::QueueTuning tuning_;
  // EFA takes no unsignalled send, and completes sends in any order.
  const bool signals_all_;
  std::uint32_t qkey_;
  std::size_t mtu_;
  std::size_t slot_size_;
  Mapping buffers_;  // the slots for receiving, then a ring of those for sending
  rdma::Owned<ibv_mr> region_;
  rdma::Owned<ibv_comp_channel> comp_channel_;
  rdma::Owned<ibv_cq> send_cq_;
  rdma::Owned<ibv_cq> receive_cq_;
  rdma::Owned<ibv_qp> qp_;
  Watch watch_;
  std::uint32_t max_inline_ = 0;
  std::uint64_t posted_ = 0;             // sends posted so far
  std::uint64_t reaped_ = 0;             // how many of them have completed, which frees their slots
  std::vector<bool> completed_;          // by slot, for sends beyond `reaped_`
  std::vector<ibv_wc> sent_, received_;  // for one poll
  std::vector<ibv_sge> receives_;        // that are yet to be posted
  std::vector<ibv_recv_wr> receive_chain_;
  bool armed_ = false;
  bool failed_ = false;
  bool warned_ = false;
};

}  // namespace weft::datagram

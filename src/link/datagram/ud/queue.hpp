// Owns one UD queue pair, its two completion queues and its registered buffers. It borrows the port.
#pragma once

#include <array>

#include "base/mapping.hpp"
#include "link/datagram/wire.hpp"
#include "rdma/port.hpp"

namespace weft::datagram {

// The destination of a datagram. The address handle belongs to the port.
struct UdTarget {
  ibv_ah* handle = nullptr;
  std::uint32_t qpn = 0;
  std::uint32_t qkey = 0;
};

class UdQueue {
 public:
  static constexpr std::size_t send_depth = 128;
  static constexpr std::size_t receive_depth = 512;

  UdQueue(const LinkContext& context, rdma::Port& port);  // throws Error
  UdQueue(const UdQueue&) = delete;
  UdQueue& operator=(const UdQueue&) = delete;
  ~UdQueue();

  std::uint32_t qpn() const { return qp_->qp_num; }
  std::uint32_t qkey() const { return qkey_; }
  std::size_t mtu() const { return mtu_; }

  std::size_t room();
  void send(const UdTarget& target, const PacketBatch& packets);
  std::size_t poll(PacketSink& sink);
  void arm();
  void disarm() { armed_ = false; }

 private:
  static constexpr std::size_t batch = 16;

  std::byte* slot(std::size_t index) const { return buffers_.data() + index * slot_size_; }
  void move_to_rts();
  int post_receives(std::span<const std::uint64_t> slots);
  void reap_sends();
  void on_cq_event();
  void warn_once(std::string_view what, std::string_view why);

  const Log& log_;
  rdma::Port& port_;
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
  std::uint64_t posted_ = 0;  // sends posted so far
  std::uint64_t reaped_ = 0;  // how many of them have completed, which frees their slots
  bool armed_ = false;
  bool warned_ = false;
};

}  // namespace weft::datagram

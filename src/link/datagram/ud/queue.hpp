// A verbs queue pair for unreliable datagrams, with its registered buffers and its completions.
#pragma once

#include <array>

#include "base/mapping.hpp"
#include "link/datagram/wire.hpp"
#include "rdma/port.hpp"

namespace weft::datagram {

// Whom a datagram is for. The handle belongs to the port.
struct UdTarget {
  ibv_ah* handle = nullptr;
  std::uint32_t number = 0;
  std::uint32_t key = 0;
};

class UdQueue {
 public:
  static constexpr std::size_t send_depth = 128;
  static constexpr std::size_t receive_depth = 512;

  UdQueue(const LinkContext& context, rdma::Port& port);  // throws Error
  UdQueue(const UdQueue&) = delete;
  UdQueue& operator=(const UdQueue&) = delete;
  ~UdQueue();

  std::uint32_t number() const { return pair_->qp_num; }
  std::uint32_t key() const { return key_; }
  std::size_t mtu() const { return mtu_; }

  std::size_t room();
  void send(const UdTarget& target, const Train& train);
  std::size_t poll(Inbox& inbox);
  void arm();
  void disarm() { armed_ = false; }

 private:
  static constexpr std::size_t batch = 16;

  std::byte* slot(std::size_t index) const { return buffers_.data() + index * slot_size_; }
  void bring_up();
  int post_receives(std::span<const std::uint64_t> slots);
  void reap_sends();
  void on_notice();
  void complain(std::string_view what, std::string_view why);

  const Log& log_;
  rdma::Port& port_;
  std::uint32_t key_;
  std::size_t mtu_;
  std::size_t slot_size_;
  Mapping buffers_;  // the slots for receiving, then a ring of those for sending
  rdma::Owned<ibv_mr> region_;
  rdma::Owned<ibv_comp_channel> notices_;
  rdma::Owned<ibv_cq> sends_;
  rdma::Owned<ibv_cq> receives_;
  rdma::Owned<ibv_qp> pair_;
  Watch watch_;
  std::uint32_t max_inline_ = 0;
  std::uint64_t posted_ = 0;  // sends so far,
  std::uint64_t reaped_ = 0;  // and how many of their slots are free again
  bool armed_ = false;
  bool complained_ = false;
};

}  // namespace weft::datagram

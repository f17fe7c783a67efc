// One end of a connection in plain verbs, for testing the model itself.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "adapter/model.hpp"

namespace weft::test {

template <class T>
using Verb = std::unique_ptr<T, int (*)(T*)>;

Verb<ibv_context> open_modelled(std::string_view device);

struct RigShape {
  ibv_qp_type type = IBV_QPT_RC;
  int cq_entries = 64;
  std::uint32_t depth = 4;
  bool shared = false;  // it receives through an SRQ
  std::uint8_t reads = 4;
  std::uint8_t rnr_retry = 7;
};

// What a peer needs to know.
struct RigAddress {
  ibv_ah_attr path;
  std::uint32_t qpn;
  std::uint64_t memory;
  std::uint32_t rkey;
};

class Rig {
 public:
  static constexpr std::uint32_t qkey = 7;
  static constexpr unsigned all_access =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

  // Leaves the queue pair in INIT.
  explicit Rig(std::string_view device, const RigShape& shape = {});

  RigAddress address() const;
  void connect(const RigAddress& peer);
  void connect(Rig& other);  // both ways

  Verb<ibv_mr> pin(void* start, std::size_t size, unsigned access = all_access) const;
  // The first word of `memory`.
  ibv_sge word() const { return {reinterpret_cast<std::uintptr_t>(memory.data()), 8, mr->lkey}; }
  // RDMA and atomics go to the peer's first word. An atomic adds 1.
  int post(ibv_wr_opcode opcode, ibv_sge piece, unsigned flags = IBV_SEND_SIGNALED, std::uint64_t id = 0) const;
  int receive(ibv_sge piece) const;
  ibv_wc next() const;
  bool stays_quiet() const;  // nothing completes for a while
  ibv_event_type next_event() const;

  std::vector<std::uint64_t> memory = std::vector<std::uint64_t>(512);
  Verb<ibv_context> context;
  Verb<ibv_pd> pd;
  Verb<ibv_mr> mr;
  Verb<ibv_comp_channel> channel;
  Verb<ibv_cq> cq;
  Verb<ibv_srq> srq{nullptr, ibv_destroy_srq};
  Verb<ibv_qp> qp{nullptr, ibv_destroy_qp};

 private:
  RigShape shape_;
  RigAddress peer_{};
  Verb<ibv_ah> ah_{nullptr, ibv_destroy_ah};
};

}  // namespace weft::test

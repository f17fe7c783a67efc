// Owns one RC queue pair, and the buffers and registrations of its outstanding requests.
//
// The hardware frees a slot of the send queue only when a later signalled request has been polled. So this class counts
// the requests and signals one in every few, and a completion retires all requests before it.
#pragma once

#include <boost/circular_buffer.hpp>
#include <cstdint>
#include <string_view>
#include <vector>

#include "link/rc/adapter.hpp"
#include "link/rc/offer.hpp"

namespace weft::rc {

struct Job;

// What the two ends of a connection have agreed on. It applies to each of its queue pairs.
struct QpParams {
  rdma::Route route;
  bool passive;        // this end was dialled
  std::uint8_t reads;  // RDMA reads and atomics in flight, each way
  std::uint8_t paths;
  std::size_t peer_keeps_pinned_from;
};

// The resources of one request, held until it has completed.
struct Work {
  Segment* segment = nullptr;
  Job* job = nullptr;
  Pinning::Registered region{};
  Span local{};         // the part of the job's buffers that it moves
  bool direct = false;  // the adapter accesses `local` itself, with no bounce buffer
};

class QueuePair {
 public:
  // Receives a queue pair's events. It must not destroy a queue pair inside these calls.
  class Handler {
   public:
    // Called in the order of posting. Afterwards the work's segment goes back to the pool.
    virtual void on_retired(Work& /*work*/) {}
    virtual void on_room() = 0;
    virtual void on_error(ibv_wc_status status, std::string_view why) = 0;
    // True if it keeps the segment.
    virtual bool on_received(Segment& /*segment*/, const ibv_wc& /*completion*/) { return false; }
    // The queue pair is in the error state, and will take no more from the shared receive queue.
    virtual void on_last_wqe() {}

   protected:
    ~Handler() = default;
  };

  enum class Role : std::uint8_t { frames, transfers };

  QueuePair(Adapter& adapter, Handler& handler, Role role);  // throws Error
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair();  // afterwards the adapter accesses none of its buffers

  QpAddress address() const { return {qp_->qp_num, first_psn_}; }
  ibv_qp* verbs() const { return qp_.get(); }
  Handler& handler() const { return handler_; }
  void connect(const QpParams& params, unsigned path, QpAddress peer);  // throws Error
  void move_to_error();

  // Reserves a send slot for add(). If none is free, a signalled request is outstanding, so a completion will come.
  bool reserve_slot();
  void release_slot();
  bool fits_inline(std::size_t size) const { return size <= inline_size_; }
  // Queues a request for `piece`, which may be empty. If it is sent inline, its bytes must stay valid until post().
  void add(ibv_send_wr request, ibv_sge piece, Work work);
  void post();
  bool idle() const { return retired_ == added_; }
  // Whether a completion will come for the last request.
  bool signalled() const { return signalled_ == added_; }
  // In requests. The adapter does not tell of its retransmissions.
  Headway headway() const;

  void complete(const ibv_wc& completion);

 private:
  struct Chained {
    ibv_send_wr request;
    ibv_sge piece;
    Segment* inlined;  // sent inline, so it is free once posted
  };
  struct Held {
    std::uint64_t id;
    Work work;
  };

  void retire(std::uint64_t end);

  Adapter& adapter_;
  Handler& handler_;
  rdma::Owned<ibv_qp> qp_;
  const std::uint32_t depth_;
  const std::uint32_t signal_interval_;
  std::uint32_t first_psn_;
  std::uint32_t inline_size_;
  // Work request ids: one past the last request that was added, signalled and retired. Each queue pair has its own
  // range.
  std::uint64_t added_;
  std::uint64_t signalled_ = added_;
  std::uint64_t retired_ = added_;
  std::uint32_t reserved_ = 0;       // send slots, from reserve_slot() until retired
  bool chain_needs_signal_ = false;  // the chain holds resources that only a completion frees
  bool failed_ = false;
  // Sized once, so that add() never allocates: a failure there would lose frames that were reported as sent.
  std::vector<Chained> chain_;
  boost::circular_buffer<Held> held_;
};

}  // namespace weft::rc

// One reliable queue pair, and the accounting of its send queue.
//
// An adapter frees a slot of that queue only when a later signalled request has been polled. So requests are counted
// here, one in every few is signalled, and a completion retires all that came before it.
#pragma once

#include <boost/circular_buffer.hpp>
#include <cstdint>
#include <string_view>
#include <vector>

#include "link/rc/adapter.hpp"

namespace weft::rc {

struct Job;

// What both ends of a connection have settled on, for each of its lanes.
struct Terms {
  rdma::Route route;
  bool passive;
  std::uint8_t reads;  // RDMA reads and atomics in flight, each way
  std::uint8_t paths;
};

// What one end of a lane must know of the other.
struct LaneName {
  std::uint32_t number;    // of the queue pair
  std::uint32_t sequence;  // of its first packet
};
static_assert(sizeof(LaneName) == 8);

// What a request holds until it has completed.
struct Work {
  Segment* segment = nullptr;
  Job* job = nullptr;
  rdma::Owned<ibv_mr> region{};
  Span local{};         // the part of the job's buffers that it moves
  bool direct = false;  // the adapter uses that part itself
};

class Lane {
 public:
  // These calls must not destroy a lane.
  class User {
   public:
    // In the order of posting. The lane then gives the work's segment back.
    virtual void on_retired(Work& /*work*/) {}
    virtual void on_room() = 0;
    virtual void on_broken(ibv_wc_status status, std::string_view why) = 0;
    // True if it keeps the segment.
    virtual bool on_received(Segment& /*segment*/, const ibv_wc& /*completion*/) { return false; }
    // The lane has failed, and will take no more from the shared receive queue.
    virtual void on_last_receive() {}

   protected:
    ~User() = default;
  };

  enum class Role : std::uint8_t { frames, transfers };

  Lane(Adapter& adapter, User& user, Role role);  // throws Error
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane();  // on return the adapter touches nothing for it

  LaneName name() const { return {pair_->qp_num, first_sequence_}; }
  User& user() const { return user_; }
  void connect(const Terms& terms, unsigned path, LaneName peer);  // throws Error
  void halt();                                                     // moves it to the error state

  // Takes a slot for add(). If there is none, a signalled request is outstanding on the adapter.
  bool claim();
  void unclaim();
  bool fits_inline(std::size_t size) const { return size <= inline_size_; }
  // Chains a request for `piece`, which may be empty. If that is sent inline, its bytes must stay until post().
  void add(ibv_send_wr request, ibv_sge piece, Work work);
  void post();
  bool idle() const { return retired_ == added_; }
  // Whether a completion will come for the last request.
  bool signalled() const { return signalled_ == added_; }

  void complete(const ibv_wc& completion);

 private:
  struct Chained {
    ibv_send_wr request;
    ibv_sge piece;
    Segment* spent;  // free once posted
  };
  struct Held {
    std::uint64_t id;
    Work work;
  };

  void modify(ibv_qp_attr attributes, int mask);
  void retire(std::uint64_t end);

  Adapter& adapter_;
  User& user_;
  rdma::Owned<ibv_qp> pair_;
  std::uint32_t first_sequence_;
  std::uint32_t inline_size_;
  // Request ids, each one past the last request of its kind. They differ from those of every other lane.
  std::uint64_t added_;
  std::uint64_t signalled_ = added_;
  std::uint64_t retired_ = added_;
  std::uint32_t claimed_ = 0;  // slots, from claim() until retired
  bool chain_holds_ = false;   // some of its work waits for a completion
  bool broken_ = false;
  // Sized once, so that add() never allocates: a failure there would lose frames that were reported as sent.
  std::vector<Chained> chain_;
  boost::circular_buffer<Held> held_;
};

}  // namespace weft::rc

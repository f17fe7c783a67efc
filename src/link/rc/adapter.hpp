// What the connections through one port share: two completion queues, the receive queue, and the buffers.
//
// Completions only change state and schedule their connection. Sinks are called from poll() alone, so the queues
// can be drained at any moment.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "link/link.hpp"
#include "link/rc/segments.hpp"
#include "link/rc/tuning.hpp"
#include "rdma/port.hpp"

namespace weft::rc {

class Connection;
class Lane;

class Adapter {
 public:
  struct Counters {
    std::uint64_t send_completions = 0;
    std::uint64_t receive_completions = 0;
  };

  Adapter(std::unique_ptr<rdma::Port> opened, const Tuning& tuning, const LinkContext& context);  // throws Error
  Adapter(const Adapter&) = delete;
  Adapter& operator=(const Adapter&) = delete;
  ~Adapter();  // first lets parting connections finish

  // The adapter owns it. Its holder ends with Connection::part().
  Connection& add_connection();
  // Posts the receives for one more peer, or for one fewer. Throws Error.
  void join();
  void leave() { --peers_; }

  std::size_t poll();
  void arm();
  void disarm() { sleeping_ = false; }
  void drain_sends();
  void drain_receives();

  // Has poll() call the connection's serve().
  void schedule(Connection& connection);
  // Whether this is the first call with `mark` since the last poll.
  bool first_since_poll(std::uint64_t& mark) const { return std::exchange(mark, polls_) != polls_; }
  void report_failure(std::string_view what) const;
  bool usable() const { return !broken_ && port->info().active; }
  std::string describe() const;

  const std::shared_ptr<rdma::Port> port;  // pins share it
  const Tuning& tuning;
  const LinkContext& context;
  SegmentPool send_pool;
  SegmentPool receive_pool;

 private:
  friend class Lane;

  struct Completions {
    rdma::Owned<ibv_cq> queue;
    std::vector<ibv_wc> batch;
    bool armed = false;
  };

  void open(Completions& completions, std::uint32_t size, std::uint32_t batch);
  std::span<const ibv_wc> take(Completions& completions);
  std::size_t poll_sends();
  std::size_t poll_receives();
  void refill();
  void on_wakeup();
  void on_event(const ibv_async_event& event);
  void break_down(const std::string& why);
  // An assertion that every build checks: Soft-RoCE forgives an overfull queue, and an adapter does not.
  void audit(bool holds) {
    if (!holds) break_down("Weft has miscounted its queues");
  }

  rdma::Owned<ibv_comp_channel> wakeups_;
  Completions sends_;
  Completions receives_;
  rdma::Owned<ibv_srq> receive_queue_;
  std::vector<ibv_recv_wr> receive_chain_;
  std::vector<ibv_sge> receive_pieces_;
  std::size_t receives_posted_ = 0;
  std::size_t peers_ = 0;
  // A queue pair that fails completes every request, so all of them together must fit the completion queue.
  std::uint32_t send_limit_;
  std::uint32_t sends_claimed_ = 0;
  std::uint64_t lanes_made_ = 0;
  std::uint64_t polls_ = 1;
  bool sleeping_ = false;
  bool broken_ = false;
  Counters counters_;
  boost::unordered_flat_map<std::uint32_t, Lane*> lanes_;  // by queue pair number
  List<Connection> scheduled_;
  List<Connection, Adapter> connections_;  // owned
  Watch wakeup_watch_;
  Watch event_watch_;
};

}  // namespace weft::rc

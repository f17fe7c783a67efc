// A queue pair as the hardware has it: it carries out its own requests, and answers its peer's.
#pragma once

#include <optional>

#include "adapter/fabric/host.hpp"
#include "adapter/fabric/schedule.hpp"

namespace weft::test::adapter {

class QueuePair {
 public:
  using Directory = std::map<std::pair<Address, std::uint32_t>, QueuePair*>;

  // Takes the lowest free number of its port.
  QueuePair(Host& host, const AddQp& made, Directory& directory, Schedule& schedule);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair() { directory_.erase({made_.address, number_}); }

  std::uint32_t number() const { return number_; }
  int modify(const Modify& command);
  void post(const Send& send);
  void flush_if_failed();

  Time next_turn() const;
  void take_turn();

 private:
  struct Work : Send {
    std::uint64_t round;
    std::uint32_t moved = 0;
    unsigned timeouts = 0;
    unsigned refusals = 0;
  };
  // Empty while the request has yet to end.
  using Outcome = std::optional<ibv_wc_status>;

  QueuePair* reach(std::uint64_t port, std::uint32_t number) const;
  Outcome advance(Work& work);
  Outcome send_datagram(Work& work, std::uint64_t local);
  Outcome send(Work& work, std::uint64_t local, QueuePair& peer);
  Outcome access(Work& work, std::uint64_t local, QueuePair& peer);
  Outcome unanswered(Work& work);
  Outcome not_ready(Work& work, const QueuePair& peer);
  bool load(const Work& work, std::uint64_t local, std::span<std::byte> bytes) const;
  void finish(ibv_wc_status status);
  void report();

  std::deque<Receive>& receives() const { return host_.receives(made_.receive_queue); }
  ibv_wc_status receive(const Work& work, std::span<std::byte> bytes, const QueuePair& sender);
  void complete_receive(ibv_wc wc);
  void fail();
  void fail(ibv_event_type why);

  Host& host_;
  AddQp made_;
  Directory& directory_;
  Schedule& schedule_;
  std::uint32_t number_ = 2;  // 0 and 1 are for management
  ibv_qp_attr attributes_{};
  std::uint64_t peer_port_ = 0;
  std::deque<Work> pending_;
  std::deque<Completion> unreported_;
  std::uint32_t unsignalled_ = 0;
  Time work_due_{};
  Time report_due_{};
};

}  // namespace weft::test::adapter

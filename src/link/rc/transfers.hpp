// RDMA to one peer, on lanes of its own: one for each path, made at the first transfer.
//
// An access to memory that the peer has just withdrawn ruins a queue pair at both ends. Since frames use another,
// that costs no more than a new set of lanes; the transfers that were lost with the old set are reported as not done,
// and the protocol repeats them by frames. Sets are numbered, and each end follows the highest number it hears of.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/pool.hpp"
#include "link/rc/lane.hpp"
#include "link/remote.hpp"

namespace weft::rc {

struct Job : Hook<> {
  explicit Job(const Transfer& transfer) : rest(transfer), size(transfer.local.left()) {}

  bool atomic() const { return rest.atomic(); }

  Transfer rest;  // `local` and `extents` lose what has been posted
  std::size_t size;
  std::uint64_t into_extent = 0;  // bytes of the first extent that have been posted
  unsigned requests = 0;          // in flight
  unsigned direct = 0;            // those of them on which the adapter uses the job's own buffers
  bool posted = false;            // all of it
  bool stopped = false;
};

class Transfers final : public RemoteAccess, private Lane::User {
 public:
  Transfers(Connection& connection, const Terms& terms);
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;
  ~Transfers() { close(); }

  const void* domain() const override { return &adapter_; }
  std::size_t worth_pinning() const override { return adapter_.tuning.worth_pinning; }
  std::shared_ptr<Registration> register_memory(Span memory, bool peers_read, bool peers_write, bool lasting) override;
  bool start(const Transfer& transfer) override;
  void stop(std::uint32_t id) override;
  void close() override;

  void on_record(ConstSpan record);
  std::size_t serve(Sink& sink);
  // It lacks a slot or a buffer, which any lane's completion may bring.
  bool waits_for_room() const { return must_tell_ || (state_ == State::ready && !waiting_.empty()); }

 private:
  enum class State : std::uint8_t {
    none = 0,
    made = 1,       // the peer's lanes are not known
    connected = 2,  // but the peer's may not be
    ready = 3,
    off = 4,  // for good
  };

  void on_retired(Work& work) override;
  void on_room() override;
  void on_broken(ibv_wc_status status, std::string_view why) override;

  void renew(std::uint32_t set, bool wanted);
  void report_off(std::string_view why) const;
  void tell();
  std::size_t pump();
  bool post_next(Job& job);
  bool place(const Job& job, const Lane& lane, ibv_send_wr& request, ibv_sge& piece, Work& work);

  Connection& connection_;
  Adapter& adapter_;
  const Terms terms_;
  State state_ = State::none;
  std::uint32_t set_ = 0;
  bool must_tell_ = false;
  ibv_wc_status failure_ = IBV_WC_SUCCESS;  // the first, of this set
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::size_t next_lane_ = 0;
  std::size_t bytes_in_flight_ = 0;
  std::uint64_t pumped_at_ = 0;
  Pool<Job> jobs_;
  List<Job> waiting_;  // with more to post
  List<Job> flying_;
  List<Job> done_;  // these two have yet to be reported
  List<Job> lost_;
};

}  // namespace weft::rc

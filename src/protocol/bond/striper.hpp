// Cuts RDMA transfers into pieces, and gives each to the rail whose adapter would finish it first. It owns what it
// knows of those that are under way. Every call needs the worker's guard.
//
// A transfer that loses a piece is reported as not done once its other pieces have ended, and the protocol then
// repeats it by frames.
#pragma once

#include <list>
#include <unordered_map>

#include "protocol/bond/adapters.hpp"
#include "protocol/bond/rail_set.hpp"

namespace weft {

class Striper {
 public:
  explicit Striper(RailSet& rails) : rails_(rails) {}

  // As in RemoteAccess. The legs stand for the transfer's `remote`.
  bool start(const Transfer& transfer, const Legs& legs);
  void stop(std::uint32_t id);

  void on_piece(std::uint32_t id, bool done);
  // Its adapter has been closed.
  void on_rail_ended(const Rail& rail);
  // Starts the pieces for which there is room, and reports the transfers that have ended. Returns whether it did any.
  bool progress(Sink& sink);
  bool has_ended() const { return !ended_.empty(); }

 private:
  struct Job;
  using Jobs = std::list<Job>;
  struct Job {
    Transfer rest;  // `local` and `extents` advance as pieces start
    Legs legs;
    std::size_t size;
    Jobs* list;                       // that it is in
    std::uint64_t extent_offset = 0;  // bytes of the first extent that have started
    std::size_t pieces = 0;           // under way
    bool lost = false;
  };
  struct Piece {
    Piece(Jobs::iterator its_job, Rail* its_rail, std::size_t its_size)
        : job(its_job), rail(its_rail), size(its_size) {}
    Jobs::iterator job;
    Rail* rail;
    std::size_t size;
    boost::container::small_vector<Extent, 1> extents;
  };
  using Pieces = std::unordered_map<std::uint32_t, Piece>;

  bool start_next(Jobs::iterator job, Time now);
  bool start_piece(Jobs::iterator job, Rail& rail, std::size_t size, Time now);
  bool start_waiting();
  Pieces::iterator end_piece(Pieces::iterator piece, bool done);
  void file(Jobs::iterator job);

  RailSet& rails_;
  Jobs waiting_;  // with pieces to start
  Jobs started_;
  Jobs ended_;  // to be reported
  Pieces pieces_;
  std::uint32_t next_piece_ = 0;
  std::size_t started_in_turn_ = 0;  // bytes of the first that waits
};

}  // namespace weft

// What a session tells its user of the paths to its peer: their states and counts, and a line in the log when one is
// lost or regained. It outlives the session's bond. Every call needs the worker's guard.
#pragma once

#include <list>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "weft/values.hpp"

namespace weft {

class PathTable {
 public:
  struct Entry : PathStatus {
    std::size_t rank = 0;  // lower is better: by the link, and then by the order of the table
    unsigned rails = 0;    // connections over it
    unsigned working = 0;  // those of them that answer
    bool has_worked = false;
    bool lost = false;      // the log has said so
    bool doubtful = false;  // a rail has ended, and it is not known yet whether the path did, or the peer
  };

  // `link` is the one that the session has chosen. Others only stand in for it.
  PathTable(const Log& log, std::string peer, std::string_view link, bool failover)
      : log_(log), peer_(std::move(peer)), link_(link), failover_(failover) {}

  // Made at first use. It lasts as long as the table. Throws Error if there are too many.
  Entry& at(std::string_view link, const std::string& name);

  // A rail has begun to answer.
  void on_working(Entry& entry) noexcept;
  // `why` is empty if it has ended with its session.
  void on_rail_ended(Entry& entry, std::string_view why) noexcept;
  // `cut` says that the dial did not come as far as the peer's host.
  void on_dial_failed(Entry& entry, std::string_view why, bool cut) noexcept;
  // The peer lives, or cannot be reached at all. So the rails that have ended were lost with their paths.
  void confirm_losses() noexcept;
  void count_replayed(std::size_t size) { bytes_replayed_ += size; }

  std::vector<PathStatus> statuses() const;
  // A line for each path, each after a newline.
  std::string describe() const;
  // What is wrong with each path that has worked, in brackets after a space. It may be empty.
  std::string problems() const noexcept;
  void add_to(Statistics& sum) const;

 private:
  const Log& log_;
  const std::string peer_;
  const std::string_view link_;
  const bool failover_;
  std::list<Entry> entries_;
  std::uint64_t regained_ = 0;
  std::uint64_t bytes_replayed_ = 0;
};

}  // namespace weft

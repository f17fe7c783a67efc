// Owns a bond's rails, chooses those that are used, and judges those that are silent. Every call needs the worker's
// guard.
//
// A rail that stalls is not given up at once, since a stopped peer stalls them all. It ends when the peer has answered
// on another, or when a new connection takes its place.
#pragma once

#include <memory>
#include <vector>

#include "protocol/bond/rail.hpp"

namespace weft {

class RailSet {
 public:
  static constexpr std::size_t max_rails = 48;

  // At most `most_active` are striped over.
  RailSet(const Rail::Shared& shared, std::size_t most_active, Duration peer_timeout);

  // Throws Error and std::bad_alloc.
  Rail& add(RailId id, PathTable::Entry& path, std::unique_ptr<Channel> channel, ControlSocket control);
  Rail* find(RailId id) const;
  // The best first: by the order of their paths in the table, and then the oldest.
  const std::vector<std::unique_ptr<Rail>>& all() const { return rails_; }

  // These follow the rails' states as of the last review().

  // The one that takes frames: the best that works, or else one that has stalled. Null if there is neither.
  Rail* lead() const { return active_.empty() ? nullptr : active_.front(); }
  // Those that take bulk bytes: the lead, and others of its link that work.
  const std::vector<Rail*>& active() const { return active_; }
  void review();
  // Ends the oldest of those that work on one path, beyond that many.
  void trim(std::size_t per_path);
  // Leaves none to send on.
  void retire() { active_.clear(); }
  // Takes out one that has ended, if there is one. No link may be delivering.
  std::unique_ptr<Rail> take_ended();

  bool any_works() const;
  bool any_left() const;
  // Whether a new rail, on any path or on that one, is likely to begin to work.
  bool any_joining() const;
  bool is_joining(const PathTable::Entry& path) const;
  // Asks the peer for a sign of life on each that works.
  void probe_all();
  // Whether the peer has answered since that.
  bool peer_lives() const;
  Duration round_trip() const { return round_trip_; }
  // Returns whether more ticks are needed.
  bool tick(Duration passed);

 private:
  bool is_fresh(const Rail& rail) const;

  const Rail::Shared& shared_;
  const std::size_t most_active_;
  const Duration least_patience_;
  std::vector<std::unique_ptr<Rail>> rails_;
  std::vector<Rail*> active_;
  Duration round_trip_{};  // of the slowest rail
};

}  // namespace weft

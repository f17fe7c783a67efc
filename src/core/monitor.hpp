// What the keeper does for one worker. It runs on the keeper's thread, under the keeper's lock. It reads the worker's
// SleepState, and enters the worker only through stand_in().
//
// While the owner makes progress calls, the monitor only watches the worker's descriptors and timers, and requests the
// owner's attention when one needs it. When it finds the owner away, it goes on duty: it does all that progress does,
// except run user code. It stays on duty through occasional calls, until the owner waits or calls often again.
#pragma once

#include "base/reactor.hpp"

namespace weft::core {

class Worker;

class Monitor {
 public:
  // A steady tick of this length costs several percent of a core, so it doubles while nothing is urgent.
  static constexpr Duration shortest_tick = 1ms;

  // Throws Error.
  Monitor(Worker& worker, Reactor& keepers, Duration longest_tick);

  Worker& worker() const { return worker_; }
  // Called before each sleep of the keeper's. Returns when it must look again.
  Time plan();
  // Called after each. It costs little if there is nothing to do.
  void look(Time now);

 private:
  enum class Owner : std::uint8_t { present, pausing, away, unknown };

  Owner find_owner(Time now, bool due, bool retry);
  void stand_in();
  void look_again(Time now);

  Worker& worker_;
  SleepState& sleep_;
  const Duration longest_tick_;
  Duration tick_ = shortest_tick;
  Time next_look_{};
  bool watching_ = true;
  bool readable_ = false;    // the worker's reactor
  bool unfinished_ = false;  // the last stand-in has left work
  bool hurried_ = false;     // something was urgent, so the next tick is short
  bool probing_ = false;     // the next look comes soon, and tells whether the owner is calling now
  bool spun_ = false;        // the latest calls came at least once per `away_time`
  std::uint64_t calls_ = 0;  // the owner's, as of `sampled_at_`
  Time sampled_at_;
  Watch watch_;
};

}  // namespace weft::core

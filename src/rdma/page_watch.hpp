// Learns from userfaultfd(2) when the pages under an address are replaced: by munmap, mmap, mremap, madvise or brk, in
// any thread, through libc or not. Only MADV_GUARD_INSTALL escapes it. It owns the descriptor and a thread that reads
// it. Its caller serialises all calls.
//
// It asks for write-protection faults and protects nothing, so it gets no fault, only the events. It watches only
// private anonymous memory, since other processes can replace the pages of a file. It watches whole mappings, since
// watching a part would split one, and mremap() would then fail on it. Even so a watched mapping no longer merges
// with a new neighbour, such as the heap's next growth. So their number is bounded, far below vm.max_map_count.
//
// A thread that changes a watched mapping sleeps until the event has been read. So a PageWatch is never destroyed, and
// its thread allocates nothing and waits for no lock that is held during an allocation.
#pragma once

#include <array>
#include <boost/icl/right_open_interval.hpp>
#include <boost/icl/separate_interval_set.hpp>
#include <functional>
#include <mutex>

#include "base/clock.hpp"
#include "base/fd.hpp"

namespace weft::rdma {

// Whole pages, by address.
using Pages = boost::icl::right_open_interval<std::uintptr_t>;

class PageWatch {
 public:
  enum class Answer : std::uint8_t {
    watched,      // all changes so far have been reported, and all later ones will be
    unwatchable,  //
    in_doubt,     // another thread is changing some mapping just now
  };

  // For so long an address that was unwatchable is taken to be so still, since finding out takes about 100 us.
  static constexpr Duration refusal_time = 50ms;

  // `report` is called for changed pages, from inside the members below. `on_event` is raised when there are some to
  // report. Throws Error that says why this kernel or sandbox allows no watch.
  PageWatch(std::function<void(Pages)> report, const Signal& on_event);
  ~PageWatch() = delete;

  // The pages must be mapped, and stay so during the call. `again` says that they have been `watched` before, and no
  // change to them has been reported since. That spares a system call.
  Answer watch(Pages pages, bool again);
  void catch_up();

 private:
  using PageSet = boost::icl::separate_interval_set<std::uintptr_t, std::less, Pages>;
  struct Event {
    std::uintptr_t start, end;
    bool unmapped;  // else the mapping stays, and has lost its pages
  };

  int enrol(Pages pages) const;
  int probe(Pages pages) const;
  bool add(Pages pages);
  void forget(Pages pages);
  void read_events();

  const std::function<void(Pages)> report_;
  const Signal& on_event_;
  Fd fd_;
  PageSet watched_;  // one interval for each mapping, as it was when it was added
  PageSet refused_;
  Time refused_until_;
  Time reading_repaid_at_;  // when the time spent on reading the list of mappings will be back within its share

  // The thread holds the mutex from before it reads an event until it has put that here.
  std::mutex mutex_;
  std::array<Event, 256> events_{};
  std::size_t event_count_ = 0;  // more than fit means that anything may have changed
};

}  // namespace weft::rdma

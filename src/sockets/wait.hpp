// The one loop behind select, poll and epoll_wait: look at the rings, spin for a moment, shut their gates, and make the
// program's own call.
#pragma once

#include <climits>
#include <optional>

#include "sockets/libc.hpp"
#include "sockets/spin.hpp"

namespace weft::sockets {

// How long a call may wait; nothing for no limit.
using Limit = std::optional<Nanoseconds>;

inline Limit limit_of(int milliseconds) { return milliseconds < 0 ? Limit() : std::chrono::milliseconds(milliseconds); }
inline bool is_valid(const timespec* time) {
  return time == nullptr || (time->tv_sec >= 0 && time->tv_nsec >= 0 && Nanoseconds(time->tv_nsec) < 1s);
}
inline Limit limit_of(const timespec* time) {
  if (time == nullptr) return {};
  return std::chrono::seconds(std::min<time_t>(time->tv_sec, UINT_MAX)) + Nanoseconds(time->tv_nsec);
}
inline int to_milliseconds(Limit limit) {
  return limit ? static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(*limit).count()) : -1;
}

// A Limit, as the argument of a call.
class TimespecOf {
 public:
  explicit TimespecOf(Limit limit) : time_(to_timespec(limit.value_or(0ns))), is_set_(limit.has_value()) {}
  const timespec* get() const { return is_set_ ? &time_ : nullptr; }

 private:
  timespec time_;
  bool is_set_;
};

class Deadline {
 public:
  explicit Deadline(Limit limit) : limit_(limit), start_(limit > 0ns ? now() : 0ns) {}
  bool is_immediate() const { return limit_ == 0ns; }
  Limit left() const { return limit_ > 0ns ? std::max(*limit_ - (now() - start_), 0ns) : limit_; }
  bool has_passed() const { return left() == 0ns; }

 private:
  Limit limit_;
  Nanoseconds start_;
};

enum class Outlook : std::uint8_t {
  shut,   // no ring can bring anything
  quiet,  // one may
  ready,  // one has something to report
};

// `set` has:
//   Outlook outlook()
//   bool shut()             Keeps all gates shut, and returns false if a ring has something to report all the same.
//   void unshut(bool open)  Ends that, and may open again those that were open.
//   int collect(Limit, const sigset_t*)  Makes the program's call, and merges the rings' events into its result.
//
// The kernel is asked after the rings and every time, so neither starves the other. While a ring is ready it gets no
// mask, since it would not have let a signal in if it had known.
template <class Set>
int wait_on(Set& set, const Deadline& deadline, const sigset_t* mask, const Interruption& interruption) {
  const auto look = [&](Outlook outlook) { return set.collect(0ns, outlook == Outlook::ready ? nullptr : mask); };
  Outlook outlook = set.outlook();
  if (deadline.is_immediate()) return look(outlook);

  Spin spin(Spin::For::input, interruption);
  for (bool is_due = true; outlook != Outlook::shut; is_due = spin.ticked()) {
    if (is_due || outlook == Outlook::ready) {
      if (const int count = look(outlook); count != 0 || deadline.has_passed()) return count;
    }
    if (!spin.again()) break;
    outlook = set.outlook();
  }
  for (;;) {
    int count = 0;
    if (!set.shut()) {
      count = look(Outlook::ready);
    } else {
      count = interruption.ends_wait(mask) ? fail_with(EINTR) : set.collect(deadline.left(), mask);
    }
    set.unshut(spin.was_tried());
    if (count != 0 || deadline.has_passed()) return count;
  }
}

}  // namespace weft::sockets

// Implements TimeWait.
#include "link/datagram/time_wait.hpp"

#include <algorithm>

#include "link/datagram/congestion.hpp"

namespace weft::datagram {
namespace {

constexpr std::size_t max_time_wait = 64;
constexpr Duration first_pause = 2ms;
constexpr unsigned max_repeats = 12;
constexpr unsigned last_copies = 6;

}  // namespace

TimeWait::TimeWait(Duration peer_timeout) : longest_pause_(longest_backoff(peer_timeout)), entries_(max_time_wait) {}

TimeWait::~TimeWait() {
  for (const Entry& entry : entries_) entry.send_last_copies();
}

void TimeWait::Entry::send() const {
  if (route->room() != 0) route->send({{reset.data(), reset.size()}, reset.size(), {}});
}

// An entry that must go before it has been answered cannot wait, so it sends several copies at once.
void TimeWait::Entry::send_last_copies() const {
  for (unsigned copy = 0; due != never && copy < last_copies; ++copy) send();
}

void TimeWait::add(std::uint64_t id, std::unique_ptr<Route> route, ConstSpan reset, bool awaited, Time now) {
  if (entries_.full()) entries_.front().send_last_copies();
  entries_.push_back({id, std::move(route), {reset.begin(), reset.end()}, awaited ? now + first_pause : never});
  entries_.back().send();
  deadline_ = std::min(deadline_, entries_.back().due);
}

TimeWait::Entry* TimeWait::find(std::uint64_t id) {
  const auto found = std::find_if(entries_.begin(), entries_.end(), [id](const Entry& each) { return each.id == id; });
  return found == entries_.end() ? nullptr : &*found;
}

bool TimeWait::answer(std::uint64_t id) {
  const Entry* const entry = find(id);
  if (entry != nullptr) entry->send();
  return entry != nullptr;
}

bool TimeWait::on_peer_gone(std::uint64_t id) {
  Entry* const entry = find(id);
  if (entry != nullptr) entry->due = never;
  return entry != nullptr;
}

void TimeWait::repeat(Time now) {
  deadline_ = never;
  for (Entry& entry : entries_) {
    if (entry.due <= now) {
      entry.send();
      ++entry.repeats;
      const Duration pause = std::min(first_pause * (1 << entry.repeats), longest_pause_);
      entry.due = entry.repeats == max_repeats ? never : now + pause;
    }
    deadline_ = std::min(deadline_, entry.due);
  }
}

}  // namespace weft::datagram

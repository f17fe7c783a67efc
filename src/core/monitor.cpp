// Implements Monitor.
#include "core/monitor.hpp"

#include <algorithm>

#include "core/worker.hpp"

namespace weft::core {

Monitor::Monitor(Worker& worker, Reactor& keepers, Duration longest_tick)
    : worker_(worker),
      sleep_(worker.reactor().sleep()),
      longest_tick_(longest_tick),
      next_look_(after(shortest_tick)),
      sampled_at_(Clock::now()),
      watch_(keepers, worker.reactor().fd(), EPOLLIN, [this](std::uint32_t) { readable_ = true; }) {}

Time Monitor::plan() {
  // What the owner watches itself, or has been told of, would only wake the keeper again and again.
  const bool watch = sleep_.on_duty() ? !unfinished_ : !(sleep_.asleep() || sleep_.wants_attention());
  // An epoll descriptor never hangs up. Leaving it in the set spares adding it again, which could fail.
  if (std::exchange(watching_, watch) != watch) watch_.set(watch ? EPOLLIN : EPOLLHUP);
  if (sleep_.holds_output()) next_look_ = std::min(next_look_, after(shortest_tick));
  return watch ? std::min(next_look_, sleep_.next_timer()) : next_look_;
}

void Monitor::look(Time now) {
  const bool requested = sleep_.take_keeper_request();
  const bool due = std::exchange(readable_, false) || requested || (watching_ && now >= sleep_.next_timer());
  if (!due && now < next_look_) return;
  const bool held_output = sleep_.take_held_output();
  if (sleep_.asleep()) {
    probing_ = unfinished_ = false;
    return look_again(now);
  }
  if (sleep_.on_duty()) {
    if (due || held_output || unfinished_) return stand_in();
    return look_again(now);
  }
  // If the owner has just relieved a keeper that had work, it may well leave again.
  const bool retry = std::exchange(unfinished_, false);
  hurried_ = retry || hurried_ || due || held_output;
  if (due) sleep_.request_attention();
  const Owner owner = find_owner(now, due, retry);
  probing_ = owner == Owner::unknown || owner == Owner::pausing;
  if (owner == Owner::away) return stand_in();
  if (owner == Owner::present) return look_again(now);
  next_look_ = owner == Owner::pausing ? sampled_at_ + shortest_tick : now + away_time;
}

// A count of calls that has risen since the last tick says little about now, so after a long tick a second look
// follows at once. Short ticks, which are frequent, go without it if they can.
Monitor::Owner Monitor::find_owner(Time now, bool due, bool retry) {
  const Duration gap = now - sampled_at_;
  if (gap < away_time) return Owner::unknown;
  const std::uint64_t total = sleep_.calls();
  const std::uint64_t calls = total - std::exchange(calls_, total);
  const Guard::Place place = worker_.guard().sample_owner();
  if (calls == 0) {
    // A burst of posts must keep its batches whole, and a spinner has probably only lost its core. Neither reads
    // input, so they get one short tick and no more.
    const bool busy = !retry && (spun_ || place != Guard::Place::unseen);
    return busy && gap < shortest_tick ? Owner::pausing : Owner::away;
  }
  sampled_at_ = now;
  spun_ = static_cast<std::int64_t>(calls) >= gap / away_time;
  if (place == Guard::Place::inside) return Owner::present;
  const bool steady = spun_ && gap <= 2 * shortest_tick;
  // An application that sleeps on the worker's descriptor is woken by input without the keeper.
  return probing_ || due || steady || sleep_.watched() ? Owner::present : Owner::unknown;
}

void Monitor::stand_in() {
  const Worker::StandIn result = worker_.stand_in();
  const Time now = Clock::now();
  calls_ = sleep_.calls();
  sampled_at_ = now;
  spun_ = false;
  unfinished_ = result != Worker::StandIn::idle;
  if (!unfinished_) return look_again(now);
  const bool give_way = result == Worker::StandIn::owner_has_it || worker_.guard().has_waiters();
  next_look_ = give_way ? now + away_time : now;
}

void Monitor::look_again(Time now) {
  tick_ = std::exchange(hurried_, false) ? shortest_tick : std::min(2 * tick_, longest_tick_);
  // The longest ticks lie on a grid, so that one wake-up serves all the idle workers.
  next_look_ = tick_ == longest_tick_ ? now + tick_ - (now.time_since_epoch() % tick_) : now + tick_;
}

}  // namespace weft::core

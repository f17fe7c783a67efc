#include "core/keeper.hpp"

#include <algorithm>

#include "base/thread.hpp"
#include "core/engine.hpp"

namespace weft {
namespace {

// A steady tick of 1 ms costs several percent of a core, so it doubles while nothing is urgent. It takes two of the
// longest to notice that the owner has gone, which leaves half of the 100 ms within which a death must be seen.
constexpr Duration shortest_tick = 1ms;
constexpr Duration longest_tick = 25ms;

}  // namespace

Keeper::Keeper(Engine& engine)
    : engine_(engine),
      // Peers that share a short peer_timeout must get their pings answered within it.
      longest_tick_(std::clamp(engine.settings.duration("peer_timeout") / 10, shortest_tick, longest_tick)),
      thread_(start_thread("weft-keeper", [this] { run(); })) {}

Keeper::~Keeper() {
  stop_ = true;
  engine_.reactor.keeper_signal_.raise();
  thread_.join();
}

void Keeper::run() {
  engine_.guard_.try_to_lighten();
  Reactor& reactor = engine_.reactor;
  Duration tick = shortest_tick;
  std::uint64_t turns = 0;
  Time now = Clock::now();
  Time owner_seen = now;
  Time rest_until{};
  bool standing_in = false;
  bool asked = false;

  while (!stop_) {
    // What the owner watches itself, or has been told of, would only wake this thread again and again.
    const bool watch = standing_in || !(reactor.owner_asleep_ || reactor.wants_attention());
    Time wake = now + (asked ? shortest_tick : tick);
    // Stored before the two loads below: see Reactor::note_tail() and Timer::set().
    reactor.keeper_wakes_ = wake;
    if (reactor.tail_) wake = std::min(wake, now + shortest_tick);
    if (watch) wake = std::min(wake, reactor.next_timer_.load());
    const auto [signalled, readable] = sleep_on(reactor.keeper_signal_.fd(), watch ? reactor.fd() : -1, wake);
    if (signalled) reactor.keeper_signal_.clear();

    now = Clock::now();
    const bool hurried = reactor.tail_.exchange(false) || signalled;
    tick = hurried ? shortest_tick : std::min(2 * tick, longest_tick_);
    const std::uint64_t latest = engine_.turns_.load(std::memory_order_relaxed);
    if (std::exchange(turns, latest) != latest || reactor.owner_asleep_) owner_seen = now;
    standing_in = now - owner_seen >= shortest_tick;
    const bool due = !reactor.owner_asleep_ && (readable || now >= reactor.next_timer());
    if (!standing_in && due) reactor.ask_attention();
    // An owner that was asked just before it left is found out by the next two short ticks.
    asked = !standing_in && (due || (asked && reactor.wants_attention()));
    if (!standing_in) rest_until = {};
    // Whatever an absent owner's worker has to do wakes this thread, so between such times the guard is left alone.
    if (standing_in && (due || hurried || now >= rest_until)) {
      const bool idle = stand_in(turns);
      now = Clock::now();
      rest_until = idle ? now + Engine::longest_sleep : now;
      if (!idle) tick = shortest_tick;
    }
  }
}

// Works until there is nothing left to do, or returns false because the owner is back.
bool Keeper::stand_in(std::uint64_t turns) {
  while (engine_.stand_in()) {
    if (stop_ || engine_.guard_.owner_waits() || engine_.turns_.load(std::memory_order_relaxed) != turns) return false;
  }
  return true;
}

}  // namespace weft

// Implements Sweeper.
#include "core/sweeper.hpp"

#include <algorithm>

namespace weft::core {
namespace {

// About what it costs to remember a peer, which the worker must while it holds a message of that peer's.
constexpr std::uint64_t session_cost = 4096;
// The most that `unexpected_limit` can be set to.
constexpr std::uint64_t max_growth = std::uint64_t{1} << 40;

}  // namespace

// With an expiry the user has seen to them, and needs no warning.
Sweeper::Sweeper(const Settings& settings, Resources& resources, PeerTable& peers, bool warns,
                 std::function<void(const Visitor&)> for_each_mailbox)
    : resources_(resources),
      peers_(peers),
      for_each_mailbox_(std::move(for_each_mailbox)),
      expiry_(settings.duration("message_expiry")),
      long_(std::clamp<Duration>(resources.peer_timeout, 1s, 30s)),
      much_(std::max<std::uint64_t>(resources.credit.limit / 16, 1024 * 1024)),
      grows_(settings.flag("unexpected_growth")),
      warns_of_orphans_(warns && expiry_ == forever),
      warns_of_unhandled_(warns),
      warns_of_unreceived_(warns && expiry_ == forever) {
  resources.hold_clock.set_sweep(std::min<Duration>(expiry_ / 8, 500ms), [this] { return sweep(); });
  peers.on_orphans([this] { check_orphans(); });
}

bool Sweeper::sweep() {
  any_held_ = false;
  for_each_mailbox_([this](Mailbox& mailbox) { sweep(mailbox); });
  const SleepState& sleep = resources_.reactor.sleep();
  const std::uint64_t calls = sleep.calls();
  const bool owner_waits = std::exchange(calls_, calls) != calls || sleep.watched();
  if (!grows_ || !resources_.credit.has_refused) return any_held_;
  CreditPool& pool = resources_.credit;
  while (owner_waits && !relieve_senders() && pool.limit < max_growth) {
    pool.grow();
    resources_.log.info("a peer is stuck at WEFT_UNEXPECTED_LIMIT, which grows to {}", size_text(pool.limit));
  }
  return true;
}

// A program that keeps calling or sleeps on the worker, and yet takes nothing from a peer that is at the limit, may be
// waiting for a later message of that peer's. One that computes, or is only slow, goes on holding its senders back.
bool Sweeper::relieve_senders() {
  const auto is_stuck = [this](const Arrival& message) {
    return std::min(age(message), resources_.hold_clock.age(message.conversation.last_taken())) > Duration::zero();
  };
  CreditPool& pool = resources_.credit;
  bool any_left = false;
  bool needs_room = false;
  const auto relieve = [&](Arrival& message) {
    pool.has_refused = false;
    if (is_stuck(message)) message.inbox.fetch(message);
    // More room would not help a lack of memory, and no one message may drive the limit up.
    needs_room = needs_room || (pool.has_refused && message.size <= pool.peer_limit());
    any_left = any_left || Inbox::wants_fetching(message);
  };
  for_each_mailbox_([&](Mailbox& mailbox) {
    for (const Space space : {Space::tagged, Space::untagged}) {
      for (Arrival& message : mailbox.matcher().unexpected(space).messages()) {
        if (Inbox::wants_fetching(message)) relieve(message);
      }
    }
  });
  pool.has_refused = any_left;
  return !needs_room;
}

void Sweeper::sweep(Mailbox& mailbox) {
  const bool watches_unhandled = warns_of_unhandled_ && mailbox.has_message_handlers();
  if (mailbox.holds_undelivered()) {
    try {
      mailbox.deliver_held();
    } catch (const std::bad_alloc&) {
      any_held_ = true;
    }
  }
  if (watches_unhandled && !mailbox.unhandled().empty()) check_unhandled(mailbox);
  expire(mailbox);
  for (List<Arrival>* const held : {&mailbox.unhandled(), &mailbox.matcher().unexpected(Space::tagged).messages(),
                                    &mailbox.matcher().unexpected(Space::untagged).messages()}) {
    if (held->empty()) continue;
    any_held_ = any_held_ || expiry_ != forever || warns_of_unhandled_ || warns_of_unreceived_;
    if (!warns_of_unreceived_ || age(held->front()) < long_) continue;
    const std::uint64_t bytes = peers_.counters().unexpected_bytes;
    if (bytes < much_) continue;
    warns_of_unreceived_ = false;
    resources_.log.warn(
        "{} KiB of messages are held that nobody has taken, the oldest (tag or handler {}) for over {} s. If they are "
        "not wanted, call Peer::discard() or set WEFT_MESSAGE_EXPIRY",
        bytes / 1024, held->front().tag, long_ / 1s);
  }
}

void Sweeper::expire(Mailbox& mailbox) {
  const auto expire_in = [this](List<Arrival>& held, auto remove) {
    for (; !held.empty() && age(held.front()) >= expiry_; ++expired_) {
      Arrival& message = held.front();
      remove(message);
      message.inbox.discard(message);
    }
  };
  for (const Space space : {Space::tagged, Space::untagged}) {
    UnexpectedQueue& unexpected = mailbox.matcher().unexpected(space);
    expire_in(unexpected.messages(), [&](Arrival& message) { unexpected.remove(message); });
  }
  expire_in(mailbox.unhandled(), [](Arrival& message) { message.unlink(); });
}

// The program has set other handlers, so this one is probably not going to come.
void Sweeper::check_unhandled(Mailbox& mailbox) {
  const Arrival& oldest = mailbox.unhandled().front();
  std::uint64_t bytes = 0;
  for (const Arrival& each : mailbox.unhandled()) bytes += each.cost;
  const bool stalls_its_peer = bytes >= much_ || bytes >= resources_.credit.limit + (credit_floor / 2);
  if (age(oldest) < long_ && !stalls_its_peer) return;
  warns_of_unhandled_ = warns_of_unreceived_ = false;
  resources_.log.warn(
      "{} calls handler {}, which is not set. Such messages are held, and in the end hold up all that their sender "
      "sends. Set it or Worker::on_unknown_message(), or set WEFT_MESSAGE_EXPIRY",
      oldest.conversation.session().profile().name, oldest.tag);
}

void Sweeper::check_orphans() {
  if (!warns_of_orphans_) return;
  std::uint64_t bytes = 0;
  std::size_t count = 0;
  for (const Conversation& each : peers_.past()) {
    if (each.arrivals() == 0 || each.mailbox().closed()) continue;
    bytes += each.unexpected_bytes();
    ++count;
  }
  if (bytes + (count * session_cost) < much_) return;
  warns_of_orphans_ = warns_of_unreceived_ = false;
  resources_.log.warn(
      "{} KiB of messages from {} peer(s) that have gone are held, and count against WEFT_UNEXPECTED_LIMIT. If they "
      "are not wanted, call Peer::discard() when a peer leaves, or set WEFT_MESSAGE_EXPIRY",
      bytes / 1024, count);
}

}  // namespace weft::core

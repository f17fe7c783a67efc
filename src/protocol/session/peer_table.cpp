// Implements PeerTable.
#include "protocol/session/peer_table.hpp"

#include <algorithm>
#include <bit>

namespace weft {
namespace {

// Peers that have gone keep their explanation and counters until this many more have, which bounds the memory of a
// server whose clients come and go.
constexpr std::size_t remembered_peers = 1024;

void add_counters(Counters& sum, const Counters& more) {
  using Fields = std::array<std::uint64_t, sizeof(Counters) / sizeof(std::uint64_t)>;
  auto fields = std::bit_cast<Fields>(sum);
  std::ranges::transform(fields, std::bit_cast<Fields>(more), fields.begin(), std::plus());
  sum = std::bit_cast<Counters>(fields);
}

}  // namespace

PeerTable::PeerTable(Resources& resources, std::shared_ptr<Mailbox> mailbox)
    : resources_(resources),
      mailbox_(std::move(mailbox)),
      forgotten_(resources, *this, mailbox_),
      tick_(resources.reactor, [this] { tick(); }) {
  forgotten_.paths().close();
  forgotten_.quiescence().reach();
  forgotten_.main().end(Errc::peer_failed, "it left so long ago that the worker has forgotten how");
  forgotten_.profile().name = "a former peer";
}

Session& PeerTable::add(std::shared_ptr<Mailbox> mailbox) {
  if (!resources_.scheduler.stepping()) pump();
  if (!mailbox) mailbox = mailbox_;
  auto entry = std::make_unique<Entry>(resources_, *this, std::move(mailbox));
  Session& session = entry->session;
  sessions_.emplace(&session, std::move(entry));
  return session;
}

Conversation& PeerTable::forgotten(PeerRef peer) {
  forgotten_.main().stand_for(peer);
  return forgotten_.main();
}

Session* PeerTable::former(std::uint64_t worker) const {
  const auto found = std::ranges::find_if(past_, [worker](const Conversation& each) {
    return each.number() == 0 && each.arrivals() != 0 && each.session().profile().worker == worker;
  });
  return found != past_.end() ? &found->session() : nullptr;
}

Statistics PeerTable::statistics() const {
  Statistics sum = forgotten_statistics_;
  for (const auto& [session, entry] : sessions_) entry->session.add_to(sum);
  return sum;
}

Counters PeerTable::counters() const {
  Counters sum = forgotten_counters_;
  for (const auto& [session, entry] : sessions_) add_counters(sum, session->counters());
  return sum;
}

// Of the sessions that are dialling or open. `visit` may end the conversation that it is given.
template <class F>
void PeerTable::for_each_conversation(F visit) {
  for (auto next = live_.begin(); next != live_.end();) {
    Session& session = (next++)->session;
    session.numbered().for_each_live(visit);
    visit(session.main());
  }
}

void PeerTable::flush_all(Operation& whole) {
  whole.stage = Operation::Stage::waiting;
  whole.parts = 1;  // so that it does not finish before all parts are there
  Operation* part = nullptr;
  try {
    for_each_conversation([&](Conversation& conversation) {
      if (conversation.state() == Conversation::State::offered) return;
      part = &conversation.make(Operation::Kind::flush);
      part->held = false;
      part->whole = &whole;
      conversation.add_barrier(*part);
      part = nullptr;
      ++whole.parts;
    });
  } catch (const std::bad_alloc&) {
    if (part != nullptr) resources_.operations.destroy(*part);
    return resources_.operations.finish_part(whole, Errc::out_of_resources);
  }
  resources_.operations.finish_part(whole, std::exchange(unobserved_, no_error));
}

void PeerTable::cancel_flush_all(Operation& whole, Errc reason) {
  whole.error = reason;
  ++whole.parts;  // so that it outlives the search for its parts
  const auto its_part = [&whole](const Operation& part) {
    return part.kind == Operation::Kind::flush && part.whole == &whole;
  };
  for_each_conversation([&](Conversation& conversation) {
    conversation.session().completer().cancel_all(conversation, its_part, reason);
  });
  resources_.operations.finish_part(whole, reason);
}

void PeerTable::keep_if_unobserved(const Operation& operation) {
  if (operation.error == no_error || operation.peer.slot == nullptr) return;
  Conversation& conversation = resolve(operation.peer);
  if (!conversation.ended()) return conversation.keep_if_unobserved(operation, operation.error);
  if (unobserved_ == no_error && is_unobserved_failure(operation, operation.error)) unobserved_ = operation.error;
}

void PeerTable::withdraw(CachedRegion& region) {
  for (const PeerRef mapper : region.mappers) resolve(mapper).session().responder().on_unmap(region);
  for (auto next = live_.begin(); region.streams != 0 && next != live_.end(); ++next) {
    next->session.responder().withdraw(region);
  }
}

// Those that were never used too: a callback that is dropped may still post to one.
void PeerTable::end_all(std::string_view cause) {
  for (const auto& [session, entry] : sessions_) {
    entry->session.end(Errc::peer_closed, cause);
    entry->session.quiescence().finish_all(Errc::cancelled);
  }
}

void PeerTable::activate(Session& session) {
  Entry& entry = *sessions_.at(&session);
  if (!entry.is_linked()) live_.push_back(entry);
  all_ended_ = false;
}

void PeerTable::dial(Session& session) {
  connector_->dial(session);
  activate(session);
}

void PeerTable::opened(Session& session) {
  activate(session);
  if (!tick_.pending() && resources_.peer_timeout != forever) {
    tick_.set(after(resources_.peer_timeout / Keepalive::ticks_per_timeout));
  }
}

void PeerTable::tick() {
  for (auto next = live_.begin(); next != live_.end();) (next++)->session.tick();
  if (!live_.empty()) tick_.set(after(resources_.peer_timeout / Keepalive::ticks_per_timeout));
}

void PeerTable::ended(Conversation& conversation) {
  if (unobserved_ == no_error) unobserved_ = conversation.unobserved();
  if (conversation.number() == 0) {
    sessions_.at(&conversation.session())->unlink();
    all_ended_ = live_.empty();
    connector_->forget(conversation.session());
  } else if (conversation.error() == Errc::unreachable) {
    connector_->forget_places(conversation.session());
  }
  past_.push_back(conversation);
  if (conversation.arrivals() != 0 && on_orphans_) on_orphans_();
  if (++past_count_ <= remembered_peers) return;
  // More than one, so that a peer whose messages still wait to be received does not hold up those behind it.
  tries_to_forget_ += 3;
  resources_.scheduler.schedule(*this);
}

// Between steps, and at the end of one, no link is delivering to a session, so it is safe to destroy one.
Scheduler::Task::Turn PeerTable::pump() {
  for (; tries_to_forget_ != 0 && past_count_ > remembered_peers; --tries_to_forget_) {
    Conversation& oldest = past_.front();
    past_.pop_front();
    if (forget(oldest)) {
      --past_count_;
    } else {
      past_.push_back(oldest);
    }
  }
  tries_to_forget_ = 0;
  return {0, false};
}

bool PeerTable::forget(Conversation& conversation) {
  Session& session = conversation.session();
  if (conversation.number() != 0) return session.numbered().remove(conversation);
  if (conversation.arrivals() != 0 || conversation.end_unheard() || !session.numbered().empty() ||
      !session.quiescence().reached()) {
    return false;
  }
  session.add_to(forgotten_statistics_);
  add_counters(forgotten_counters_, session.counters());
  sessions_.erase(&session);
  return true;
}

}  // namespace weft

// A worker's sessions: making and forgetting them, their turns to send, and their pulse.
#include <bit>

#include "protocol/session.hpp"

namespace weft {
namespace {

// Peers that have gone keep their explanation and counters until this many more have, which bounds the memory of a
// server whose clients come and go.
constexpr std::size_t remembered_peers = 1024;

void add(Counters& sum, const Counters& more) {
  using Fields = std::array<std::uint64_t, sizeof(Counters) / sizeof(std::uint64_t)>;
  auto fields = std::bit_cast<Fields>(sum);
  std::ranges::transform(fields, std::bit_cast<Fields>(more), fields.begin(), std::plus());
  sum = std::bit_cast<Counters>(fields);
}

}  // namespace

Session& Hub::add_session() {
  PeerSlot* seat = nullptr;
  // Two tries, so that one whose messages still wait to be received does not hold up those behind it.
  for (int tries = 0; tries < 2 && seat == nullptr && past_.size() > remembered_peers; ++tries) {
    PeerSlot* const oldest = past_.front();
    past_.pop_front();
    if (oldest->session->arrivals_ == 0) {
      add(forgotten_counters_, oldest->session->counters());
      seat = oldest;
    } else {
      past_.push_back(oldest);
    }
  }
  if (seat == nullptr) seat = seats_.emplace_back(new PeerSlot{*this}).get();
  // The stand-in for forgotten peers comes first, so real ids start at 1.
  return seat->session.emplace(*this, *seat, next_peer_id_++);
}

Session& Hub::resolve_slowly(PeerRef peer) {
  if (peer.seat->session->id_ == peer.id) return resolve(peer.seat->session->alias_);
  // It takes the stale id, so that outcomes still compare equal to the caller's handle.
  Session& forgotten = *seats_.front()->session;
  forgotten.id_ = peer.id;
  return forgotten;
}

Session* Hub::former(std::uint64_t worker) const {
  for (PeerSlot* const seat : past_) {
    if (seat->session->profile.worker == worker && seat->session->arrivals_ != 0) return &*seat->session;
  }
  return nullptr;
}

void Hub::merge(Session& duplicate, Session& session) {
  std::vector<Operation*> directed;
  for_each_receive([&](Operation& receive) {
    if (receive.peer.id == duplicate.id_) directed.push_back(&receive);
  });
  for (Operation* const receive : directed) {
    Queues& mine = queues(receive->space);
    (receive->kind == Operation::Kind::watch ? mine.watches : mine.posted).remove(*receive);
    receive->peer = session.ref();
    post_slowly(*receive, &session);
  }
  session.adopt(duplicate);
  parted(duplicate);
}

void Hub::opened(Session& session) {
  if (!pulse_.pending() && peer_timeout_ != forever) pulse_.set(after(peer_timeout_ / Session::pulses_per_timeout));
  ++events_;
  if (peer_subscription_.listener != nullptr && !shutting_down_) {
    emit(peer_subscription_, session.ref(), no_error, nullptr);
  }
}

void Hub::ended(Session& session, bool was_open) {
  for_each_receive([&](Operation& receive) {
    if (receive.peer.id == session.id_) cancel_receive(receive, session.error_);
  });
  ++events_;
  if (was_open && peer_subscription_.listener != nullptr && !shutting_down_) {
    emit(peer_subscription_, session.ref(), session.error_, nullptr);
  }
  if (unobserved_ == no_error) unobserved_ = session.unobserved_;
  past_.push_back(&session.seat_);
  parted(session);
}

void Hub::subscribe_peers(Subscription subscription) {
  peer_subscription_ = subscription;
  for (const Session& session : sessions_) {
    if (session.state_ == Session::State::open) emit(subscription, session.ref(), no_error, nullptr);
  }
}

std::size_t Hub::pump_scheduled() {
  std::size_t work = 0;
  List<Session> batch;
  batch.swap(scheduled_);
  while (!batch.empty()) {
    Session& session = batch.front();
    const std::size_t did = session.pump();
    session.Hook<>::unlink();
    if (session.state_ == Session::State::open && (did != 0 || session.blocked_)) scheduled_.push_back(session);
    work += did;
  }
  if (std::exchange(untidy_, false)) spent_channels_.clear();
  return work;
}

void Hub::check_pulses() {
  for_each_receive([this](Operation& receive) {
    if (receive.peer.id != 0) resolve(receive.peer).awaited_ = true;
  });
  for (auto next = sessions_.begin(); next != sessions_.end();) (next++)->check_pulse();
  if (!sessions_.empty()) pulse_.set(after(peer_timeout_ / Session::pulses_per_timeout));
}

Counters Hub::counters() const {
  Counters sum = forgotten_counters_;
  sum.drops += drops_;
  for (const auto& seat : seats_) add(sum, seat->session->counters());
  return sum;
}

}  // namespace weft

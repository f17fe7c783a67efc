// The life of an operation: finishing, cancelling, letting go, and the list of those whose listeners are due.
#include "protocol/hub.hpp"

#include "protocol/session.hpp"

namespace weft {

using Kind = Operation::Kind;
using Stage = Operation::Stage;

Hub::Hub(const Options& options)
    : settings(options),
      log(settings.log()),
      payloads_({.max_blocks_per_chunk = 256, .largest_required_pool_block = 2 * max_active_payload}),
      eager_limit_(settings.number("eager_limit")),
      peer_timeout_(settings.duration("peer_timeout")),
      credit_pool_{.limit = settings.number("unexpected_limit")},
      copy_room_(static_cast<std::int64_t>(settings.number("copy_limit"))),
      pulse_(reactor, [this] { check_pulses(); }) {
  Session& forgotten = add_session();
  forgotten.state_ = Session::State::ended;
  forgotten.error_ = Errc::peer_failed;
  forgotten.profile.name = "a former peer";
  forgotten.cause_ = "it left so long ago that the worker has forgotten how";
}

Hub::~Hub() = default;

void Hub::finish_slowly(Operation& operation) {
  if (operation.extras) {
    copy_room_ += static_cast<std::int64_t>(operation.extras->copy_size);
    operation.extras.reset();
  }
  operation.done.store(true, std::memory_order_release);
  if (operation.listener != nullptr) {
    make_ready(operation);
    if (operation.kind == Kind::portion) finish_part(*operation.whole, no_error);
  } else if (!operation.held) {
    dispose(operation);
  }
}

void Hub::make_ready(Operation& operation) {
  ready_.push_back(operation);
  ++ready_added_;
  if (!stepping_) reactor.nudge();
}

// Ends a finished operation that nobody will look at, and keeps its failure for the next flush.
void Hub::dispose(Operation& operation) {
  const Kind kind = operation.kind;
  if (kind == Kind::flush && operation.whole != nullptr) {
    finish_part(*operation.whole, operation.error);
  } else if (kind >= Kind::send && kind <= Kind::atomic && operation.error != Errc::cancelled) {
    Session& session = resolve(operation.peer);
    Errc& unobserved = session.state_ == Session::State::ended ? unobserved_ : session.unobserved_;
    if (unobserved == no_error) unobserved = operation.error;
  }
  operations_.destroy(&operation);
}

void Hub::finish_part(Operation& whole, Errc error) {
  if (whole.error == no_error) whole.error = error;
  if (--whole.parts != 0 || whole.stage != Stage::waiting) return;
  whole.unlink();
  finish(whole, whole.error);
}

void Hub::emit(Subscription subscription, PeerRef peer, Errc error, Arrival* arrival) {
  Operation& event = make(Kind::event);
  event.held = false;
  event.peer = peer;
  event.arrival = arrival;
  event.listener = subscription.listener;
  event.context = subscription.context;
  finish(event, error);
}

Operation& Hub::finished_event(PeerRef peer) {
  Operation& event = make(Kind::event);
  event.peer = peer;
  event.arrival = nullptr;
  finish(event, no_error);
  return event;
}

Subscription Hub::listen(Operation& operation, Subscription subscription) {
  if (shutting_down_) return subscription;
  const Subscription former =
      operation.listener != nullptr ? Subscription{operation.listener, operation.context} : Subscription{};
  operation.listener = subscription.listener;
  operation.context = subscription.context;
  if (operation.stage == Stage::finished && !operation.is_linked()) make_ready(operation);
  return former;
}

Subscription Hub::start_running(Operation& operation) {
  operation.unlink();
  operation.running = true;
  return {std::exchange(operation.listener, nullptr), operation.context};
}

void Hub::ran(Operation& operation) {
  operation.running = false;
  if (operation.kind == Kind::event && operation.arrival != nullptr) {
    Arrival& message = *std::exchange(operation.arrival, nullptr);
    if (message.body == Arrival::Body::remote && !message.claimed) ++message.session.counters_.drops;
    message.session.let_go(message);
  }
  if (!operation.held && operation.listener == nullptr) operations_.destroy(&operation);
}

void Hub::cancel(Operation& operation, Errc reason) {
  if (operation.stage == Stage::finished) return;
  if (operation.kind <= Kind::watch) return cancel_receive(operation, reason);
  if (operation.kind != Kind::flush_all) return resolve(operation.peer).cancel(operation, reason);
  // The last part to go finishes the whole, which may then be destroyed; so only its address is compared.
  operation.error = reason;
  const auto its_part = [whole = &operation](const Operation& part) {
    return part.kind == Kind::flush && part.whole == whole;
  };
  for (Session& session : sessions_) session.cancel_all(its_part, reason);
}

void Hub::cancel_if(const std::function<bool(const Operation&)>& chosen) {
  for_each_receive([&](Operation& receive) {
    if (chosen(receive)) cancel(receive);
  });
  // Cancelling one of these may finish others, so each search starts afresh.
  for (List<Operation>* const list : {&wholes_, &landing_}) {
    for (auto found = std::ranges::find_if(*list, chosen); found != list->end();
         found = std::ranges::find_if(*list, chosen)) {
      cancel(*found);
    }
  }
  for (Session& session : sessions_) session.cancel_all(chosen, Errc::cancelled);
}

void Hub::cancel_after(Operation& operation, Duration limit) {
  if (operation.stage == Stage::finished) return;
  operation.more().timeout.emplace(reactor, [this, &operation] { cancel(operation, Errc::timed_out); });
  operation.extras->timeout->set(after(std::max(limit, Duration::zero())));
}

Subscription Hub::release_slowly(Operation& operation) {
  cancel(operation);
  operation.unlink();
  Subscription uncalled;
  if (operation.listener != nullptr) uncalled = {std::exchange(operation.listener, nullptr), operation.context};
  operation.held = false;
  if (!operation.running) operations_.destroy(&operation);
  return uncalled;
}

void Hub::abandon(Operation& operation) {
  operation.held = false;
  if (operation.stage == Stage::finished && operation.listener == nullptr && !operation.running) dispose(operation);
}

Operation& Hub::flush_all() {
  Operation& whole = make(Kind::flush_all);
  whole.stage = Stage::waiting;
  whole.parts = 1;
  wholes_.push_back(whole);
  for (Session& session : sessions_) {
    Operation& part = session.make(Kind::flush);
    part.held = false;
    part.whole = &whole;
    ++whole.parts;
    session.add_barrier(part);
  }
  finish_part(whole, std::exchange(unobserved_, no_error));
  return whole;
}

void Hub::begin_shutdown() {
  shutting_down_ = true;
  for_each_receive([this](Operation& receive) { cancel(receive); });
  while (!wholes_.empty()) cancel(wholes_.front());
  while (!landing_.empty()) cancel(landing_.front());

  // Nobody will take what has arrived. Letting it go frees its senders, which may be closing too.
  for (Queues& each : queues_) {
    while (Arrival* const message = each.unexpected.find({.ignore = ~std::uint64_t{0}})) {
      each.unexpected.remove(*message);
      discard(*message);
    }
  }
  unhandled_.clear_and_dispose([this](Arrival* message) { discard(*message); });
  for (Operation& event : ready_) {
    if (event.kind == Kind::event && event.arrival != nullptr) discard(*std::exchange(event.arrival, nullptr));
  }

  for (auto next = sessions_.begin(); next != sessions_.end();) {
    Session& session = *next++;
    session.cancel_all([](const Operation& each) { return each.held || each.kind == Kind::get; }, Errc::cancelled);
    session.start_leaving("this worker is being destroyed");
  }
}

std::vector<Subscription> Hub::end_shutdown() {
  // Those that were never used too: a listener that is dropped may still post to one.
  for (const auto& seat : seats_) seat->session->end(Errc::peer_closed, "this worker has been destroyed");
  spent_channels_.clear();
  std::vector<Subscription> uncalled;
  while (!ready_.empty()) {
    Operation& operation = ready_.front();
    uncalled.push_back(start_running(operation));
    ran(operation);
  }
  return uncalled;
}

}  // namespace weft

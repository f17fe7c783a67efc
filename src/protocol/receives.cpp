// Posting receives, probing and claiming, and handing active messages to their handlers.
#include "protocol/session.hpp"

namespace weft {
namespace {

using Kind = Operation::Kind;
using Stage = Operation::Stage;

void report(Operation& watch, const Arrival& message) {
  watch.tag = message.tag;
  watch.size = message.size;
  watch.data = message.data;
  watch.has_data = (message.flags & message_flag::has_data) != 0;
  watch.peer = message.peer;
}

}  // namespace

void Hub::post_slowly(Operation& receive, Session* from) {
  Queues& mine = queues(receive.space);
  receive.stage = Stage::posted;
  while (Arrival* const message = mine.unexpected.find(pattern_of(receive))) {
    if (receive.kind == Kind::watch) {
      report(receive, *message);
      return finish(receive, no_error);
    }
    mine.unexpected.remove(*message);
    if (receive.kind == Kind::receive) return message->session.take(*message, receive);
    Operation& portion = carve(receive, message->size);
    const bool full = receive.stage != Stage::posted;
    message->session.take(*message, portion);
    if (full) return;
  }
  (receive.kind == Kind::watch ? mine.watches : mine.posted).add(receive);
  if (from == nullptr) return;
  if (from->state_ == Session::State::ended) return cancel_receive(receive, from->error_);
  from->wake_dialler();
}

Operation& Hub::receive_many(const Selector& selector, Span buffer, std::size_t min_free, Subscription subscription,
                             const std::array<std::uint64_t, 3>& user) {
  Operation& whole = prepare(Kind::receive_many, selector);
  whole.cursor = Cursor(buffer.data(), buffer.size());
  whole.match.min_free = std::max<std::size_t>(min_free, 1);
  whole.parts = 0;
  whole.user = user;
  whole.listener = subscription.listener;
  whole.context = subscription.context;
  post(whole, selector.from);
  return whole;
}

Operation& Hub::carve(Operation& whole, std::size_t size) {
  Operation& portion = make(Kind::portion);
  portion.held = false;
  portion.space = whole.space;
  portion.whole = &whole;
  portion.user = whole.user;
  portion.listener = whole.listener;
  portion.context = whole.context;
  portion.match.start = whole.cursor.run().data();
  portion.match.capacity = std::min(size, whole.cursor.left());
  portion.cursor = Cursor(portion.match.start, portion.match.capacity);
  whole.cursor.advance(portion.match.capacity);
  ++whole.parts;
  if (whole.cursor.left() < whole.match.min_free) exhaust(whole);
  return portion;
}

void Hub::exhaust(Operation& whole) {
  queues(whole.space).posted.remove(whole);
  whole.stage = Stage::waiting;
  wholes_.push_back(whole);
}

Operation& Hub::watch(const Selector& selector) {
  Operation& watch = prepare(Kind::watch, selector);
  post_slowly(watch, selector.from);
  return watch;
}

Arrival* Hub::probe(const Selector& selector) {
  return queues(selector.space)
      .unexpected.find({selector.tag, selector.ignore, selector.from != nullptr ? selector.from->id_ : 0});
}

Arrival* Hub::claim(const Selector& selector) {
  Arrival* const message = probe(selector);
  if (message != nullptr) queues(selector.space).unexpected.remove(*message);
  return message;
}

void Hub::claim(Arrival& active) {
  if (std::exchange(active.claimed, true)) fail(Errc::invalid_argument, "claim: the message has been claimed already");
  ++active.holders;
}

Operation& Hub::receive(Arrival& claimed, Pieces buffers) {
  Operation& receive = make(Kind::receive);
  receive.space = claimed.space;
  receive.set_buffers(buffers);
  claimed.session.take(claimed, receive);
  return receive;
}

void Hub::discard(Arrival& claimed) {
  ++claimed.session.counters_.drops;
  claimed.session.let_go(claimed);
}

void Hub::cancel_receive(Operation& receive, Errc reason) {
  if (receive.kind == Kind::receive_many) {
    if (receive.stage == Stage::posted) exhaust(receive);
    ++receive.parts;
    for (auto next = landing_.begin(); next != landing_.end();) {
      Operation& each = *next++;
      if (each.kind == Kind::portion && each.whole == &receive) cancel_receive(each, reason);
    }
    return finish_part(receive, reason);
  }
  if (receive.stage == Stage::landing) {
    // The message is lost: the rest of its stream goes nowhere.
    receive.arrival->receive = nullptr;
    receive.arrival->cursor = {};
    receive.arrival->session.landings_.erase(receive.arrival->id);
    ++receive.arrival->session.counters_.drops;
    receive.unlink();
  } else {
    Queues& mine = queues(receive.space);
    (receive.kind == Kind::watch ? mine.watches : mine.posted).remove(receive);
  }
  finish(receive, reason);
}

void Hub::for_each_receive(const std::function<void(Operation&)>& visit) {
  for (Queues& each : queues_) {
    each.posted.for_each(visit);
    each.watches.for_each(visit);
  }
}

void Hub::add_unexpected(Arrival& message) {
  if (shutting_down_) return discard(message);
  Queues& mine = queues(message.space);
  mine.unexpected.add(message);
  ++events_;
  while (Operation* const watch = mine.watches.match(message.tag, message.peer.id)) {
    report(*watch, message);
    finish(*watch, no_error);
  }
}

void Hub::add_active(Arrival& message) {
  if (shutting_down_) return discard(message);
  if (open_handlers_[message.tag]) return emit(active_subscription_, message.peer, no_error, &message);
  ++message.session.counters_.unexpected_messages;
  unhandled_.push_back(message);
}

void Hub::open_handler(std::uint16_t id) {
  open_handlers_.set(id);
  unhandled_.remove_and_dispose_if([id](const Arrival& message) { return message.tag == id; },
                                   [this](Arrival* message) { add_active(*message); });
}

}  // namespace weft

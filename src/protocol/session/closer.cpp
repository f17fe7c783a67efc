// Implements Closer.
#include "protocol/session/closer.hpp"

namespace weft {
namespace {

// How long an endpoint that is being destroyed waits for a goodbye, once the peer has confirmed all that it was sent.
constexpr Duration goodbye_wait = 1s;

}  // namespace

void Closer::close(Conversation& conversation, Operation& operation) {
  if (conversation.ended()) {
    const bool orderly = conversation.closing().said_goodbye;
    return resources_.operations.finish(operation, orderly ? conversation.take_unobserved() : conversation.error());
  }
  operation.stage = Operation::Stage::waiting;
  conversation.closing().requests.push_back(operation);
  begin(conversation, "it was closed from this side");
}

void Closer::begin(Conversation& conversation, const std::string& cause) {
  if (conversation.error() != no_error) return;
  conversation.refuse_new_operations(Errc::peer_closed, cause);
  completer_.cancel_all(
      conversation, [](const Operation& each) { return each.kind == Operation::Kind::writable; }, Errc::peer_closed);
  const bool carries_others = conversation.number() == 0;
  if (carries_others) {
    for (Conversation* const other : numbered_.live()) begin(*other, cause);
  }
  const bool unused = conversation.first_queued() == nullptr && conversation.barriers().pending().empty();
  if (conversation.state() != Conversation::State::open && unused && !(carries_others && numbered_.any_live())) {
    conversation.closing().said_goodbye = true;  // nothing was sent, and nothing is to be
    return owner_.end(conversation, Errc::peer_closed, cause);
  }
  set_deadline(conversation, resources_.peer_timeout);
  conversation.schedule();
}

void Closer::set_deadline(Conversation& conversation, Duration limit) {
  conversation.closing().deadline = std::make_unique<Timer>(resources_.reactor, [this, &conversation] {
    if (conversation.closing().said_goodbye) return owner_.end(conversation, Errc::peer_closed, conversation.cause());
    owner_.end(conversation, Errc::peer_failed,
               fmt::format("it had not taken what was sent within {} of closing (WEFT_PEER_TIMEOUT)",
                           duration_text(resources_.peer_timeout)));
  });
  conversation.closing().deadline->set(after(limit));
}

void Closer::on_goodbye(Conversation& conversation) {
  conversation.closing().heard_goodbye = true;
  if (conversation.error() == no_error) {
    begin(conversation, "it closed the connection");
    const auto unstarted = [](const Operation& each) {
      return each.stage == Operation::Stage::queued && !each.reported;
    };
    completer_.cancel_all(conversation, unstarted, Errc::peer_closed);
  }
  conversation.schedule();
}

std::size_t Closer::advance(Conversation& conversation) {
  Conversation::Closing& closing = conversation.closing();
  if (conversation.state() != Conversation::State::open) return 0;
  std::size_t work = 0;
  if (!closing.said_goodbye) {
    if (!conversation.barriers().drained(keepalive_)) return 0;
    const auto unmatched = [&](const Operation& each) {
      return each.is_message() && (closing.heard_goodbye || !each.reported);
    };
    if (!conversation.unanswered().empty()) {
      completer_.cancel_all(conversation, unmatched, closing.heard_goodbye ? Errc::peer_closed : Errc::cancelled);
    }
    if (!conversation.unanswered().empty() || (conversation.number() == 0 && numbered_.any_live())) return 0;
    outbox_.control(conversation.number(), {.type = FrameType::goodbye});
    closing.said_goodbye = true;
    if (conversation.mailbox().closed()) set_deadline(conversation, std::min(goodbye_wait, resources_.peer_timeout));
    ++work;
  }
  if (!closing.heard_goodbye || outbox_.has_backlog()) return work;
  outbox_.paths().flush();
  owner_.end(conversation, Errc::peer_closed, conversation.cause());
  return 1;
}

void Closer::finish_requests(Conversation& conversation) {
  Conversation::Closing& closing = conversation.closing();
  // The peer may hang up as soon as it has said goodbye, if this end has nothing on its way.
  if (closing.heard_goodbye && conversation.barriers().settled() && keepalive_.all_confirmed()) {
    closing.said_goodbye = true;
  }
  while (closing.said_goodbye && !closing.requests.empty()) {
    conversation.conclude(closing.requests.front(), conversation.take_unobserved());
  }
}

}  // namespace weft

// Implements Closer.
#include "protocol/session/closer.hpp"

#include <algorithm>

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

void Closer::begin(Conversation& conversation, std::string_view cause) noexcept {
  if (conversation.error() != no_error) return;
  conversation.refuse_new_operations(Errc::peer_closed, cause);
  completer_.cancel_all(
      conversation, [](const Operation& each) { return each.kind == Operation::Kind::writable; }, Errc::peer_closed);
  const bool carries_others = conversation.number() == 0;
  if (carries_others) numbered_.for_each_live([&](Conversation& other) { begin(other, cause); });
  const bool unused = conversation.first_queued() == nullptr && !conversation.barriers().any_pending();
  if (conversation.state() != Conversation::State::open && unused && !(carries_others && numbered_.any_live())) {
    conversation.closing().said_goodbye = true;  // nothing was sent, and nothing is to be
    return owner_.end(conversation, Errc::peer_closed, cause);
  }
  conversation.schedule();
  set_deadline(conversation, resources_.peer_timeout);
}

void Closer::set_deadline(Conversation& conversation, Duration limit) noexcept {
  using Deadline = Conversation::Closing::Deadline;
  auto* const deadline =
      new (std::nothrow) Deadline{.timeout{resources_.reactor, [this, &conversation] { expire(conversation); }}};
  if (deadline == nullptr) {
    return owner_.end(conversation, Errc::out_of_resources,
                      "this process had no memory left to close it in good order");
  }
  conversation.closing().deadline.reset(deadline);
  deadline->timeout.start(limit);
}

void Closer::expire(Conversation& conversation) {
  if (conversation.closing().said_goodbye) return owner_.end(conversation, Errc::peer_closed, conversation.cause());
  owner_.end(conversation, Errc::peer_failed,
             try_format("it had not taken what was sent within {} of closing (WEFT_PEER_TIMEOUT)",
                        resources_.peer_timeout_text));
}

// Operations and their bytes. It only falls while the conversation closes, since no more can be posted.
std::uint64_t Closer::count_unfinished(Conversation& conversation) {
  std::uint64_t count = 0;
  conversation.for_each_operation([&](const Operation& each) {
    if (each.is_message() || each.is_access()) count += 1 + each.cursor.left();
  });
  if (conversation.number() == 0)
    numbered_.for_each_live([&](Conversation& other) { count += count_unfinished(other); });
  return count;
}

// Pings are no headway, or a peer that lives and never receives could hold the close up for ever.
void Closer::tick(Conversation& conversation, std::uint64_t inbound) {
  const Conversation::Closing& closing = conversation.closing();
  if (!closing.deadline || (closing.said_goodbye && conversation.mailbox().closed())) return;
  Conversation::Closing::Deadline& last = *closing.deadline;
  const Headway now = outbox_.paths().headway();
  const std::uint64_t unfinished = count_unfinished(conversation);
  const bool first = !std::exchange(last.sampled, true);
  // Other traffic counts only while what this end waits for must come, and may be behind it: a pong, the answer to an
  // access, or the goodbye of a peer that is finishing its own transfers.
  const std::optional<std::uint64_t> pong = keepalive_.awaits_pong_after();
  const bool awaits_answer = closing.said_goodbye || (pong && pong == last.awaits_pong_after) ||
                             std::ranges::any_of(conversation.unanswered(), &Operation::is_access);
  const bool writing = unfinished < last.unfinished || (awaits_answer && outbox_.streamed() != last.streamed);
  const bool draining = now.acknowledged != last.acknowledged && last.acknowledged < last.last_written;
  const bool reading = awaits_answer && inbound != last.inbound;
  if (first || writing) last.last_written = now.written;
  last.unfinished = unfinished;
  last.acknowledged = now.acknowledged;
  last.inbound = inbound;
  last.streamed = outbox_.streamed();
  last.awaits_pong_after = pong;
  if (!first && (writing || draining || reading)) extend_deadline(conversation);
}

void Closer::cancel_unmatched(Conversation& conversation) {
  const bool heard = conversation.closing().heard_goodbye;
  List<Operation>& unanswered = conversation.unanswered();
  for (auto next = unanswered.begin(); next != unanswered.end();) {
    Operation& each = *next++;
    if (each.is_message() && each.stage != Operation::Stage::offloaded && (heard || !each.reported)) {
      completer_.cancel(each, heard ? Errc::peer_closed : Errc::cancelled);
    }
  }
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
    // The ids of the unmatched ones let the queue go on.
    if (submitter_.waits_for_receives(conversation)) cancel_unmatched(conversation);
    if (!conversation.barriers().drained(keepalive_)) return 0;
    cancel_unmatched(conversation);
    if (!conversation.unanswered().empty() || (conversation.number() == 0 && numbered_.any_live())) return 0;
    outbox_.control(conversation.number(), {.type = FrameType::goodbye});
    closing.said_goodbye = true;
    if (conversation.mailbox().closed())
      closing.deadline->timeout.start(std::min(goodbye_wait, resources_.peer_timeout));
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

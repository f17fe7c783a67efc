// Implements Mailbox.
#include "protocol/match/mailbox.hpp"

#include <algorithm>

namespace weft {

CompletionCallback Mailbox::set_message_handler(std::optional<std::uint16_t> id, CompletionCallback handler) {
  if (id && *id >= message_handlers_.size()) message_handlers_.resize(*id + 1U);
  CompletionCallback& place = id ? message_handlers_[*id] : default_handler_;
  const CompletionCallback former = std::exchange(place, handler);
  try {
    deliver_held();
  } catch (const std::bad_alloc&) {
    place = former;
    throw;
  }
  return former;
}

CompletionCallback Mailbox::remove_a_handler() {
  while (!message_handlers_.empty()) {
    const CompletionCallback last = message_handlers_.back();
    message_handlers_.pop_back();
    if (last) return last;
  }
  for (CompletionCallback* const each : {&default_handler_, &peer_handler_, &request_handler_, &applicant_handler_}) {
    if (*each) return std::exchange(*each, {});
  }
  return {};
}

CompletionCallback Mailbox::handler_for(const Operation& event) const {
  switch (event.kind) {
    case Operation::Kind::active_message: return message_handler(event.event.message->tag);
    case Operation::Kind::peer_change: return peer_handler_;
    case Operation::Kind::applicant: return applicant_handler_;
    default: return request_handler_;
  }
}

bool Mailbox::deliver(Arrival& message) {
  if (!message_handler(message.tag)) {
    message.unlink();
    unhandled_.push_back(message);
    return false;
  }
  operations_.emit(Operation::Kind::active_message, *this, message.peer, no_error, &message);
  message.unlink();
  return true;
}

void Mailbox::hold(Arrival& message) {
  holds_undelivered_ = true;
  message.unlink();
  unhandled_.push_back(message);
}

void Mailbox::deliver_held() {
  const auto has_handler = [this](const Arrival& message) { return static_cast<bool>(message_handler(message.tag)); };
  const auto count = static_cast<std::size_t>(std::ranges::count_if(unhandled_, has_handler));
  operations_.reserve(count);
  holds_undelivered_ = false;
  if (count == 0) return;
  // A departure that nobody has heard of yet comes after the messages of that peer.
  List<Operation>& due = operations_.due();
  List<Operation> departures;
  for (auto next = due.begin(); next != due.end();) {
    Operation& event = *next++;
    if (event.kind != Operation::Kind::peer_change || event.error == no_error || event.event.mailbox != this) continue;
    event.unlink();
    departures.push_back(event);
  }
  for (auto next = unhandled_.begin(); next != unhandled_.end();) {
    if (Arrival& message = *next++; has_handler(message)) deliver(message);
  }
  due.splice(due.end(), departures);
}

void Mailbox::report_request(PeerRef peer) {
  operations_.emit(Operation::Kind::conversation_request, *this, peer, no_error);
  ++requests_due_;
}

}  // namespace weft

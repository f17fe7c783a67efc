// Implements Mailbox.
#include "protocol/match/mailbox.hpp"

namespace weft {

CompletionCallback Mailbox::set_message_handler(std::uint16_t id, CompletionCallback handler) {
  if (id >= message_handlers_.size()) message_handlers_.resize(id + 1U);
  const CompletionCallback former = std::exchange(message_handlers_[id], handler);
  if (handler) {
    unhandled_.remove_and_dispose_if([id](const Arrival& message) { return message.tag == id; },
                                     [this](Arrival* message) { deliver(*message); });
  }
  return former;
}

std::vector<CompletionCallback> Mailbox::remove_handlers() {
  std::vector<CompletionCallback> all = std::exchange(message_handlers_, {});
  all.push_back(std::exchange(peer_handler_, {}));
  all.push_back(std::exchange(request_handler_, {}));
  std::erase_if(all, [](CompletionCallback handler) { return !handler; });
  return all;
}

CompletionCallback Mailbox::handler_for(const Operation& event) const {
  if (event.kind == Operation::Kind::active_message) return message_handler(event.event.message->tag);
  return event.kind == Operation::Kind::peer_change ? peer_handler_ : request_handler_;
}

bool Mailbox::deliver(Arrival& message) {
  if (!message_handler(message.tag)) {
    unhandled_.push_back(message);
    return false;
  }
  operations_.emit(Operation::Kind::active_message, *this, message.peer, no_error, &message);
  return true;
}

Arrival* Mailbox::take_unhandled() {
  if (unhandled_.empty()) return nullptr;
  Arrival& message = unhandled_.front();
  unhandled_.pop_front();
  return &message;
}

bool Mailbox::report(PeerRef peer, Errc error) {
  operations_.count_events();
  if (!peer_handler_ || closed_) return false;
  operations_.emit(Operation::Kind::peer_change, *this, peer, error);
  return true;
}

void Mailbox::report_request(PeerRef peer) {
  operations_.emit(Operation::Kind::conversation_request, *this, peer, no_error);
  ++requests_due_;
}

}  // namespace weft

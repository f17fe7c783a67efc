// Implements Dispatcher.
#include "core/dispatcher.hpp"

#include "protocol/session/session.hpp"

namespace weft::core {

void Dispatcher::run(const Call& call) {
  const bool owned = !call.operation->is_event();  // a handler belongs to its endpoint
  const auto leave = [&] {
    in_callback_ = false;
    if (owned) call.callback.drop();
  };
  in_callback_ = true;
  try {
    if (call.callback) call.callback.type->call(*call.operation, call.callback.context);
  } catch (...) {
    leave();
    throw;
  }
  leave();
}

void Dispatcher::begin() {
  if (depth_++ == 0) thread_.store(std::this_thread::get_id(), std::memory_order_relaxed);
}

void Dispatcher::end() {
  if (--depth_ == 0) thread_.store({}, std::memory_order_relaxed);
  operations_.count_events();  // another thread may sleep until a callback has run, or until it may run the rest
}

Dispatcher::Call Dispatcher::next() {
  Operation& operation = operations_.first_due();
  const CompletionCallback own = operations_.begin_call(operation);
  if (operation.supplied) {
    operations_.end_call(operation);
    return {&operation, own, true};
  }
  if (!operation.is_event()) return {&operation, own};
  running_handler_ = operation.event.mailbox->handler_for(operation);
  return {&operation, running_handler_};
}

CompletionCallback Dispatcher::finish(const Call& call) {
  if (call.supplied) return {};
  const bool is_event = call.operation->is_event();
  end_call(*call.operation, static_cast<bool>(call.callback));
  if (!is_event) return {};
  const CompletionCallback handler = std::exchange(running_handler_, {});
  return std::exchange(running_handler_retired_, false) ? handler : CompletionCallback();
}

void Dispatcher::end_call(Operation& operation, bool has_run) {
  if (operation.kind == Operation::Kind::active_message) {
    Arrival& message = *operation.event.message;
    const bool unread = !has_run || (message.payload == Arrival::Payload::remote && !message.claimed);
    unread ? message.inbox.discard(message) : message.inbox.unref(message);
  }
  if (operation.kind == Operation::Kind::conversation_request) {
    operation.event.mailbox->request_handled();
    Conversation* const offered = has_run ? nullptr : find_conversation(operation.peer);
    if (offered != nullptr && !offered->ended()) offered->session().turn_away(*offered);
  }
  if (operation.kind == Operation::Kind::peer_change && operation.error != no_error) {
    if (Conversation* const ended = find_conversation(operation.peer)) ended->end_heard();
  }
  operations_.end_call(operation);
}

CompletionCallback Dispatcher::retire(CompletionCallback handler) {
  if (!handler || handler.type != running_handler_.type || handler.context != running_handler_.context ||
      running_handler_retired_) {
    return handler;
  }
  running_handler_retired_ = true;
  return {};
}

CompletionCallback Dispatcher::discard(const std::function<bool(const Operation&)>& chosen) {
  List<Operation>& due = operations_.due();
  for (auto next = due.begin(); next != due.end();) {
    Operation& operation = *next++;
    if (!chosen(operation)) continue;
    const bool is_event = operation.is_event();
    const CompletionCallback callback = operations_.begin_call(operation);
    end_call(operation, false);
    if (!is_event && callback.type->drop != nullptr) return callback;
  }
  return {};
}

}  // namespace weft::core

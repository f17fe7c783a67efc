// Starting and cancelling a receive: the steps that need both its matcher and the inbox of a message. No state. Every
// call needs the worker's guard.
#pragma once

#include "protocol/session/inbox.hpp"

namespace weft {

// Gives a receive, fresh or posted, the messages that wait for it. Returns whether it still wants one.
inline bool take_unexpected(Operations& operations, Operation& receive) {
  Matcher& matcher = *receive.match.matcher;
  UnexpectedQueue& unexpected = matcher.unexpected(receive.space);
  while (Arrival* const message = unexpected.find(pattern_of(receive))) {
    if (receive.kind == Operation::Kind::receive_many) {
      Operation& portion = matcher.carve(receive, message->size);
      const bool full = receive.stage == Operation::Stage::waiting;
      unexpected.remove(*message);
      message->inbox.take(*message, portion);
      if (full) return false;
      continue;
    }
    matcher.unpost(receive);
    if (receive.kind == Operation::Kind::watch) {
      describe(receive, *message);
      operations.finish(receive, no_error);
    } else {
      if (receive.kind == Operation::Kind::receive_allocating) Matcher::allocate(receive, message->size);
      unexpected.remove(*message);
      message->inbox.take(*message, receive);
    }
    return false;
  }
  return true;
}

// Ends a receive that has not finished.
inline void cancel_receive(Operation& receive, Errc reason) {
  if (receive.stage == Operation::Stage::landing) return receive.match.arrival->inbox.cancel_landing(receive, reason);
  Matcher& matcher = *receive.match.matcher;
  const bool has_portions = receive.kind == Operation::Kind::receive_many && receive.parts != 0;
  // This comes first, since it records the reason, and the last portion finishes the whole.
  matcher.cancel(receive, reason);
  if (!has_portions) return;
  for (auto next = matcher.landing().begin(); next != matcher.landing().end();) {
    Operation& each = *next++;
    if (each.kind == Operation::Kind::portion && each.whole == &receive) cancel_receive(each, reason);
  }
}

}  // namespace weft

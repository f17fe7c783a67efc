// Closes a session's conversations in good order. It cancels what nobody will take, and exchanges goodbyes; the state
// of each close lies in its conversation. Every call needs the worker's guard.
//
// Each end says goodbye only when the other has confirmed all that it sent, and goes on answering until it hears one.
// So when either destroys the channel, nothing that was reported as sent can still be in a buffer. The default
// conversation's goodbye is the session's, and waits for the numbered ones to end.
#pragma once

#include <string_view>

#include "protocol/session/conversation_table.hpp"
#include "protocol/session/submitter.hpp"

namespace weft {

class Closer {
 public:
  class Owner {
   public:
    // Fails all that is unfinished in the conversation, at once.
    virtual void end(Conversation& conversation, Errc error, std::string_view cause) noexcept = 0;

   protected:
    ~Owner() = default;
  };

  Closer(Resources& resources, Outbox& outbox, Keepalive& keepalive, Completer& completer, Submitter& submitter,
         ConversationTable& numbered, Owner& owner)
      : resources_(resources),
        outbox_(outbox),
        keepalive_(keepalive),
        completer_(completer),
        submitter_(submitter),
        numbered_(numbered),
        owner_(owner) {}

  // `operation` is fresh, and finishes when the conversation has ended.
  void close(Conversation& conversation, Operation& operation);
  // From here on new operations are refused. Those that were accepted go on, until they have made no headway for
  // `peer_timeout`.
  void begin(Conversation& conversation, std::string_view cause) noexcept;
  // Called with the keepalive's ticks. `inbound` rises with the messages and data that come from the peer.
  void tick(Conversation& conversation, std::uint64_t inbound);
  void on_goodbye(Conversation& conversation);
  // The turn of a conversation that is closing. Returns how much it did.
  std::size_t advance(Conversation& conversation);
  // For a conversation that has just ended: if that counts as an orderly close, its close requests succeed.
  void finish_requests(Conversation& conversation);
  // Gives it `peer_timeout` afresh, if it is closing.
  void extend_deadline(Conversation& conversation) const {
    if (const auto& deadline = conversation.closing().deadline) deadline->timeout.start(resources_.peer_timeout);
  }
  // For one that has moved here from another session.
  void restart_deadline(Conversation& conversation) { set_deadline(conversation, resources_.peer_timeout); }

 private:
  void set_deadline(Conversation& conversation, Duration limit) noexcept;
  void expire(Conversation& conversation);
  std::uint64_t count_unfinished(Conversation& conversation);
  void cancel_unmatched(Conversation& conversation);

  Resources& resources_;
  Outbox& outbox_;
  Keepalive& keepalive_;
  Completer& completer_;
  Submitter& submitter_;
  ConversationTable& numbered_;
  Owner& owner_;
};

}  // namespace weft

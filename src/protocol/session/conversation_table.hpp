// Owns a session's numbered conversations, and speaks the frames that open and end them. Every call needs the worker's
// guard.
//
//   requester               acceptor
//   request (data)   --->
//                    <---   accept (data), or end (data) to reject
//   accept           --->
//
// Each end sends exactly one `end`, and nothing for that conversation after it. A number is in use until both have
// crossed, so a late frame is never taken for another conversation's.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <vector>

#include "protocol/session/conversation.hpp"

namespace weft {

class ConversationTable {
 public:
  // It keeps `session` for its users, and never calls it.
  ConversationTable(Resources& resources, Session* session, Outbox& outbox)
      : resources_(resources), session_(session), outbox_(outbox) {}

  // ---- This end's steps

  // An unconnected conversation, for request() once the paths are open. Throws Error at max_conversations.
  Conversation& add(std::shared_ptr<Mailbox> mailbox, ConstSpan data);
  void request(Conversation& conversation);
  void accept(Conversation& conversation, std::shared_ptr<Mailbox> mailbox, ConstSpan data);
  // `error` is what the peer will see. It may be repeated, and does nothing for one that was never requested.
  void send_end(Conversation& conversation, Errc error, ConstSpan data = {});

  // ---- The peer's. These throw ProtocolError.

  Conversation& on_request(ConversationNumber number, std::shared_ptr<Mailbox> mailbox, ConstSpan data);
  Conversation& at(ConversationNumber number) const;
  // Returns whether it has opened; it has not if it had ended here.
  bool on_accept(Conversation& conversation, ConstSpan data);
  void on_end(Conversation& conversation, ConstSpan data);

  // ---- Bookkeeping

  // What the peer sent with its request, until that is accepted; or with its answer to this end's.
  ConstSpan private_data(const Conversation& conversation) const;
  // Those that have not ended, oldest first. Whoever ends one takes it out.
  List<Conversation, Roster>& live() { return live_; }
  bool any_live() const { return !live_.empty(); }
  // `visit` may end the one that it is given.
  template <class F>
  void for_each_live(F visit) {
    for (auto next = live_.begin(); next != live_.end();) visit(*next++);
  }
  bool empty() const { return entries_.empty(); }
  std::uint64_t unexpected_bytes() const;
  void add_to(Statistics& sum) const;
  // Destroys one that has ended, unless frames, messages or an event may still refer to it. Returns whether it did.
  bool remove(Conversation& conversation);
  // Moves the conversations of a session that never had a channel here. After make_room_for() that cannot fail.
  void make_room_for(ConversationTable& duplicate) { entries_.reserve(entries_.size() + duplicate.entries_.size()); }
  void take_all(ConversationTable& duplicate);

 private:
  struct Entry {
    std::unique_ptr<Conversation> conversation;
    Buffer request_data{};       // this end's, until the request has been sent
    Buffer peers_data{};         // what came with the peer's request, or with its answer
    bool known_to_peer = false;  // a request has crossed, and the peer's `end` has not
    bool sent_end = false;
  };

  ConversationNumber free_number();
  Entry& insert(Entry entry);

  Resources& resources_;
  Session* const session_;
  Outbox& outbox_;
  boost::unordered_flat_map<ConversationNumber, Entry> entries_;
  List<Conversation, Roster> live_;
  std::uint64_t past_failures_ = 0;      // of the operations of those that have been removed
  std::uint32_t requested_by_peer_ = 0;  // of those that are known to it
  std::uint32_t requested_here_ = 0;     // the same, and those that are yet to be requested
  ConversationNumber last_number_ = 0;
};

}  // namespace weft

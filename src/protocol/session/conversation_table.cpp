// Implements ConversationTable.
#include "protocol/session/conversation_table.hpp"

#include <algorithm>

namespace weft {
namespace {

using State = Conversation::State;

bool requested_by_peer(ConversationNumber number) { return number % 2 == 1; }

Buffer checked_data(ConstSpan data) {
  if (data.size() > max_private_data) protocol_error("too much data with a connection");
  return {data.begin(), data.end()};
}

}  // namespace

ConversationNumber ConversationTable::free_number() {
  do {
    last_number_ += 2;
  } while (last_number_ == 0 || entries_.contains(last_number_));
  return last_number_;
}

ConversationTable::Entry& ConversationTable::insert(Entry entry) {
  const ConversationNumber number = entry.conversation->number();
  Entry& added = entries_[number] = std::move(entry);
  live_.push_back(*added.conversation);
  ++(requested_by_peer(number) ? requested_by_peer_ : requested_here_);
  return added;
}

Conversation& ConversationTable::add(std::shared_ptr<Mailbox> mailbox, ConstSpan data) {
  if (requested_here_ >= max_conversations) {
    fail(Errc::out_of_resources, "a worker may open {} connections to one peer", max_conversations);
  }
  auto conversation = std::make_unique<Conversation>(resources_, session_, outbox_, std::move(mailbox), free_number());
  return *insert({.conversation = std::move(conversation), .request_data = {data.begin(), data.end()}}).conversation;
}

void ConversationTable::request(Conversation& conversation) {
  Entry& entry = entries_.at(conversation.number());
  outbox_.control(conversation.number(), {.type = FrameType::request}, std::exchange(entry.request_data, {}));
  entry.known_to_peer = true;
  conversation.set_state(State::requested);
}

void ConversationTable::accept(Conversation& conversation, std::shared_ptr<Mailbox> mailbox, ConstSpan data) {
  conversation.bind(std::move(mailbox));
  entries_.at(conversation.number()).peers_data = Buffer();
  outbox_.control(conversation.number(), {.type = FrameType::accept}, data);
  conversation.set_state(State::accepted);
}

void ConversationTable::send_end(Conversation& conversation, Errc error, ConstSpan data) {
  Entry& entry = entries_.at(conversation.number());
  if (std::exchange(entry.sent_end, true)) return;
  if (entry.known_to_peer) {
    outbox_.control(conversation.number(), {.type = FrameType::end, .aux = static_cast<std::uint16_t>(error)}, data);
  } else {
    --requested_here_;
  }
}

Conversation& ConversationTable::on_request(ConversationNumber number, std::shared_ptr<Mailbox> mailbox,
                                            ConstSpan data) {
  // A number that is still here after its `end` comes round again only after 2^31 others.
  if (!requested_by_peer(number) || number == 1 || entries_.contains(number) ||
      requested_by_peer_ >= max_conversations) {
    protocol_error("a request with a wrong number, or too many connections");
  }
  auto made = std::make_unique<Conversation>(resources_, session_, outbox_, std::move(mailbox), number);
  made->set_state(State::offered);
  return *insert({.conversation = std::move(made), .peers_data = checked_data(data), .known_to_peer = true})
              .conversation;
}

Conversation& ConversationTable::at(ConversationNumber number) const {
  const auto found = entries_.find(number);
  if (found == entries_.end() || !found->second.known_to_peer) protocol_error("a frame for no connection");
  return *found->second.conversation;
}

bool ConversationTable::on_accept(Conversation& conversation, ConstSpan data) {
  if (conversation.ended()) return false;
  if (conversation.state() == State::requested) {
    entries_.at(conversation.number()).peers_data = checked_data(data);
    outbox_.control(conversation.number(), {.type = FrameType::accept});
  } else if (conversation.state() != State::accepted) {
    protocol_error("an acceptance out of turn");
  }
  conversation.set_state(State::open);
  return true;
}

void ConversationTable::on_end(Conversation& conversation, ConstSpan data) {
  Entry& entry = entries_.at(conversation.number());
  if (conversation.state() == State::requested) entry.peers_data = checked_data(data);
  send_end(conversation, Errc::peer_closed);
  entry.known_to_peer = false;
  --(requested_by_peer(conversation.number()) ? requested_by_peer_ : requested_here_);
}

ConstSpan ConversationTable::private_data(const Conversation& conversation) const {
  const auto found = entries_.find(conversation.number());
  return found != entries_.end() ? ConstSpan(found->second.peers_data) : ConstSpan();
}

void ConversationTable::add_to(Statistics& sum) const {
  sum.failed_operations += past_failures_;
  for (const auto& [number, entry] : entries_) entry.conversation->add_to(sum);
}

std::uint64_t ConversationTable::unexpected_bytes() const {
  std::uint64_t sum = 0;
  for (const auto& [number, entry] : entries_) sum += entry.conversation->unexpected_bytes();
  return sum;
}

bool ConversationTable::remove(Conversation& conversation) {
  const auto found = entries_.find(conversation.number());
  if (conversation.arrivals() != 0 || conversation.end_unheard()) return false;
  if (found->second.known_to_peer && outbox_.paths().is_open()) return false;
  Statistics last;
  conversation.add_to(last);
  past_failures_ += last.failed_operations;
  entries_.erase(found);
  return true;
}

void ConversationTable::take_all(ConversationTable& duplicate) {
  duplicate.for_each_live([&](Conversation& conversation) {
    const auto entry = duplicate.entries_.find(conversation.number());
    Entry moved = std::move(entry->second);
    duplicate.entries_.erase(entry);
    conversation.Hook<Roster>::unlink();
    conversation.move_to(session_, outbox_, free_number());
    insert(std::move(moved));
  });
}

}  // namespace weft

// The side of an endpoint that sessions deliver to: its matcher, its handlers, and the regions that it serves. It
// queues events for the handlers, but runs none. Conversations share its ownership, so after its endpoint has gone it
// lives on and discards what arrives. Every call needs the worker's guard.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "memory/registry.hpp"
#include "protocol/match/matcher.hpp"

namespace weft {

// The accesses by frames that an endpoint has served. Any thread may read them; with acquire, it may then read the
// memory too. A fetching atomic counts as a read.
struct ServedCounts {
  std::atomic<std::uint64_t> reads = 0;
  std::atomic<std::uint64_t> writes = 0;
  bool complete = false;  // no adapter may bypass them; it needs the guard
};

class Mailbox {
 public:
  Mailbox(Operations& operations, std::shared_ptr<Matcher> matcher, std::shared_ptr<Registry> registry)
      : operations_(operations), matcher_(std::move(matcher)), registry_(std::move(registry)) {}

  Matcher& matcher() const { return *matcher_; }
  const std::shared_ptr<Matcher>& shared_matcher() const { return matcher_; }
  Registry& registry() const { return *registry_; }
  ServedCounts& served() { return served_; }
  // The conversations that deliver here, and have not ended.
  HookList<Mailbox>& conversations() { return conversations_; }
  // To be called when that list has changed.
  void count_conversations() { all_ended_ = conversations_.empty(); }
  bool all_ended() const { return all_ended_; }  // any thread

  // What arrives from now on is discarded, and there are no more events.
  void close() { closed_ = true; }
  bool closed() const { return closed_; }

  // ---- Handlers. Each setter returns the one that it replaces.

  // Active messages that were held for it become due. With no `id`, it gets those for which no other is set. If it
  // throws, nothing has changed.
  CompletionCallback set_message_handler(std::optional<std::uint16_t> id, CompletionCallback handler);
  CompletionCallback set_peer_handler(CompletionCallback handler) { return std::exchange(peer_handler_, handler); }
  CompletionCallback set_request_handler(CompletionCallback handler) {
    return std::exchange(request_handler_, handler);
  }
  CompletionCallback set_applicant_handler(CompletionCallback handler) {
    return std::exchange(applicant_handler_, handler);
  }
  // Any one of them; empty if none is left.
  CompletionCallback remove_a_handler();
  bool has_message_handlers() const { return !message_handlers_.empty(); }
  bool hears_of_peers() const { return peer_handler_ && !closed_; }
  // It may be empty by now.
  CompletionCallback handler_for(const Operation& event) const;

  // ---- News

  // Takes over the caller's hold on an active message, which leaves its list. False if it must wait for its handler to
  // be set. If it throws, nothing has happened.
  bool deliver(Arrival& message);
  // The same for a message that there was no memory to deliver. It waits for deliver_held().
  void hold(Arrival& message);
  bool holds_undelivered() const { return holds_undelivered_; }
  // Those that wait, oldest first. Whoever takes one out holds it.
  List<Arrival>& unhandled() { return unhandled_; }
  bool holds_any() const { return !unhandled_.empty(); }
  // Delivers those of them that have a handler. If it throws, nothing has happened.
  void deliver_held();
  void report_applicant() { operations_.emit(Operation::Kind::applicant, *this, {}, no_error); }
  // A request's event stays when its requester gives up, so their number needs a bound of its own.
  bool takes_requests() const { return !closed_ && request_handler_ && requests_due_ < max_conversations; }
  void report_request(PeerRef peer);
  void request_handled() { --requests_due_; }

 private:
  CompletionCallback message_handler(std::uint64_t id) const {
    return id < message_handlers_.size() && message_handlers_[id] ? message_handlers_[id] : default_handler_;
  }

  Operations& operations_;
  const std::shared_ptr<Matcher> matcher_;
  const std::shared_ptr<Registry> registry_;
  bool closed_ = false;
  bool holds_undelivered_ = false;
  std::vector<CompletionCallback> message_handlers_;  // by id
  CompletionCallback default_handler_;
  CompletionCallback applicant_handler_;
  CompletionCallback peer_handler_;
  CompletionCallback request_handler_;
  std::size_t requests_due_ = 0;
  List<Arrival> unhandled_;
  HookList<Mailbox> conversations_;
  std::atomic<bool> all_ended_ = true;
  ServedCounts served_;
};

}  // namespace weft

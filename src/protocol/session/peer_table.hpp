// Owns a worker's sessions: it makes them, ticks their keepalives, and forgets them some time after they have ended.
// What must be done for all peers at once is done here. Every call needs the worker's guard, except all_ended().
#pragma once

#include <atomic>
#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>

#include "protocol/session/session.hpp"

namespace weft {

class PeerTable final : public Session::Observer, public Scheduler::Task {
 public:
  // Gives sessions their channels.
  class Connector {
   public:
    // As Paths::Owner::dial().
    virtual void dial(Session& session) = 0;
    virtual void forget(Session& ended) = 0;
    // Its peer no longer listens, and another worker may have its port by now.
    virtual void forget_places(Session& session) = 0;

   protected:
    ~Connector() = default;
  };

  // `mailbox` is that of the worker's first endpoint, which arriving peers deliver to.
  PeerTable(Resources& resources, std::shared_ptr<Mailbox> mailbox);
  PeerTable(const PeerTable&) = delete;
  PeerTable& operator=(const PeerTable&) = delete;
  ~PeerTable() = default;

  void set_connector(Connector* connector) { connector_ = connector; }

  // An idle session, whose default conversation delivers to `mailbox`, or if that is null to the first endpoint.
  Session& add(std::shared_ptr<Mailbox> mailbox = {});
  // The conversation that a handle names now. One that has been forgotten resolves to one that has ended.
  Conversation& resolve(PeerRef peer) {
    Conversation* const conversation = find_conversation(peer);
    return conversation != nullptr ? *conversation : forgotten(peer);
  }
  // A session with that worker that has ended, and some of whose messages are still held; or null.
  Session* former(std::uint64_t worker) const;
  Counters counters() const;
  Statistics statistics() const;
  // The conversations that have ended and are still remembered, oldest first.
  List<Conversation, Roster>& past() { return past_; }
  // It is called when a conversation has ended while messages of its peer's are held.
  void on_orphans(std::function<void()> callback) { on_orphans_ = std::move(callback); }

  // `whole` is a fresh flush_all.
  void flush_all(Operation& whole);
  void cancel_flush_all(Operation& whole, Errc reason);
  // A finished operation has been detached. Its failure is kept for the next flush.
  void keep_if_unobserved(const Operation& operation);
  // No session touches the region after this, and the peers that have mapped it are told.
  void withdraw(CachedRegion& region);

  // Ends every session at once.
  void end_all(std::string_view cause);
  // No session is dialling or open. Any thread.
  bool all_ended() const { return all_ended_; }

  // ---- For the sessions and the scheduler

  void dial(Session& session) override;
  void opened(Session& session) override;
  void ended(Conversation& conversation) override;
  std::shared_ptr<Mailbox> request_mailbox() override { return mailbox_; }
  Turn pump() override;

 private:
  struct Entry : Hook<> {
    Entry(Resources& resources, PeerTable& table, std::shared_ptr<Mailbox> mailbox)
        : session(resources, table, std::move(mailbox)) {}
    Session session;
  };

  Conversation& forgotten(PeerRef peer);
  void activate(Session& session);
  template <class F>
  void for_each_conversation(F visit);
  bool forget(Conversation& conversation);
  void tick();

  Resources& resources_;
  const std::shared_ptr<Mailbox> mailbox_;
  Connector* connector_ = nullptr;
  boost::unordered_flat_map<const Session*, std::unique_ptr<Entry>> sessions_;
  List<Entry> live_;  // dialling or open, oldest first
  std::atomic<bool> all_ended_ = true;
  List<Conversation, Roster> past_;
  std::size_t past_count_ = 0;
  std::function<void()> on_orphans_;
  std::size_t tries_to_forget_ = 0;
  Session forgotten_;  // for every forgotten peer
  Counters forgotten_counters_;
  Statistics forgotten_statistics_;
  Errc unobserved_ = no_error;  // of peers that have gone
  Timer tick_;
};

}  // namespace weft

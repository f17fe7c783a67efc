// Knows which of a worker's sessions belongs to which peer, and owns the diallers and acceptors that give sessions
// their channels. Every call needs the worker's guard, except where it says otherwise.
//
// Two workers have at most one connection. A listener answers `busy` to a proposal while it has one, or is about to;
// when both propose at once, the lower id's proposal wins. So no data flows before both ends agree.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "connect/accept_queue.hpp"
#include "connect/listening_sockets.hpp"
#include "link/link_set.hpp"
#include "protocol/session/peer_table.hpp"

namespace weft {

class Acceptor;
class Dialler;

class Connector final : public PeerTable::Connector {
 public:
  // Gives the worker its id and its token. `features` are those that it names to its peers.
  Connector(const Settings& settings, Resources& resources, PeerTable& peers, LinkSet& links, const SharedPort& port,
            Features features);
  Connector(const Connector&) = delete;
  Connector& operator=(const Connector&) = delete;
  ~Connector();

  // ---- For the worker

  // These two need no guard.
  const Contact& contact() const { return contact_; }
  AcceptQueue& accept_queue() { return accept_queue_; }

  // The session for that address which still takes operations, or null.
  Session* usable(const Contact& contact) const;
  // The same, or else a new one, whose default conversation delivers to `mailbox`. It makes no system call: the first
  // operation dials.
  Session& connect(const Contact& contact, std::shared_ptr<Mailbox> mailbox = {});
  Session* find(std::uint64_t worker) const;  // closing or not
  // Starts the handshakes that wait in the accept queue, and returns how many.
  std::size_t accept_proved();
  // Drops the handshakes of those who have dialled.
  void stop_accepting();
  // A handshake is under way whose next step should not wait for the keeper to notice it.
  bool handshaking() const { return diallers_ != 0 || !answered_.empty(); }
  std::uint64_t drops() const { return drops_; }

  void dial(Session& session) override;
  void forget(Session& session) override;
  void forget_places(Session& session) override;

  // ---- For diallers and acceptors. Some of these destroy the caller, which must not use its members afterwards.

  const Settings& settings() const { return settings_; }
  Reactor& reactor() const { return resources_.reactor; }
  const Hello& hello() const { return hello_; }
  const std::vector<const LinkType*>& allowed_links() const { return allowed_links_; }
  Link& link(const LinkType& type) { return links_.get(type); }

  // A dialler has learnt who listens. False if its session has been merged into that worker's, which ends the dialler.
  bool identify(Session& session, const Hello& theirs);
  bool may_propose(std::uint64_t worker) const { return !open_.contains(worker) && !answered_.contains(worker); }
  bool may_answer(std::uint64_t worker) const;
  // Throws Error if this worker can afford no more peers on such a link, and both ends allow a datagram link.
  void check_budget(const LinkType& link, const Hello& theirs) const;
  // A worker that dials again may have dropped its connection without this end hearing of it.
  void ping_if_connected(std::uint64_t worker);
  void set_answered(std::uint64_t worker, bool answered);
  // These end a handshake: with a channel, for a session or for whichever belongs to the dialler, or without one.
  void open(Session& session, Handshake& handshake, const LinkType& link, std::unique_ptr<Channel> channel,
            std::string history);
  Session& session_for(const Handshake& handshake);
  void dismiss(Acceptor& acceptor);
  void refuse(Acceptor& acceptor, std::string_view why);

 private:
  struct Entry {
    Contact contact;
    std::vector<std::string> places;  // its keys in by_place_
    bool open = false;
    bool holds_descriptor = false;
    std::shared_ptr<Dialler> dialler;
  };

  Session& add(const Contact& contact, std::shared_ptr<Mailbox> mailbox);
  void add_place(Session& session, std::string place);

  const Settings& settings_;
  Resources& resources_;
  PeerTable& peers_;
  LinkSet& links_;
  const std::vector<const LinkType*> allowed_links_;
  const Contact contact_;
  Hello hello_;
  AcceptQueue accept_queue_;
  std::list<std::shared_ptr<Acceptor>> acceptors_;  // oldest first
  std::uint64_t drops_ = 0;                         // handshakes that it has refused

  std::unordered_map<Session*, Entry> entries_;            // those that have not ended
  std::unordered_map<std::uint64_t, Session*> by_worker_;  // the newest for each
  std::unordered_map<std::string, Session*> by_place_;     // "host:port"
  std::unordered_set<std::uint64_t> open_;                 // workers with a connection
  std::unordered_set<std::uint64_t> answered_;             // workers whose proposal this end has answered
  std::size_t diallers_ = 0;
  std::size_t descriptors_held_ = 0;
};

}  // namespace weft

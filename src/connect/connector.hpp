// Decides which of a worker's sessions gets which connection, and owns the acceptors and, through its directory, the
// diallers that make them. Every call needs the worker's guard, except where it says otherwise.
//
// Two workers have at most one connection, apart from those that join its bond. A listener answers `busy` to a proposal
// while it has one, or is about to; when both propose at once, the lower id's proposal wins. So no data flows before
// both ends agree. Whichever end has dialled, and for whichever session, a connection goes to the session whose turn it
// is.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <unordered_map>

#include "connect/accept_queue.hpp"
#include "connect/bonds.hpp"
#include "connect/callers.hpp"
#include "connect/connection.hpp"
#include "connect/directory.hpp"
#include "connect/listening_sockets.hpp"
#include "link/link_set.hpp"
#include "protocol/session/peer_table.hpp"

namespace weft {

class Acceptor;
class Dialler;

class Connector final : public PeerTable::Connector {
 public:
  // Gives the worker the id and the token of `identity`, or random ones. `features` are those that it names to its
  // peers.
  Connector(const Settings& settings, Resources& resources, PeerTable& peers, LinkSet& links, const SharedPort& port,
            Features features, const Contact* identity);
  Connector(const Connector&) = delete;
  Connector& operator=(const Connector&) = delete;
  ~Connector();

  // ---- For the worker

  // These two need no guard.
  const Contact& contact() const { return contact_; }
  AcceptQueue& accept_queue() { return accept_queue_; }

  // The session for that address which still takes operations, or null.
  Session* usable(const Contact& contact);
  // The same, or else a new one, whose default conversation delivers to `mailbox`. It makes no system call: the first
  // operation dials. A dial that fails as unreachable is tried again until `retry_for` after it began.
  Session& connect(const Contact& contact, std::shared_ptr<Mailbox> mailbox = {}, Duration retry_for = {});
  Session* find(std::uint64_t worker);  // closing or not
  // Starts the handshakes that wait in the accept queue, and returns how many.
  std::size_t accept_proved() noexcept;
  // Drops the handshakes of those who have dialled.
  void stop_accepting() noexcept;
  // A handshake is under way whose next step should not wait for the keeper to notice it.
  bool handshaking() const { return !trying_.empty() || !acceptors_.empty(); }
  std::uint64_t drops() const { return drops_; }

  // From now on a dialler that this worker has not connected to waits for decide(). `on_applicant` asks for one call of
  // next_applicant(), and may throw std::bad_alloc.
  void screen_applicants(std::function<void()> on_applicant) { callers_.screen(std::move(on_applicant)); }
  // The oldest that has not been handed out, and has not gone.
  std::optional<Applicant> next_applicant() { return callers_.next_applicant(); }
  // Admits it, or refuses it for that reason. A ticket whose holder has gone is ignored.
  void decide(std::uint64_t ticket, std::optional<std::string> refusal) noexcept;

  void dial(Session& session) override;
  void forget(Session& session) noexcept override;
  void forget_places(Session& session) noexcept override;

  // ---- For diallers and acceptors. Some of these destroy the caller, which must not use its members afterwards.

  const Settings& settings() const { return settings_; }
  Reactor& reactor() const { return resources_.reactor; }
  const Hello& hello() const { return hello_; }
  const std::vector<const LinkType*>& allowed_links() const { return allowed_links_; }
  Link& link(const LinkType& type) { return links_.get(type); }
  Bonds& bonds() { return bonds_; }
  // The descriptors that further channels may take, by `connection_limit`.
  std::size_t descriptors_left() const;
  // Why that peer should rather take a datagram link, which both ends allow. Empty if it need not.
  std::string over_limit(const LinkType& link, const Hello& theirs) const;
  // Throws Error if the two have a connection already.
  void open(NewConnection connection);

  // ---- For diallers

  void count_as_trying(Hook<>& dialler) { trying_.push_back(dialler); }
  bool others_hold_sockets(const Dialler& dialler) const;
  // Another session has the connection with its peer. Its dialler is told when that one ends.
  bool waits_its_turn(Session& session);
  // And that one is closing, so the wait has an end.
  bool waits_for_a_close(Session& session);
  // An earlier session, which is closing, may be about to find out that it has the same peer, and must come first.
  bool follows_another(Session& session, const Hello& theirs);
  // A dialler has learnt who listens. If that merges its session into another, the dialler is stopped.
  void identify(Session& session, const Hello& theirs);
  bool may_propose(std::uint64_t worker);

  // ---- For acceptors

  Callers& callers() { return callers_; }
  // Gives its rail to the session that has its key. Throws Error if there is none.
  void join(NewConnection connection);
  // Finds the sessions that were made for the dialler by host and port. `places` seem to lead to it; unless that is
  // `certain`, they are dialled to find out. False while that is going on.
  bool recognize(const Hello& theirs, const std::vector<std::string>& places, bool certain);
  Caller::Verdict screen(const std::shared_ptr<Caller>& caller);
  // Whether its proposal may be answered. What stays in the way of its proposals, and shows no life, is removed.
  bool clear_the_way(Caller& caller);
  void note_answer(std::uint64_t worker, Acceptor& acceptor, const LinkType& link);
  void forget_answer(std::uint64_t worker, const LinkType& link) noexcept;
  void dismiss(Acceptor& acceptor) noexcept;
  void refuse(Acceptor& acceptor, std::string_view why) noexcept;

 private:
  using Entry = Directory::Entry;

  Entry* live(const Contact& contact);
  Entry& add(const Contact& contact, std::shared_ptr<Mailbox> mailbox);
  void identify(Entry& entry, const Hello& theirs);
  void extend_retries(Entry& entry, Duration retry_for) noexcept;
  void stop_dialler(Entry& entry) noexcept;
  void wake_diallers(std::uint64_t worker, Duration apart = {}) noexcept;
  Dialler* proposer(std::uint64_t worker);
  bool shows_no_life(Caller& caller, const void* obstacle, std::uint64_t activity) const;
  void start_session(Entry& entry, NewConnection connection);

  const Settings& settings_;
  Resources& resources_;
  PeerTable& peers_;
  LinkSet& links_;
  const std::vector<const LinkType*> allowed_links_;
  const Contact contact_;
  Hello hello_;
  AcceptQueue accept_queue_;
  Callers callers_;
  std::list<std::shared_ptr<Acceptor>> acceptors_;
  std::unordered_map<std::uint64_t, Acceptor*> answered_;  // by the worker whose proposal it has answered
  std::uint64_t drops_ = 0;                                // handshakes that it has refused
  HookList<void> trying_;                                  // diallers
  Directory directory_;
  Bonds bonds_;
  std::size_t descriptors_held_ = 0;  // by sessions, and promised by answers
  bool warned_of_rdma_ = false;
};

}  // namespace weft

// Which session belongs to which worker, and the handshakes that give sessions their channels.
//
// Two workers have at most one connection. A listener answers `busy` to a proposal while it has one, or is about to;
// when both propose at once, the lower id's proposal wins. So no data flows before both ends agree.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "connect/handshake.hpp"
#include "connect/listener.hpp"
#include "core/engine.hpp"

namespace weft {

class Acceptor;
class Dialler;

class Connector {
 public:
  explicit Connector(Engine& engine);
  Connector(const Connector&) = delete;
  Connector& operator=(const Connector&) = delete;
  ~Connector();

  // ---- For the engine

  Session& connect(const Contact& contact);
  Session* find(std::uint64_t worker) const;  // leaving or not
  void dial(Session& session);
  void forget(Session& session);
  void stop_listening();
  bool dialling() const { return dials_ != 0 || !answered_.empty(); }

  // ---- For the handshakes. A call that may end one must be its last use of its own members.

  Engine& engine() const { return engine_; }
  const Hello& hello() const { return hello_; }
  const std::vector<const LinkType*>& links() const { return links_; }
  Tls::Key key_for(const Token& token) const;

  // A dial has learnt who listens. False if its session has been merged into that worker's, which ends the dial.
  bool identify(Session& session, const Hello& theirs);
  bool may_propose(std::uint64_t worker) const { return !open_.contains(worker) && !answered_.contains(worker); }
  bool may_answer(std::uint64_t worker) const;
  // Throws Error if this worker can afford no more peers on such a link, and both ends allow a datagram link.
  void check_budget(const LinkType& link, const Hello& theirs) const;
  // A worker that dials again may have ended its connection without this end hearing of it.
  void doubt_connection(std::uint64_t worker);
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
    std::shared_ptr<Dialler> dial;
  };

  Session& add(const Contact& contact);
  void add_place(Session& session, std::string place);
  void admit(Fd socket, Path path);

  Engine& engine_;
  std::vector<const LinkType*> links_;
  Hello hello_;
  std::optional<Listener> listener_;
  std::list<std::shared_ptr<Acceptor>> acceptors_;  // oldest first

  std::unordered_map<Session*, Entry> entries_;            // those that have not ended
  std::unordered_map<std::uint64_t, Session*> by_worker_;  // the newest for each
  std::unordered_map<std::string, Session*> by_place_;     // "host:port"
  std::unordered_set<std::uint64_t> open_;                 // workers with a connection
  std::unordered_set<std::uint64_t> answered_;             // workers whose proposal this end has answered
  std::size_t dials_ = 0;
  std::size_t descriptors_held_ = 0;
};

}  // namespace weft

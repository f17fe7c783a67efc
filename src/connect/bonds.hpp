// Decides which of a worker's sessions get a bond, makes those, and owns their pathfinders. Every call needs the
// worker's guard.
#pragma once

#include <list>
#include <unordered_map>

#include "connect/pathfinder.hpp"
#include "protocol/session/session.hpp"

namespace weft {

class Bonds {
 public:
  // `own` is where the worker listens. The connector need not be complete yet.
  Bonds(Connector& connector, Resources& resources, std::vector<Interface> own)
      : connector_(connector), resources_(resources), own_(std::move(own)) {}

  // Adds what the settings say of rails and failover.
  void announce(Hello& ours) const;
  // Whether both ends name rails, or both failover.
  static bool possible(const Hello& ours, const Hello& theirs);
  // Whether a session that this end dials should have one. With one path and no failover it is spared the cost.
  bool needed(const LinkType& link, const SocketEnds& first, const Hello& theirs);
  std::vector<AddressPair> address_pairs(const SocketEnds& first, const Hello& theirs) const;

  // The channel for a session that is about to open. It takes the connection's rail. Throws Error.
  std::unique_ptr<Channel> make(Session& session, NewConnection& connection);
  // The open session with that worker has ended.
  void forget(std::uint64_t worker) noexcept { pathfinders_.erase(worker); }
  // No promise opens a session after this. Without failover, those who have dialled this worker can then dial no rails,
  // so it does that for them.
  void on_stopped_listening() noexcept;
  Pathfinder* find(std::uint64_t worker);

  // A proposal for a bond has been answered. With failover, a connection that joins may stand for its confirmation.
  void promise(NewConnection connection);
  std::optional<NewConnection> take_promise(std::uint64_t worker) noexcept;
  // That of its open session, or of its promise; null if it has neither.
  const Tls::Key* key_for(std::uint64_t worker);

  // Throws Error unless the descriptors allow one more rail that nothing depends on.
  void check_room(const LinkType& link) const;
  // Throws Error unless that worker may have one more rail. Returns the ports that it has some on.
  std::vector<std::string> admit(std::uint64_t worker, const LinkType& link);

 private:
  std::list<NewConnection>::iterator find_promise(std::uint64_t worker);

  Connector& connector_;
  Resources& resources_;
  const std::vector<Interface> own_;
  std::unordered_map<std::uint64_t, Pathfinder> pathfinders_;  // by the peer's id
  std::list<NewConnection> promises_;                          // oldest first
};

}  // namespace weft

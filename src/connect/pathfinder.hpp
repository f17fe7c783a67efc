// Finds rails for one session's bond: further ones when large transfers want them, and new ones for those that are
// lost. It owns its joiners, and must be destroyed when the session ends. Every call needs the worker's guard.
//
// The end that dialled the session keeps the set of rails up. The other dials only while no rail answers, and so also
// finds out whether the peer has ended: a reset looks the same as a death, but a port that refuses does not.
#pragma once

#include <list>

#include "connect/joiner.hpp"
#include "protocol/bond/bond.hpp"

namespace weft {

class Connector;

class Pathfinder {
 public:
  // The bond has no rail yet. Throws Error.
  Pathfinder(Connector& connector, Bond& bond, PathTable& table, const Hello& theirs, const LinkType& link,
             const Bonding& bonding);

  const Tls::Key& session_key() const { return session_key_; }
  const Bond& bond() const { return bond_; }
  // As in HandshakeInfo.
  std::vector<std::string> ports_in_use() const;
  // Has this end do so, though it did not dial the session.
  void keep_rails_up() noexcept;
  // Whichever end has dialled it. Throws Error.
  void add(NewRail rail, PathTable::Entry* path = nullptr);

 private:
  struct Route {
    const LinkType* link;
    std::size_t pair;  // on a link that has ports, the handshake may go over any, and they take turns
    std::string port{};
    unsigned copy = 0;  // the rails that its path must have before this is dialled
    bool for_rescue = false;
    PathTable::Entry* path = nullptr;
    std::unique_ptr<Joiner> joiner{};
    Time next_try{};
    Duration back_off{};
    // A path that keeps failing soon after it has joined is left alone for ever longer, unless no other works.
    Time joined_at{};
    Duration hold{};
    Duration patience{};  // with a peer that has taken the connection
  };

  void plan(const Hello& theirs, const LinkType& link);
  void add_routes(const LinkType& link, bool for_rescue);
  PathTable::Entry& path_of(Route& route);

  void look() noexcept;
  void begin_rescue();
  bool is_wanted(Route& route);
  void dial(Route& route);
  void pursue(Route& route);
  Time deadline_of(const Route& route) const;
  void on_failure(Route& route, const std::exception& error) noexcept;
  void rest(Route& route);
  bool any_connected() const;
  void judge_refusal();
  void look_soon() noexcept;
  void wake_at(Time when) { wake_.bring_forward(when); }

  Connector& connector_;
  Bond& bond_;
  PathTable& table_;
  const LinkType& link_;
  const std::uint64_t worker_;
  const Token listener_token_;
  std::optional<Tls::Key> listener_key_;  // made from that at the first dial
  const Tls::Key session_key_;
  std::vector<AddressPair> pairs_;
  std::list<Route> routes_;
  RailId next_rail_;  // the end that dialled the session gives even ones, and the other odd ones
  bool keeps_rails_up_;
  bool rescuing_ = false;
  Time rescue_began_{};
  Time refused_at_ = never;
  SocketAddress refused_by_;
  Timer wake_;
};

}  // namespace weft

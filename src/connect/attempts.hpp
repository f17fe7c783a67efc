// The sockets of one try at dialling. It looks the peer's name up, dials its Unix socket and its addresses as they are
// asked for, and takes each handshake as far as the greeting. It needs its worker's guard.
#pragma once

#include <deque>
#include <future>
#include <list>
#include <memory>

#include "connect/address.hpp"
#include "connect/handshake.hpp"

namespace weft {

// The wait before a dial is repeated doubles from the one to the other.
inline constexpr Duration least_back_off = 10ms;
inline constexpr Duration most_back_off = 1s;

struct Attempt {
  std::string where;
  SocketAddress address;  // AF_UNSPEC for the Unix socket
  Time began{};
  std::optional<Handshake> handshake;  // empty once it has failed
  std::string failure;
  unsigned stage = 0;  // the highest that its handshake has had
  bool expects_reply = false;
  std::optional<Handshake::Message> reply;
};

class Attempts {
 public:
  // `on_ready` is called when poll() may have news. The first three arguments must outlive this.
  Attempts(const Settings& settings, Reactor& reactor, const Hello& ours, Contact contact, Reactor::Handler on_ready);

  // While this is on, an address where nobody was found is dialled again for as long as another keeps the try alive.
  void set_retrying(bool retrying);
  // Moves every handshake on.
  void poll();
  // Starts what is due on such a path, and says whether there is still hope for it.
  bool pursue(Path path);
  // Null if no handshake on such a path has come as far as the greeting.
  std::shared_ptr<Attempt> greeted(Path path) const;
  // Hangs up on those, which may be dialled again. A listener that is short of descriptors needs them for others.
  void release_greeted(Path path);
  // When poll() and pursue() should be called though no socket is ready. It is `never` again afterwards.
  Time take_wake() { return std::exchange(wake_, never); }

  // Who listens. Behind a host and port that may change, when the port is dialled again.
  const std::optional<Hello>& theirs() const { return theirs_; }
  // Where it has answered over TCP, or AF_UNSPEC.
  const SocketAddress& reached() const { return reached_; }
  // Rises with each step of a handshake.
  unsigned headway() const { return headway_; }
  bool has_sockets() const { return !attempts_.empty(); }
  // Whether it may yet turn out that one of the addresses is dialled.
  bool may_dial(const std::function<bool(const SocketAddress&)>& wanted) const;

  // ---- What has gone wrong

  Errc error() const { return error_; }
  bool hung_up(Path path) const { return path == Path::local ? hung_up_locally_ : hung_up_; }
  // Its host and port led to a second worker while it still had a socket to the first. A fresh try may do better.
  bool met_two_workers() const { return met_two_workers_; }
  const std::vector<std::string>& notes() const { return notes_; }
  // Adds a note on everything that is still under way.
  void note_timeout(Duration limit);

 private:
  void look_up();
  void add_candidates(const std::vector<SocketAddress>& candidates);
  void check_greeting(const Attempt& attempt);
  bool pursue_local();
  bool pursue_network();
  void put_back_failed();
  void start(const SocketAddress& address);
  const Attempt* oldest(Path path) const;
  void note(std::string_view where, const Error& error);
  void set_aside(const SocketAddress& address, const Error& error);
  void wake_at(Time when) { wake_ = std::min(wake_, when); }

  const Settings& settings_;
  Reactor& reactor_;
  const Hello& ours_;
  const Contact contact_;
  const Reactor::Handler on_ready_;

  bool started_ = false;
  std::future<std::vector<SocketAddress>> lookup_;
  std::vector<SocketAddress> candidates_;
  std::deque<SocketAddress> untried_;
  Time next_candidate_{};
  bool retrying_ = false;
  std::vector<SocketAddress> failed_;  // before anyone greeted there
  Time next_round_{};                  // for those
  Duration back_off_ = least_back_off;
  Time next_local_{};  // `never` once the Unix socket has been tried
  bool backlog_full_ = false;
  bool released_port_ = false;
  std::list<std::shared_ptr<Attempt>> attempts_;  // oldest first
  Time wake_ = never;

  std::optional<Hello> theirs_;
  SocketAddress reached_;
  unsigned headway_ = 0;
  Errc error_ = Errc::unreachable;
  bool hung_up_ = false;
  bool hung_up_locally_ = false;
  bool met_two_workers_ = false;
  std::vector<std::string> notes_;  // each path that has failed, and how
};

}  // namespace weft

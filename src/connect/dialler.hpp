// The dialling side of a connection: it finds a path to the worker, and then the best link that works. It owns the
// handshakes that it tries, and touches its session only to end it; the connector opens or merges that. It runs in its
// worker's progress, under that worker's guard.
#pragma once

#include <deque>
#include <future>
#include <list>
#include <memory>

#include "connect/address.hpp"
#include "connect/handshake.hpp"

namespace weft {

class Connector;
class Session;

// Shared only so that it can outlive its own removal, until advance() returns.
class Dialler : public std::enable_shared_from_this<Dialler> {
 public:
  // It starts in the next progress step, and ends by opening, ending or merging `session`.
  Dialler(Connector& connector, Session& session, Contact contact);

  bool has_proposed() const { return channel_ != nullptr; }

 private:
  struct Attempt {
    std::string where;
    std::optional<Handshake> handshake;
    std::optional<Handshake::Message> message;
  };

  void advance();
  void look_up();
  void add_candidates(const std::vector<SocketAddress>& candidates);
  void poll_attempts();
  bool pursue(Path path);
  void attempt(std::string where, Path path, const std::function<Fd()>& connect);
  Attempt* greeted(Path path);
  void note(std::string_view where, const Error& error);

  void choose();
  void propose(const LinkType& link, Attempt& attempt);
  bool negotiate();
  void reject(std::string_view why);
  void confirm();
  void give_up(bool timed_out);
  void wake_at(Time when);

  Connector& connector_;
  Session& session_;
  Contact contact_;
  Errc error_ = Errc::unreachable;
  std::vector<std::string> paths_;     // each one tried, and how it went
  std::vector<std::string> verdicts_;  // why each link was ruled out
  std::size_t link_ = 0;               // the one to try, as an index of the allowed links

  std::future<std::vector<SocketAddress>> lookup_;
  bool started_ = false;
  bool tried_local_ = false;
  std::deque<SocketAddress> untried_;
  Time next_attempt_{};
  std::list<Attempt> attempts_;
  std::optional<Hello> theirs_;

  Attempt* proposed_on_ = nullptr;
  std::unique_ptr<Channel> channel_;
  std::optional<Time> probe_until_;  // set when the listener answers
  Time retry_at_{};

  Time next_wake_ = never;
  Timer wake_;
  Timer deadline_;
};

}  // namespace weft

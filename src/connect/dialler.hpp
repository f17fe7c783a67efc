// The dialling side of a connection. It makes tries until one gives a connection, and keeps the time: when to try
// again, and when to give up. It owns the present try, and touches its session only to end it; the connector opens or
// merges that. It runs in its worker's progress, under that worker's guard.
#pragma once

#include <memory>
#include <random>

#include "connect/negotiation.hpp"

namespace weft {

class Connector;
class Session;

// Shared only so that it can outlive its own removal, until its callback returns. It is in the connector's list while
// a try is under way.
class Dialler : public Hook<>, public std::enable_shared_from_this<Dialler> {
 public:
  // It starts in the next progress step. `contact` must last until stop(), and is read anew for each try.
  Dialler(Connector& connector, Session& session, const Contact& contact);

  // Tries that fail as unreachable are repeated until `limit` after the first began. If nobody has greeted by then,
  // and `peer_timeout` has passed too, the try in hand is cut short.
  void retry_for(Duration limit) noexcept;
  // Another session with its peer has opened or ended. It looks `within` that time, or sooner if it was going to.
  void look_again(Duration within = {}) noexcept;
  // Hangs up, and begins a fresh try.
  void start_over() noexcept;
  // Its session needs it no longer. It must be destroyed next.
  void stop() noexcept;

  bool has_proposed() const { return try_ && try_->negotiation.has_proposed(); }
  bool has_sockets() const { return try_ && try_->attempts.has_sockets(); }
  unsigned proposals() const { return try_ ? try_->negotiation.proposals() : 0; }
  // Whether it may soon find out that its host and port lead to that worker, whose address may name others.
  bool may_be_dialling(const Hello& theirs, std::span<const SocketAddress> advertised = {}) const;

 private:
  struct Try {
    Try(Connector& connector, const Contact& contact, Reactor::Handler on_ready);
    Attempts attempts;
    Negotiation negotiation;
    std::uint64_t identified = 0;  // the worker that the connector has been told of
  };

  void run(void (Dialler::*step)()) noexcept;
  void advance();
  void wait_for_turn();
  void begin_try();
  void end_try() noexcept;
  void pursue();
  void keep_time();
  bool retrying() const { return retry_for_ == forever || retry_window_.pending(); }
  void limit_last_try() noexcept;
  void on_stall();
  void on_deadline();
  void on_failure(bool timed_out);
  bool worth_repeating() const;
  void rest();
  std::string causes(bool timed_out);

  Connector& connector_;
  Session& session_;
  const Contact& contact_;
  const Time began_ = Clock::now();
  bool stopped_ = false;

  std::unique_ptr<Try> try_;
  unsigned tries_ = 0;
  Time next_try_{};
  Duration back_off_;
  std::minstd_rand jitter_;
  std::string last_causes_;
  Errc last_error_ = Errc::unreachable;

  unsigned most_headway_ = 0;    // of any try since the deadline was first set
  bool timing_ = false;          // the deadline has been set
  unsigned record_headway_ = 0;  // of any try since its turn came, however often it has retried
  unsigned record_try_ = 0;      // the one that made it
  Duration retry_for_{};
  const bool failover_;
  unsigned last_headway_ = 0;
  Duration time_to_stall_;
  Timer wake_;
  Timeout stall_;
  Timeout deadline_;
  Timeout retry_window_;
  Timeout first_timeout_;  // `peer_timeout` from the first try
  Timeout identifying_;    // while it runs, later sessions wait to learn whether this has their peer
};

}  // namespace weft

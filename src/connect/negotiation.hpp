// A dialler's choice of link, in one try. It goes through this end's links in order of preference, proposes each over a
// handshake that fits, and confirms the first that works. It owns the proposed channel, and needs its worker's guard.
#pragma once

#include "base/timeout.hpp"
#include "connect/attempts.hpp"
#include "connect/connection.hpp"

namespace weft {

class Connector;

class Negotiation {
 public:
  // Both must outlive this.
  Negotiation(Connector& connector, Attempts& attempts);

  // Call it once the listener has greeted, and after each poll of the attempts. Returns the connection once the
  // listener has been told to take it; that ends the negotiation.
  std::optional<NewConnection> advance();
  // When advance() should be called though no socket is ready. It is `never` again afterwards.
  Time take_wake() { return std::exchange(wake_, never); }

  bool has_proposed() const { return channel_ != nullptr; }
  bool probing() const { return probing_; }  // which has a time limit of its own
  unsigned proposals() const { return proposals_; }
  // Rises with each answer that settles something.
  unsigned headway() const { return headway_; }

  // ---- What has gone wrong

  bool failed() const { return untried_.empty(); }
  Errc error() const { return error_; }
  bool listener_lacks_resources() const { return listener_lacks_resources_; }
  const std::vector<std::string>& verdicts() const { return verdicts_; }
  void note_timeout();

 private:
  const LinkType& link() const { return *untried_.front(); }
  bool within_limit();
  void propose(const std::shared_ptr<Attempt>& attempt);
  std::optional<NewConnection> follow_up();
  void on_reply(Handshake::Message reply);
  NewConnection confirm();
  void drop_proposal();
  bool try_other_ports(std::string_view why);
  void reject(std::string_view why);
  void postpone(std::string_view why);
  void wake_at(Time when) { wake_ = std::min(wake_, when); }

  Connector& connector_;
  Attempts& attempts_;
  std::vector<const LinkType*> untried_;    // the first is being tried
  std::vector<const LinkType*> postponed_;  // for `connection_limit`, until all others have failed
  bool last_resort_ = false;                // it has come to those

  std::shared_ptr<Attempt> proposed_on_;
  std::unique_ptr<Channel> channel_;
  PortTry port_try_;
  bool bonded_ = false;
  Time proposed_at_{};
  bool probing_ = false;
  Duration probe_time_{};
  Timeout probe_limit_;
  Time next_proposal_{};
  Duration busy_wait_;
  Time wake_ = never;

  unsigned proposals_ = 0;
  unsigned headway_ = 0;
  Errc error_ = Errc::unreachable;
  bool listener_lacks_resources_ = false;
  std::string busy_with_;  // as the listener has last said
  std::string rdma_failure_;
  std::vector<std::string> verdicts_;  // why each link was ruled out
};

}  // namespace weft

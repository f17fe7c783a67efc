// The listening side of one connection, once its dialler has proved itself: it answers proposals until one link is
// confirmed. It owns that handshake and the channel that it has offered; the connector opens the session, or gives the
// channel to the one that it joins. It runs in its worker's progress, under that worker's guard.
#pragma once

#include <memory>

#include "connect/accept_queue.hpp"
#include "connect/callers.hpp"
#include "connect/connection.hpp"
#include "connect/proposal.hpp"

namespace weft {

class Connector;

// Shared only so that it can outlive its own removal, until advance() returns.
class Acceptor : public std::enable_shared_from_this<Acceptor> {
 public:
  // Throws Error.
  Acceptor(Connector& connector, ProvedDialler dialler);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor();

  const std::string& origin() const { return origin_; }
  std::uint64_t messages() const { return messages_; }
  // Its dialler has been silent for longer than its next step can take.
  bool stalled() const;
  // The same, but soon enough for a dial from this end to succeed within a short `peer_timeout`.
  bool holds_up_own_dial() const;

 private:
  void advance() noexcept;
  void handle(Handshake::Message message);
  bool outstays() const;
  void consider(Handshake::Message message);
  bool may_go_on(const Proposal& proposal);
  bool may_join(const Proposal& proposal);
  NewConnection describe(const LinkType& link) const;
  void answer(Proposal proposal, std::vector<Fd> fds);
  void decline(Decline::Kind kind, std::string reason);
  void open(ConstSpan confirmation);
  void drop_channel() noexcept;
  void tick() noexcept;

  Connector& connector_;
  std::string origin_;
  std::unique_ptr<Handshake> handshake_;
  const bool joins_;
  RailId rail_ = 0;
  std::optional<Tls::Key> session_key_;  // if the channel is for a bond
  std::shared_ptr<Caller> caller_;       // once it has greeted
  const LinkType* link_ = nullptr;       // the one that this end has answered for
  std::unique_ptr<Channel> channel_;
  std::vector<std::string> places_;  // that certainly lead to the dialler
  std::uint64_t messages_ = 0;
  std::size_t refusals_ = 0;
  const Duration time_to_choose_;
  const Duration time_to_confirm_;  // over TCP
  // These two are counted in ticks, so that they leave out time in which this process was stopped.
  Duration silence_{};
  Duration age_{};
  Timer tick_;
};

}  // namespace weft

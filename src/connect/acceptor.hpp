// The listening side of one connection, once its dialler has proved itself: it answers proposals until one link is
// confirmed. It owns that handshake and the channel that it has offered; the connector opens the session. It runs in
// its worker's progress, under that worker's guard.
#pragma once

#include <memory>

#include "connect/accept_queue.hpp"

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

 private:
  void advance();
  void consider(Handshake::Message proposal);
  void drop_channel();

  Connector& connector_;
  std::string origin_;
  std::unique_ptr<Handshake> handshake_;
  const LinkType* link_ = nullptr;  // the one that this end has answered for
  std::unique_ptr<Channel> channel_;
  Timer deadline_;
};

}  // namespace weft

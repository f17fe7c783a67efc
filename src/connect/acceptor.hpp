// The listener's side of one handshake.
#pragma once

#include <memory>

#include "connect/address.hpp"
#include "connect/handshake.hpp"

namespace weft {

class Connector;

// Shared only so that it can outlive its own removal, until advance() returns.
class Acceptor : public std::enable_shared_from_this<Acceptor> {
 public:
  // With `by_port`, a dialler need not know the worker's token.
  Acceptor(Connector& connector, Fd socket, Path path, bool by_port);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor();

  bool proved() const { return handshake_.theirs().has_value(); }
  const std::string& origin() const { return origin_; }

 private:
  void advance();
  void consider(Handshake::Message proposal);
  void drop_channel();

  Connector& connector_;
  std::string origin_;
  Handshake handshake_;
  const LinkType* link_ = nullptr;  // the one that this end has answered for
  std::unique_ptr<Channel> channel_;
  Timer deadline_;
};

}  // namespace weft

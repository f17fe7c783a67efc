// The listener's side of one handshake.
#pragma once

#include <memory>

#include "engine/address.hpp"
#include "engine/parley.hpp"

namespace weft {

class Connector;

// Shared only so that it can outlive its own removal, until advance() returns.
class Admission : public std::enable_shared_from_this<Admission> {
 public:
  // With `by_port`, a dialler need not know the worker's token.
  Admission(Connector& connector, Fd socket, Path path, bool by_port);
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;
  ~Admission();

  bool proved() const { return parley_.theirs().has_value(); }
  const std::string& origin() const { return origin_; }

 private:
  void advance();
  void consider(Parley::Message proposal);
  void drop_channel();

  Connector& connector_;
  std::string origin_;
  Parley parley_;
  const LinkType* link_ = nullptr;  // the one that this end has answered for
  std::unique_ptr<Channel> channel_;
  Timer deadline_;
};

}  // namespace weft

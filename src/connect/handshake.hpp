// Owns one handshake socket, and speaks TLS with the pre-shared key and then a few messages over it. What they mean is
// for Dialler and Acceptor. docs/wire.md describes them. A dialler's is under its worker's guard. An accepted one
// starts on the keeper's thread, and moves to a worker once the dialler has proved itself.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/reactor.hpp"
#include "base/tls.hpp"
#include "connect/hello.hpp"
#include "link/link.hpp"

namespace weft {

// The identity in the dialler's TLS greeting: the worker that it wants, or 0 for whoever has the port.
std::string tls_identity(std::uint64_t worker);
// The same for a connection that joins a session with that worker.
std::string joining_identity(std::uint64_t worker);

class Handshake {
 public:
  enum class Type : std::uint8_t {
    hello = 1,
    propose = 2,   // dialler: a link's name and its offer
    answer = 3,    // listener: its own offer
    decline = 4,   // listener: why not this link
    busy = 5,      // listener: not now, and why
    withdraw = 6,  // dialler: the answered link has failed after all
    confirm = 7,   // dialler: the link is taken, and why the others were not. The last message on the socket
  };

  struct Message {
    Type type;
    Buffer body;
    std::vector<Fd> fds;
  };

  Handshake(Fd socket, Path path, std::unique_ptr<Tls> tls);

  // `on_ready` is called when prove() or next() may have news. After unwatch() another thread may take the handshake.
  void watch(Reactor& reactor, Reactor::Handler on_ready);
  void unwatch() { watch_.reset(); }
  // Runs TLS as far as it can, and says whether the other end has proved itself. Throws Error.
  bool prove();
  // To be called before next(), which sends `ours` as soon as the other end has proved itself.
  void set_hello(const Hello& ours) { ours_ = &ours; }
  // Moves the handshake on as far as it can, and returns the next message after the other end's hello, if one has
  // come. It never reads beyond that message. Throws Error if the connection or the other end has failed.
  std::optional<Message> next();
  void send(Type type, ConstSpan body = {}, std::span<const Fd> fds = {});

  Path path() const { return path_; }
  bool connected() const { return connected_; }
  // 1 once it is connected, 2 once the other end has proved itself, and 3 once that has greeted.
  unsigned stage() const { return (connected_ ? 1 : 0) + (proved_ ? 1 : 0) + (theirs_ ? 1 : 0); }
  // Whether TLS has had a whole record from the other end.
  bool has_heard() const { return heard_; }
  // Whether it has failed because the other end closed the socket without a word.
  bool hung_up() const { return hung_up_; }
  const std::optional<Hello>& theirs() const { return theirs_; }
  HandshakeInfo info(bool dialled) const;  // throws Error
  // Ends the handshake.
  ControlSocket release();

 private:
  [[noreturn]] void fail_socket(int error);
  void check_connecting();
  bool read_record();
  void write(std::span<const Fd> fds);

  Fd socket_;
  std::optional<Watch> watch_;
  Path path_;
  std::unique_ptr<Tls> tls_;
  const Hello* ours_ = nullptr;
  std::optional<Hello> theirs_;
  bool connected_ = false;
  bool heard_ = false;
  bool hung_up_ = false;
  bool proved_ = false;
  bool said_hello_ = false;
  Buffer record_;  // what has come of the next one
  std::vector<Fd> fds_;
};

}  // namespace weft

// One handshake socket: TLS with the pre-shared key, and then a few messages. docs/wire.md describes them.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/reactor.hpp"
#include "base/tls.hpp"
#include "link/link.hpp"

namespace weft {

// The wire versions that this release speaks.
inline constexpr std::uint16_t oldest_wire_version = 1;
inline constexpr std::uint16_t newest_wire_version = 1;

// What each end says first. A later release may append fields; what a reader does not know, it ignores.
struct Hello {
  std::uint16_t oldest_version = oldest_wire_version;
  std::uint16_t newest_version = newest_wire_version;
  std::uint64_t worker = 0;
  std::string process;  // "pid 12 on host"
  bool encrypt = false;
  std::vector<std::string> links;
  bool listens_everywhere = false;
  std::uint16_t port = 0;
  std::vector<SocketAddress> candidates;

  Buffer encode() const;
  // Throws Error if it is malformed, or if the two ends cannot work together.
  static Hello decode(ConstSpan bytes, const Hello& ours);
  std::string name() const;
};

// The identity in the dialler's TLS greeting: the worker that it wants, or 0 for whoever has the port.
std::string tls_identity(std::uint64_t worker);

class Handshake {
 public:
  enum class Type : std::uint8_t {
    hello = 1,
    propose,   // dialler: a link's name and its offer
    answer,    // listener: its own offer
    decline,   // listener: why not this link
    busy,      // listener: another connection between the two has precedence
    withdraw,  // dialler: the answered link has failed after all
    confirm,   // dialler: the link is taken, and why the others were not. The last message on the socket
  };

  struct Message {
    Type type;
    Buffer body;
    std::vector<Fd> fds;
  };

  // `ours` is sent as soon as TLS has proved the other end. `on_ready` is called when next() may have news.
  Handshake(Reactor& reactor, Fd socket, Path path, std::unique_ptr<Tls> tls, const Hello& ours,
            std::function<void()> on_ready);

  // Moves the handshake on as far as it can, and returns the next message after the other end's hello, if one has
  // come. It never reads beyond that message. Throws Error if the connection or the other end has failed.
  std::optional<Message> next();
  void send(Type type, ConstSpan body = {}, std::span<const Fd> fds = {});

  Path path() const { return path_; }
  bool connected() const { return connected_; }
  const std::optional<Hello>& theirs() const { return theirs_; }
  HandshakeInfo info(bool dialled) const;
  // Ends the handshake.
  ControlSocket release();

 private:
  bool read_record();
  void write(std::span<const Fd> fds);

  Fd socket_;
  std::optional<Watch> watch_;
  Path path_;
  std::unique_ptr<Tls> tls_;
  const Hello& ours_;
  std::optional<Hello> theirs_;
  bool connected_ = false;
  bool proved_ = false;
  Buffer record_;  // what has come of the next one
  std::vector<Fd> fds_;
};

}  // namespace weft

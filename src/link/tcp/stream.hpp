// Owns a connected, non-blocking TCP socket, and its TLS state if it is encrypted. It knows nothing of records.
#pragma once

#include <sys/uio.h>

#include <memory>
#include <span>
#include <string>

#include "link/link.hpp"
#include "link/tcp/path_monitor.hpp"

namespace weft::tcp {

inline constexpr std::string_view no_memory = "this process has no memory left for the connection";

class Stream {
 public:
  Stream() = default;
  explicit Stream(ControlSocket control) : socket_(std::move(control.socket)), tls_(std::move(control.tls)) {}

  int fd() const { return socket_.get(); }

  // Returns how many bytes it took; 0 if there is no room. After an error it takes nothing, and receive() tells why.
  std::size_t send(std::span<const iovec> pieces);
  // Sends ciphertext that an earlier send() could not write. Returns true if none is left.
  bool drain() { return !tls_ || drain_tls(); }

  // Returns how many bytes came; 0 if there are none yet, or if ended() is now true.
  std::size_t receive(std::span<const iovec> pieces);
  bool ended() const { return !why_ended_.empty(); }
  std::string_view why_ended() const { return details_.empty() ? why_ended_ : details_; }
  // Sends no more. receive() gives what has arrived, and then ends with `why`, which must be a literal.
  void abort(std::string_view why);

  // As in Channel, for the bytes that send() has taken.
  Headway headway() const;
  std::string_view explain_silence() const { return path_.explain_silence(fd()); }

 private:
  std::size_t send_plain(std::span<const iovec> pieces);
  std::size_t receive_plain(std::span<const iovec> pieces);
  std::size_t after_unusual_send(long sent);
  void end(int error);
  bool drain_tls();
  std::size_t receive_tls(std::span<const iovec> pieces);

  Fd socket_;
  std::unique_ptr<Tls> tls_;
  int send_error_ = 0;  // saved for receive(), since the kernel reports a reset only once
  PathMonitor path_;
  // The two views are literals, so that a stream can end without memory.
  std::string_view why_aborted_;
  std::string_view why_ended_;
  std::string details_;  // a fuller form of why_ended_, or empty
};

}  // namespace weft::tcp

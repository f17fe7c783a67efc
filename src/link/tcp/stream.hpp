// Owns a connected, non-blocking TCP socket, and its TLS state if it is encrypted. It knows nothing of records.
#pragma once

#include <sys/uio.h>

#include <memory>
#include <span>
#include <string>

#include "link/link.hpp"

namespace weft::tcp {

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
  const std::string& why_ended() const { return why_ended_; }

 private:
  std::size_t send_plain(std::span<const iovec> pieces);
  std::size_t receive_plain(std::span<const iovec> pieces);
  bool drain_tls();
  std::size_t receive_tls(std::span<const iovec> pieces);

  Fd socket_;
  std::unique_ptr<Tls> tls_;
  int send_error_ = 0;  // saved for receive(), since the kernel reports a reset only once
  std::string why_ended_;
};

}  // namespace weft::tcp

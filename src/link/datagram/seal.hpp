// Encrypts and authenticates the packets of one direction of a channel, with OpenSSL's AES-256-GCM.
#pragma once

#include <memory>
#include <optional>

#include "base/tls.hpp"

struct evp_cipher_ctx_st;

namespace weft::datagram {

// The header stays readable and is authenticated. Its packet number is the nonce. The key is derived from its
// connection id, since one handshake may try several links, and each of them numbers from 1.
class Seal {
 public:
  static constexpr std::size_t tag_size = 16;
  // Each run of this many numbers has a key of its own, which keeps GCM within the limits of RFC 8446, 5.5.
  static constexpr std::uint64_t packets_per_key = 1 << 22;

  explicit Seal(const Tls::Key& key);  // throws Error

  // Both work in place, on a header, a body and room for the tag. False if OpenSSL failed or the packet was altered.
  bool close(Span packet) { return crypt(packet, true); }
  bool open(Span packet) { return crypt(packet, false); }

 private:
  using Run = std::array<std::uint64_t, 2>;  // a connection id, and a packet number divided by packets_per_key

  bool use_key(const Run& run);
  bool crypt(Span packet, bool encrypt);

  Tls::Key key_;
  std::optional<Run> run_;  // whose key the context holds
  std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> context_;
};

}  // namespace weft::datagram

// Encrypts and authenticates the packets of one direction of a connection, with OpenSSL's AES-256-GCM.
#pragma once

#include <memory>
#include <optional>

#include "base/tls.hpp"

struct evp_cipher_ctx_st;

namespace weft::datagram {

// The header is authenticated but not encrypted, and its packet number is the nonce. The key also depends on the
// connection id, because one handshake may try several links and each numbers its packets from 1.
class PacketCipher {
 public:
  static constexpr std::size_t tag_size = 16;
  // The key changes after this many packets, which keeps GCM within the limits of RFC 8446, 5.5.
  static constexpr std::uint64_t packets_per_key = 1 << 22;
  static_assert(packets_per_key * 65536 <= (std::uint64_t{1} << 24) * 16384, "as many bytes as 2^24 full records");

  explicit PacketCipher(const Tls::Key& key);  // throws Error

  // Both work in place, on a header, a body and room for the tag. False if OpenSSL failed or the packet was altered.
  bool seal(Span packet) { return crypt(packet, true); }
  bool open(Span packet) { return crypt(packet, false); }

 private:
  using KeyPhase = std::array<std::uint64_t, 2>;  // a connection id, and a packet number divided by packets_per_key

  bool use_key(const KeyPhase& phase);
  bool crypt(Span packet, bool encrypt);

  Tls::Key key_;
  std::optional<KeyPhase> phase_;  // whose key the context holds
  std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> context_;
};

}  // namespace weft::datagram

// TLS 1.3 with a pre-shared key, from OpenSSL. It works on memory; the caller moves the bytes.
#pragma once

#include <array>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.hpp"
#include "base/fork.hpp"

struct ssl_st;

namespace weft {

// Any call may throw std::bad_alloc, after which the connection is of no use.
class Tls {
 public:
  using Key = std::array<std::byte, 32>;
  // The key for the identity that a dialler gave, or nothing to refuse it.
  using KeyFinder = std::function<std::optional<Key>(std::string_view identity)>;

  static constexpr std::size_t record_header = 5;
  // After this many records, the next write changes the key; after twice as many from the peer, it asks the peer to.
  // AES-GCM allows 2^24.5 (RFC 8446, 5.5).
  static constexpr std::uint64_t default_records_per_key = 1 << 22;

  // The first call starts OpenSSL, which takes milliseconds. Throws Error if the host has set that up to no use.
  static Key derive_key(ConstSpan token, std::string_view secret);

  // The dialling side, and the accepting side.
  Tls(std::string identity, const Key& key, std::uint64_t records_per_key = default_records_per_key);
  explicit Tls(KeyFinder find_key, std::uint64_t records_per_key = default_records_per_key);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  // The length of the body of the TLS record that starts with `header`. Throws Error if it is not TLS.
  static std::size_t record_body(ConstSpan header);

  // Takes bytes from the peer.
  void feed(ConstSpan ciphertext);
  // The same without a copy: receive into input_room(), then report the count with fed().
  Span input_room(std::size_t size);
  void fed(std::size_t size) { input_end_ += size; }
  // Advances the handshake, and says whether it is complete. Throws Error: access_denied if the keys differ,
  // unsupported if the identity was refused, unreachable if the other end lacks resources, else peer_failed.
  bool handshake();
  // Returns how many bytes it decrypted: 0 if more must be fed. Throws Error if they were altered.
  std::size_t read(Span plaintext);
  void write(ConstSpan plaintext);

  // Ciphertext that waits to be sent. sent() consumes its first `size` bytes.
  ConstSpan output() const { return ConstSpan(output_).subspan(output_sent_); }
  void sent(std::size_t size);

  // A key that only the two ends of this handshake can compute. Different labels give independent keys.
  Key export_key(std::string_view label) const;

 private:
  struct Callbacks;

  void start();
  void update_keys();
  [[noreturn]] void throw_failure();

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  std::string identity_;
  KeyFinder find_key_;
  std::uint64_t records_per_key_;
  std::uint64_t records_out_ = 0;         // under the current key
  std::uint64_t records_in_ = 0;          // the same, or since the peer was asked to change it
  std::optional<ForkLock> changing_key_;  // to the end of that read() or write(), which takes OpenSSL's locks
  std::exception_ptr thrown_;             // in a callback
  Buffer input_;
  std::size_t input_read_ = 0;
  std::size_t input_end_ = 0;
  Buffer output_;
  std::size_t output_sent_ = 0;
};

}  // namespace weft

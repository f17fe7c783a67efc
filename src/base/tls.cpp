// Implements Tls. Owns the one SSL_CTX of the process.
#include "base/tls.hpp"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>

#include "base/fork.hpp"

namespace weft {
namespace {

const unsigned char* unsigned_chars(const void* bytes) { return static_cast<const unsigned char*>(bytes); }

void require(bool ok, std::string_view call) {
  if (ok) return;
  const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  fail(Errc::out_of_resources, "OpenSSL's {} failed: {}", call, reason != nullptr ? reason : "no reason given");
}

// OpenSSL takes an external pre-shared key in the form of a session.
SSL_SESSION* session_for(SSL* ssl, const Tls::Key& key) {
  constexpr unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};
  SSL_SESSION* const session = SSL_SESSION_new();
  if (session != nullptr && SSL_SESSION_set1_master_key(session, unsigned_chars(key.data()), key.size()) == 1 &&
      SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, aes_128_gcm_sha256)) == 1 &&
      SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) == 1) {
    return session;
  }
  SSL_SESSION_free(session);
  return nullptr;
}

}  // namespace

struct Tls::Callbacks {
  static int use_key(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity, std::size_t* size,
                     SSL_SESSION** session) {
    const auto& tls = *static_cast<Tls*>(SSL_get_app_data(ssl));
    *identity = unsigned_chars(tls.identity_.data());
    *size = tls.identity_.size();
    return find_key(ssl, *identity, *size, session);
  }

  // If there is no key, the handshake falls back to certificates and fails, since there are none.
  static int find_key(SSL* ssl, const unsigned char* identity, std::size_t size, SSL_SESSION** session) {
    const auto& tls = *static_cast<Tls*>(SSL_get_app_data(ssl));
    const std::optional<Key> key = tls.find_key_({reinterpret_cast<const char*>(identity), size});
    *session = key ? session_for(ssl, *key) : nullptr;
    return 1;
  }

  // OpenSSL reads and writes the two buffers directly. Its own memory BIO would copy each byte twice more.
  static int read(BIO* bio, char* to, std::size_t most, std::size_t* size) {
    Tls& tls = *static_cast<Tls*>(BIO_get_data(bio));
    *size = std::min(most, tls.input_end_ - tls.input_read_);
    copy_bytes(reinterpret_cast<std::byte*>(to), tls.input_.data() + tls.input_read_, *size);
    tls.input_read_ += *size;
    BIO_clear_retry_flags(bio);
    if (*size == 0) BIO_set_retry_read(bio);
    return *size != 0 ? 1 : 0;
  }

  static int write(BIO* bio, const char* from, std::size_t size, std::size_t* written) try {
    Buffer& output = static_cast<Tls*>(BIO_get_data(bio))->output_;
    const auto* const bytes = reinterpret_cast<const std::byte*>(from);
    output.insert(output.end(), bytes, bytes + size);
    *written = size;
    return 1;
  } catch (const std::bad_alloc&) {
    return 0;
  }

  static BIO_METHOD* buffers() {
    static BIO_METHOD* const method = [] {
      BIO_METHOD* const made = BIO_meth_new(BIO_TYPE_SOURCE_SINK | BIO_get_new_index(), "weft");
      const auto control = [](BIO*, int command, long, void*) -> long { return command == BIO_CTRL_FLUSH ? 1 : 0; };
      require(made != nullptr && BIO_meth_set_read_ex(made, read) == 1 && BIO_meth_set_write_ex(made, write) == 1 &&
                  BIO_meth_set_ctrl(made, control) == 1,
              "BIO_meth_new");
      return made;
    }();
    return method;
  }

  // One for the process, made at the first handshake because loading OpenSSL takes milliseconds. Never freed, and
  // OpenSSL is asked not to clean up at exit, when a keeper may still be running.
  static SSL_CTX* context() {
    static SSL_CTX* const instance = [] {
      OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
      SSL_CTX* const made = SSL_CTX_new(TLS_method());
      require(made != nullptr && SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) == 1 &&
                  SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") == 1 &&
                  SSL_CTX_set1_groups_list(made, "X25519:P-256") == 1 && SSL_CTX_set_num_tickets(made, 0) == 1,
              "SSL_CTX_new");
      SSL_CTX_clear_options(made, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
      SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
      SSL_CTX_set_psk_use_session_callback(made, use_key);
      SSL_CTX_set_psk_find_session_callback(made, find_key);
      return made;
    }();
    return instance;
  }
};

Tls::Key Tls::derive_key(ConstSpan token, std::string_view secret) {
  const ForkLock no_fork;
  Callbacks::context();
  const Buffer input = Writer().text("weft pre-shared key 1").text(secret).take();
  Key key{};
  require(HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()), unsigned_chars(input.data()), input.size(),
               reinterpret_cast<unsigned char*>(key.data()), nullptr) != nullptr,
          "HMAC");
  return key;
}

Tls::Tls(std::string identity, const Key& key)
    : ssl_(nullptr, SSL_free), identity_(std::move(identity)), find_key_([key](std::string_view) { return key; }) {
  start();
  // No authority is trusted, so a server that shows a certificate in place of the key is refused.
  SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);
  SSL_set_connect_state(ssl_.get());
}

Tls::Tls(KeyFinder find_key) : ssl_(nullptr, SSL_free), find_key_(std::move(find_key)) {
  start();
  SSL_set_accept_state(ssl_.get());
}

Tls::~Tls() {
  const ForkLock no_fork;
  ssl_.reset();
}

void Tls::start() {
  const ForkLock no_fork;
  ssl_.reset(SSL_new(Callbacks::context()));
  require(ssl_ != nullptr, "SSL_new");
  SSL_set_app_data(ssl_.get(), this);
  BIO* const bio = BIO_new(Callbacks::buffers());
  require(bio != nullptr, "BIO_new");
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_.get(), bio, bio);
}

std::size_t Tls::record_body(ConstSpan header) {
  const auto at = [&](std::size_t i) { return std::to_integer<std::size_t>(header[i]); };
  const std::size_t size = (at(3) << 8) | at(4);
  if (at(0) < SSL3_RT_CHANGE_CIPHER_SPEC || at(0) > SSL3_RT_APPLICATION_DATA || at(1) != TLS1_VERSION_MAJOR ||
      size == 0 || size > SSL3_RT_MAX_TLS13_ENCRYPTED_LENGTH) {
    fail(Errc::peer_failed, "what it sends is not Weft's handshake");
  }
  return size;
}

Span Tls::input_room(std::size_t size) {
  if (input_read_ == input_end_) input_read_ = input_end_ = 0;
  if (input_.size() < input_end_ + size) input_.resize(input_end_ + size);
  return Span(input_).subspan(input_end_, size);
}

void Tls::feed(ConstSpan ciphertext) {
  std::ranges::copy(ciphertext, input_room(ciphertext.size()).data());
  fed(ciphertext.size());
}

bool Tls::handshake() {
  const ForkLock no_fork;
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_.get());
  if (result != 1 && SSL_get_error(ssl_.get(), result) != SSL_ERROR_WANT_READ) throw_failure();
  if (result == 1 && SSL_session_reused(ssl_.get()) != 1) fail(Errc::access_denied, "it did not prove the key");
  return result == 1;
}

std::size_t Tls::read(Span plaintext) {
  ERR_clear_error();
  std::size_t size = 0;
  if (SSL_read_ex(ssl_.get(), plaintext.data(), plaintext.size(), &size) == 1) return size;
  if (SSL_get_error(ssl_.get(), 0) != SSL_ERROR_WANT_READ) throw_failure();
  return 0;
}

void Tls::write(ConstSpan plaintext) {
  std::size_t size = 0;
  if (!plaintext.empty() && SSL_write_ex(ssl_.get(), plaintext.data(), plaintext.size(), &size) != 1) throw_failure();
}

void Tls::sent(std::size_t size) {
  output_sent_ += size;
  if (output_sent_ < output_.size()) return;
  output_.clear();
  output_sent_ = 0;
}

void Tls::throw_failure() {
  const unsigned long error = ERR_peek_last_error();
  const char* const reason = ERR_reason_error_string(error);
  ERR_clear_error();
  switch (ERR_GET_REASON(error)) {
    // OpenSSL 3.0 answers a wrong key with the first alert, later releases with the second.
    case SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER:
    case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
    case SSL_R_BINDER_DOES_NOT_VERIFY:
      fail(Errc::access_denied, "the two sides have different secrets (WEFT_SECRET), or the address was altered");
    case SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE:
    case SSL_R_NO_SUITABLE_SIGNATURE_ALGORITHM:
    case SSL_R_NO_SHARED_CIPHER: fail(Errc::unsupported, "the listener is not the worker that was asked for");
    default: fail(Errc::peer_failed, "TLS: {}", reason != nullptr ? reason : "the session has ended");
  }
}

Tls::Key Tls::export_key(std::string_view label) const {
  const ForkLock no_fork;
  Key key{};
  require(SSL_export_keying_material(ssl_.get(), reinterpret_cast<unsigned char*>(key.data()), key.size(), label.data(),
                                     label.size(), nullptr, 0, 0) == 1,
          "SSL_export_keying_material");
  return key;
}

}  // namespace weft

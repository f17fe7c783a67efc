// Implements Tls. Owns the one SSL_CTX of the process.
#include "base/tls.hpp"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>

#include <atomic>

#include "base/openssl.hpp"

namespace weft {
namespace {

const unsigned char* unsigned_chars(const void* bytes) { return static_cast<const unsigned char*>(bytes); }

void require(bool ok, std::string_view task) {
  if (!ok) fail_openssl(task);
}

// Ends a ForkLock that a callback may take.
struct Released {
  ~Released() { lock.reset(); }
  std::optional<ForkLock>& lock;
};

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
  fail_openssl("take the pre-shared key");
}

// The first handshake has OpenSSL load the rest of its algorithms, and one that it cannot load for lack of memory is
// missing for good. So a process does that handshake with itself, when it makes its first worker.
void rehearse_once() {
  static std::atomic<bool> done = false;
  if (done) return;
  Tls dialler("rehearsal", {});
  Tls acceptor([](std::string_view) { return Tls::Key{}; });
  const auto turn = [](Tls& from, Tls& to) {
    from.handshake();
    to.feed(from.output());
    from.sent(from.output().size());
  };
  try {
    for (int round = 0; round < 2; ++round) {
      turn(dialler, acceptor);
      turn(acceptor, dialler);
    }
  } catch (const Error& error) {
    fail_openssl(fmt::format("do a handshake with itself ({})", cause(error)));
  }
  done = true;
}

}  // namespace

// No exception may pass through OpenSSL. These keep it in `thrown_`, and make the call fail.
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
    Tls& tls = *static_cast<Tls*>(SSL_get_app_data(ssl));
    try {
      const std::optional<Key> key = tls.find_key_({reinterpret_cast<const char*>(identity), size});
      *session = key ? session_for(ssl, *key) : nullptr;
      return 1;
    } catch (...) {
      tls.thrown_ = std::current_exception();
      return 0;
    }
  }

  // Sees each record and each message, in both directions, before OpenSSL acts on it.
  static void observe(int outbound, int /*version*/, int type, const void* bytes, std::size_t size, SSL* /*ssl*/,
                      void* self) {
    Tls& tls = *static_cast<Tls*>(self);
    std::uint64_t& records = outbound != 0 ? tls.records_out_ : tls.records_in_;
    if (type == SSL3_RT_HEADER) ++records;
    if (type != SSL3_RT_HANDSHAKE || size == 0 || *unsigned_chars(bytes) != SSL3_MT_KEY_UPDATE) return;
    records = 0;
    if (!tls.changing_key_) tls.changing_key_.emplace();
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

  static int write(BIO* bio, const char* from, std::size_t size, std::size_t* written) {
    Tls& tls = *static_cast<Tls*>(BIO_get_data(bio));
    const auto* const bytes = reinterpret_cast<const std::byte*>(from);
    try {
      tls.output_.insert(tls.output_.end(), bytes, bytes + size);
    } catch (const std::bad_alloc&) {
      tls.thrown_ = std::current_exception();
      return 0;
    }
    *written = size;
    return 1;
  }

  static BIO_METHOD* buffers() {
    static BIO_METHOD* const method = [] {
      BIO_METHOD* const made = BIO_meth_new(BIO_TYPE_SOURCE_SINK | BIO_get_new_index(), "weft");
      const auto control = [](BIO*, int command, long, void*) -> long { return command == BIO_CTRL_FLUSH ? 1 : 0; };
      require(made != nullptr && BIO_meth_set_read_ex(made, read) == 1 && BIO_meth_set_write_ex(made, write) == 1 &&
                  BIO_meth_set_ctrl(made, control) == 1,
              "make a BIO method");
      return made;
    }();
    return method;
  }

  // One for the process. Never freed, since a keeper may still be running at exit.
  static SSL_CTX* context() {
    static SSL_CTX* const instance = [] {
      SSL_CTX* const made = make_tls_context();
      SSL_CTX_set_psk_use_session_callback(made, use_key);
      SSL_CTX_set_psk_find_session_callback(made, find_key);
      return made;
    }();
    return instance;
  }
};

Tls::Key Tls::derive_key(ConstSpan token, std::string_view secret) {
  rehearse_once();
  const ForkLock no_fork;
  const Buffer input = Writer().text("weft pre-shared key 1").text(secret).take();
  Key key{};
  require(HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()), unsigned_chars(input.data()), input.size(),
               reinterpret_cast<unsigned char*>(key.data()), nullptr) != nullptr,
          "compute an HMAC with SHA-256");
  return key;
}

Tls::Tls(std::string identity, const Key& key, std::uint64_t records_per_key)
    : ssl_(nullptr, SSL_free),
      identity_(std::move(identity)),
      find_key_([key](std::string_view) { return key; }),
      records_per_key_(records_per_key) {
  start();
  // No authority is trusted, so a server that shows a certificate in place of the key is refused.
  SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);
  SSL_set_connect_state(ssl_.get());
}

Tls::Tls(KeyFinder find_key, std::uint64_t records_per_key)
    : ssl_(nullptr, SSL_free), find_key_(std::move(find_key)), records_per_key_(records_per_key) {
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
  require(ssl_ != nullptr, "start a connection");
  require(SSL_set_app_data(ssl_.get(), this) == 1, "start a connection");
  BIO* const bio = BIO_new(Callbacks::buffers());
  require(bio != nullptr, "make a BIO");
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
  if (result != 1) return false;
  if (SSL_session_reused(ssl_.get()) != 1) fail(Errc::access_denied, "it did not prove the key");
  SSL_set_msg_callback(ssl_.get(), Callbacks::observe);
  SSL_set_msg_callback_arg(ssl_.get(), this);
  return true;
}

std::size_t Tls::read(Span plaintext) {
  if (input_read_ == input_end_ && SSL_pending(ssl_.get()) == 0) return 0;
  const Released released{changing_key_};
  ERR_clear_error();
  std::size_t size = 0;
  if (SSL_read_ex(ssl_.get(), plaintext.data(), plaintext.size(), &size) == 1) return size;
  if (SSL_get_error(ssl_.get(), 0) != SSL_ERROR_WANT_READ) throw_failure();
  return 0;
}

void Tls::write(ConstSpan plaintext) {
  if (plaintext.empty()) return;
  const Released released{changing_key_};
  if (records_out_ >= records_per_key_ || records_in_ / 2 >= records_per_key_) update_keys();
  std::size_t size = 0;
  if (SSL_write_ex(ssl_.get(), plaintext.data(), plaintext.size(), &size) != 1) throw_failure();
}

// The KeyUpdate leaves with the next write. A peer of release 0.1 changes its own key only when it is asked to.
void Tls::update_keys() {
  if (SSL_get_key_update_type(ssl_.get()) != SSL_KEY_UPDATE_NONE) return;  // the peer has asked for one
  const bool ask = records_in_ / 2 >= records_per_key_;
  if (ask) records_in_ = 0;
  if (SSL_key_update(ssl_.get(), ask ? SSL_KEY_UPDATE_REQUESTED : SSL_KEY_UPDATE_NOT_REQUESTED) != 1) throw_failure();
}

void Tls::sent(std::size_t size) {
  output_sent_ += size;
  if (output_sent_ < output_.size()) return;
  output_.clear();
  output_sent_ = 0;
}

void Tls::throw_failure() {
  if (thrown_) {
    ERR_clear_error();
    std::rethrow_exception(thrown_);
  }
  check_openssl_memory();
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
    case SSL_R_TLSV1_ALERT_INTERNAL_ERROR:
      fail(Errc::unreachable, "its OpenSSL has failed, probably for lack of memory");
    case SSL_R_NO_SHARED_GROUPS:
    case SSL_R_NO_SUITABLE_KEY_SHARE:
      fail(Errc::unsupported, "the two sides' OpenSSL configurations have no key exchange in common");
    default: fail(Errc::peer_failed, "TLS: {}", reason != nullptr ? reason : "the session has ended");
  }
}

Tls::Key Tls::export_key(std::string_view label) const {
  const ForkLock no_fork;
  Key key{};
  require(SSL_export_keying_material(ssl_.get(), reinterpret_cast<unsigned char*>(key.data()), key.size(), label.data(),
                                     label.size(), nullptr, 0, 0) == 1,
          "export a key");
  return key;
}

}  // namespace weft

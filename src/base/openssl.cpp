// Implements openssl.hpp.
#include "base/openssl.hpp"

#include <fmt/format.h>
#include <openssl/conf.h>
#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>

#include <memory>

#include "base/mapping.hpp"
#include "base/openssl_modules.hpp"

namespace weft {
namespace {

std::string configuration_file() {
  const std::unique_ptr<char, void (*)(char*)> path(CONF_get1_default_config_file(),
                                                    [](char* text) { OPENSSL_free(text); });
  return path ? printable(path.get()) : "unknown";
}

// A list is refused whole if the providers lack one of its groups, as FIPS providers lack X25519.
void set_available_groups(SSL_CTX* context) {
  std::string groups;
  for (const char* const group : {"X25519", "P-256", "P-384"}) {
    ERR_clear_error();
    std::string longer = groups.empty() ? group : groups + ":" + group;
    if (SSL_CTX_set1_groups_list(context, longer.c_str()) == 1) groups = std::move(longer);
    check_openssl_memory();
  }
  if (groups.empty()) fail_openssl("find X25519, P-256 or P-384");
  ERR_clear_error();
}

// The configuration's `system_default` section is for talking to unknown software. Weft's protocol has no choices.
bool override_defaults(SSL_CTX* context) {
  SSL_CTX_clear_options(context, SSL_CTX_get_options(context));
  SSL_CTX_set_options(context, SSL_OP_NO_COMPRESSION);
  SSL_CTX_set_security_level(context, 2);
  SSL_CTX_set_verify(context, SSL_VERIFY_NONE, nullptr);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
         SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) == 1 && SSL_CTX_set_block_padding(context, 0) == 1 &&
         SSL_CTX_set_num_tickets(context, 0) == 1 && SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") == 1;
}

}  // namespace

// Only the first error counts, since OpenSSL reports many failures of what it calls as a lack of memory.
void check_openssl_memory() {
  if (ERR_GET_REASON(ERR_peek_error()) != ERR_R_MALLOC_FAILURE) return;
  ERR_clear_error();
  throw std::bad_alloc();
}

void fail_openssl(std::string_view task) {
  check_openssl_memory();
  // The first errors are the causes of the rest.
  constexpr int most_reasons = 3;
  std::string reasons;
  const char* detail = nullptr;
  for (int i = 0; i < most_reasons; ++i) {
    const unsigned long error = ERR_get_error_all(nullptr, nullptr, nullptr, &detail, nullptr);
    if (error == 0) break;
    const char* const reason = ERR_reason_error_string(error);
    reasons += fmt::format(": {}", reason != nullptr ? reason : "an error");
    if (*detail != 0) reasons += fmt::format(" ({})", printable(detail));
  }
  ERR_clear_error();
  fail(Errc::unsupported, "OpenSSL could not {}{}; see its configuration, {} (OPENSSL_CONF names another)", task,
       reasons, configuration_file());
}

SSL_CTX* make_tls_context() {
  // OpenSSL 3.0 takes half a megabyte to start, and crashes if it runs out on the way. This throws instead.
  static_cast<void>(Mapping(std::size_t{2} << 20));
  // No cleanup at exit, when a keeper may still be running, or a static worker has yet to deliver.
  const bool started = OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1;
  if (const std::string_view failure = openssl_module_failure(); !failure.empty()) {
    ERR_clear_error();
    fail_openssl(fmt::format("load Weft's own copy of the module {}", failure));
  }
  if (!started) fail_openssl("start");
  // Making the context hides this failure, which would otherwise show only in each handshake.
  if (unsigned char byte = 0; RAND_bytes(&byte, 1) != 1) {
    random_value<char>();  // throws if the kernel is the cause
    fail_openssl("make random numbers");
  }
  std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  if (!context || !override_defaults(context.get())) fail_openssl("find the algorithms of TLS 1.3");
  set_available_groups(context.get());
  return context.release();
}

}  // namespace weft

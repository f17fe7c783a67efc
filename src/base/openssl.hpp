// Sets up OpenSSL, and words its failures.
//
// Weft links a private copy of it (WEFT_PRIVATE_OPENSSL). A library context of its own would not be enough: the first
// call of libssl loads the configuration into the default context and settles whether OPENSSL_cleanup() runs at exit,
// and after that cleanup no context works. The copy reads the host's configuration, so its providers and its FIPS mode
// hold for Weft too: see openssl_modules.hpp.
#pragma once

#include <string_view>

struct ssl_ctx_st;

namespace weft {

// Throws for the call of OpenSSL's that has just failed, and empties this thread's error queue: std::bad_alloc, or an
// Error that gives OpenSSL's reasons and names its configuration.
[[noreturn]] void fail_openssl(std::string_view task);

// Throws std::bad_alloc if that is why OpenSSL has failed, and then empties the error queue.
void check_openssl_memory();

// A context for TLS 1.3 with AES-128-GCM and no tickets. Call it before anything else of OpenSSL's, under a ForkLock.
ssl_ctx_st* make_tls_context();

}  // namespace weft

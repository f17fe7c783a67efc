// Gives Weft's private OpenSSL an instance of its own of each module that the configuration names.
//
// A provider such as fips.so serves only the first OpenSSL that starts it, and dlopen() gives every caller the same
// instance. So Weft loads a copy of the file, and leaves the original to the program. The FIPS self-test still reads
// the original, by the name that OpenSSL knows.
#pragma once

#include <string_view>

// The build puts this in place of dlopen() in libcrypto.a, and nowhere else. It runs while OpenSSL starts, under a
// ForkLock, and does not use operator new, since OpenSSL never tries again.
extern "C" void* weft_open_openssl_module(const char* name, int flags) noexcept;

namespace weft {

// Why a module that the host can load was not loaded for Weft, or empty. OpenSSL itself would go on without it.
std::string_view openssl_module_failure();

}  // namespace weft

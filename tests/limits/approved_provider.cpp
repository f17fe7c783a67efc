// An OpenSSL provider that behaves as a FIPS one does: its algorithms have the property fips=yes, it can make no
// X25519 key, and it serves only the first OpenSSL that starts it. It borrows the algorithms from the default provider.
#include <openssl/core.h>
#include <openssl/core_dispatch.h>
#include <openssl/crypto.h>
#include <openssl/provider.h>

#include <array>
#include <string_view>

namespace {

const OSSL_DISPATCH* first_core = nullptr;
OSSL_PROVIDER* lender = nullptr;
// By operation. Each list ends with an empty entry.
std::array<std::array<OSSL_ALGORITHM, 512>, OSSL_OP__HIGHEST + 1> approved{};

void borrow(int operation) {
  int uncached = 0;
  std::size_t count = 0;
  const OSSL_ALGORITHM* next = OSSL_PROVIDER_query_operation(lender, operation, &uncached);
  for (; next != nullptr && next->algorithm_names != nullptr; ++next) {
    if (std::string_view(next->algorithm_names).starts_with("X25519")) continue;
    approved.at(operation).at(count++) = {next->algorithm_names, "fips=yes", next->implementation, nullptr};
  }
}

const OSSL_ALGORITHM* algorithms(void* /*context*/, int operation, int* uncached) {
  *uncached = 0;
  return operation <= OSSL_OP__HIGHEST ? approved.at(operation).data() : nullptr;
}

int capabilities(void* /*context*/, const char* name, OSSL_CALLBACK* callback, void* argument) {
  return OSSL_PROVIDER_get_capabilities(lender, name, callback, argument);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int OSSL_provider_init(const OSSL_CORE_HANDLE* /*handle*/,
                                                                 const OSSL_DISPATCH* in, const OSSL_DISPATCH** out,
                                                                 void** provctx) {
  static const OSSL_DISPATCH functions[] = {
      {OSSL_FUNC_PROVIDER_QUERY_OPERATION, reinterpret_cast<void (*)()>(algorithms)},
      {OSSL_FUNC_PROVIDER_GET_CAPABILITIES, reinterpret_cast<void (*)()>(capabilities)},
      {0, nullptr}};
  if (first_core != nullptr && first_core != in) return 0;
  first_core = in;
  // The configuration that loads this provider is not for the OpenSSL that it borrows from.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr);
  lender = OSSL_PROVIDER_load(OSSL_LIB_CTX_new(), "default");
  if (lender == nullptr) return 0;
  for (int operation = 1; operation <= OSSL_OP__HIGHEST; ++operation) borrow(operation);
  *out = functions;
  *provctx = OSSL_PROVIDER_get0_provider_ctx(lender);
  return 1;
}

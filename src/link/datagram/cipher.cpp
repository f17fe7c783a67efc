// Implements PacketCipher.
#include "link/datagram/cipher.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <array>

#include "base/fork.hpp"
#include "base/openssl.hpp"
#include "link/datagram/packet.hpp"

namespace weft::datagram {

PacketCipher::PacketCipher(const Tls::Key& key) : key_(key), context_(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free) {
  const ForkLock no_fork;
  if (!context_ || EVP_CipherInit_ex2(context_.get(), EVP_aes_256_gcm(), nullptr, nullptr, 1, nullptr) != 1) {
    fail_openssl("set up AES-256-GCM");
  }
}

bool PacketCipher::use_key(const KeyPhase& phase) {
  const ForkLock no_fork;
  std::array<unsigned char, 32> key{};
  const bool ok =
      HMAC(EVP_sha256(), key_.data(), static_cast<int>(key_.size()),
           reinterpret_cast<const unsigned char*>(phase.data()), sizeof phase, key.data(), nullptr) != nullptr &&
      EVP_CipherInit_ex2(context_.get(), nullptr, key.data(), nullptr, -1, nullptr) == 1;
  if (!ok) ERR_clear_error();
  phase_ = ok ? std::optional(phase) : std::nullopt;
  return ok;
}

bool PacketCipher::crypt(Span packet, bool encrypt) {
  if (packet.size() < sizeof(Header) + tag_size) return false;
  const auto fields = load<Header>(packet.data());
  std::array<unsigned char, 12> nonce{};
  std::memcpy(nonce.data(), &fields.number, sizeof fields.number);

  const KeyPhase phase{fields.connection, fields.number / packets_per_key};
  if (phase_ != phase && !use_key(phase)) return false;

  EVP_CIPHER_CTX* const context = context_.get();
  auto* const header = reinterpret_cast<unsigned char*>(packet.data());
  unsigned char* const body = header + sizeof(Header);
  unsigned char* const tag = header + packet.size() - tag_size;
  int written = 0;
  const bool ok = EVP_CipherInit_ex2(context, nullptr, nullptr, nonce.data(), encrypt ? 1 : 0, nullptr) == 1 &&
                  EVP_CipherUpdate(context, nullptr, &written, header, sizeof(Header)) == 1 &&
                  EVP_CipherUpdate(context, body, &written, body, static_cast<int>(tag - body)) == 1 &&
                  (encrypt || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, tag_size, tag) == 1) &&
                  EVP_CipherFinal_ex(context, tag, &written) == 1 &&
                  (!encrypt || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, tag_size, tag) == 1);
  if (!ok) ERR_clear_error();
  return ok;
}

}  // namespace weft::datagram

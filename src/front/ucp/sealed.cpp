// Implements sealed.hpp.
#include "front/ucp/sealed.hpp"

#include <boost/crc.hpp>
#include <cstdlib>

#include "front/ucp/status.hpp"

namespace weft::ucp {
namespace {

constexpr std::string_view magic = "weft";
constexpr std::uint8_t sealed_format = 1;
constexpr std::size_t head_size = 10;

std::uint32_t checksum(ConstSpan bytes) {
  boost::crc_32_type sum;
  sum.process_bytes(bytes.data(), bytes.size());
  return sum.checksum();
}

}  // namespace

Span seal(Sealed kind, ConstSpan body, std::size_t room) {
  const auto size = static_cast<std::uint16_t>(body.size());
  Writer writer;
  writer.raw(std::as_bytes(std::span(magic))).put(kind).put(sealed_format).put(size).put<std::uint16_t>(~size);
  const Buffer bytes = writer.raw(body).put(checksum(body)).take();
  void* const copy = std::calloc(std::max(bytes.size(), room), 1);
  if (copy == nullptr) throw std::bad_alloc();
  return {static_cast<std::byte*>(std::memcpy(copy, bytes.data(), bytes.size())), bytes.size()};
}

ConstSpan unseal(Sealed kind, const void* sealed) {
  const std::string_view what = kind == Sealed::address ? "worker address" : "remote key";
  const ucs_status_t status = kind == Sealed::address ? UCS_ERR_INVALID_ADDR : UCS_ERR_INVALID_PARAM;
  if (sealed == nullptr) refuse(status, "the {} is null", what);
  const auto* const bytes = static_cast<const std::byte*>(sealed);
  for (std::size_t i = 0; i < magic.size(); ++i) {
    if (static_cast<char>(bytes[i]) == magic[i]) continue;
    refuse(status, "the {} is not Weft's: it is damaged, or its process runs on UCX. All processes must run on Weft",
           what);
  }
  Reader head(ConstSpan(bytes, head_size).subspan(magic.size()));
  if (head.get<Sealed>() != kind) refuse(status, "this is Weft's, but it is not a {}, or it is damaged", what);
  if (const auto theirs = head.get<std::uint8_t>(); theirs != sealed_format) {
    refuse(status, "the {} is damaged, or of a later Weft: its format is {}, and not {}", what, theirs, sealed_format);
  }
  const auto size = head.get<std::uint16_t>();
  const ConstSpan body(bytes + head_size, size);
  if ((size ^ head.get<std::uint16_t>()) != UINT16_MAX || load<std::uint32_t>(body.data() + size) != checksum(body)) {
    refuse(status, "the {} is damaged or cut short", what);
  }
  return body;
}

}  // namespace weft::ucp

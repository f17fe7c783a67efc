// Implements Contact.
#include "connect/address.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/hex.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <charconv>

#include "base/text.hpp"

namespace weft {
namespace {

constexpr std::string_view text_prefix = "weft-";
constexpr std::uint8_t format_version = 1;
constexpr std::size_t before_candidates = 1 + sizeof(std::uint64_t) + sizeof(Token) + sizeof(std::uint16_t) + 1;

[[noreturn]] void malformed(std::string_view why) {
  // The text is left out, since it may hold a token.
  fail(Errc::invalid_argument, "not an address: {}; give a worker's address, or host:port", why);
}

Contact parse_whole(std::string_view digits) {
  // A terminal or a mail program may have wrapped the line.
  const std::string joined = fmt::to_string(fmt::join(split(digits, " \r\n"), ""));
  std::string bytes;
  try {
    boost::algorithm::unhex(joined.begin(), joined.end(), std::back_inserter(bytes));
  } catch (const boost::algorithm::hex_decode_error&) {
    malformed("it has been cut short or altered");
  }
  return Contact::from_bytes(std::as_bytes(std::span(bytes)));
}

Contact parse_host_and_port(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) malformed(text.empty() ? "it is empty" : "it has no port");
  Contact contact;
  const std::string_view digits = text.substr(colon + 1);
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), contact.port);
  if (error != std::errc() || end != digits.data() + digits.size()) malformed("its port is not a number up to 65535");

  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto fits = [&](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view(bracketed ? ".-_%:" : ".-_").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (host.empty() || host.size() > 255 || !std::ranges::all_of(host, fits)) {
    malformed("its host is not a name, an IPv4 address or an IPv6 address in brackets");
  }
  contact.host = host;
  try {
    contact.candidates = resolve(contact.host, contact.port, true);
  } catch (const Error& failure) {
    if (failure.code() == Errc::out_of_resources) throw;
    if (bracketed) malformed("what stands in its brackets is not an IPv6 address");
  }
  return contact;
}

}  // namespace

Contact Contact::parse(std::string_view text) {
  constexpr std::string_view scheme = "tcp://";  // as Kubernetes and PyTorch write a host and port
  text = unquote(text);
  if (boost::algorithm::istarts_with(text, scheme)) text.remove_prefix(scheme.size());
  const bool whole = boost::algorithm::istarts_with(text, text_prefix) && text.find(':') == std::string_view::npos;
  return whole ? parse_whole(text.substr(text_prefix.size())) : parse_host_and_port(text);
}

Contact Contact::from_bytes(ConstSpan bytes) {
  if (!bytes.empty() && std::to_integer<int>(bytes[0]) > format_version) {
    fail(Errc::unsupported, "the address has format {}, and this release of Weft reads only format {}",
         std::to_integer<int>(bytes[0]), format_version);
  }
  Contact contact;
  Reader reader(bytes);
  try {
    if (reader.get<std::uint8_t>() != format_version) fail(Errc::invalid_argument, "it has no format");
    contact.worker = reader.get<std::uint64_t>();
    contact.token = reader.get<Token>();
    contact.port = reader.get<std::uint16_t>();
    contact.candidates = read_candidates(reader, contact.port);
  } catch (const Error&) {
    malformed("it has been cut short or altered");
  }
  // The fixed form is padded with zeros.
  const bool padded = std::ranges::all_of(reader.rest(), [](std::byte each) { return each == std::byte{0}; });
  if (contact.worker == 0 || !padded) malformed("it has been altered");
  return contact;
}

Contact Contact::at(const SocketAddress& endpoint) { return parse_host_and_port(endpoint.str()); }

std::string Contact::str() const {
  return worker == 0 ? describe() : fmt::format("{}{:02x}", text_prefix, fmt::join(bytes(), ""));
}

Buffer Contact::bytes() const {
  Writer writer;
  writer.put(format_version).put(worker).put(token).put(port);
  write_candidates(writer, candidates);
  return writer.take();
}

Contact::Fixed Contact::fixed() const {
  Contact shorter = *this;
  shorter.candidates.clear();
  std::size_t room = fixed_size - before_candidates;
  for (const SocketAddress& candidate : candidates) {
    if (1 + candidate.ip().size() > room) continue;
    room -= 1 + candidate.ip().size();
    shorter.candidates.push_back(candidate);
  }
  Fixed padded{};
  std::ranges::copy(shorter.bytes(), padded.begin());
  return padded;
}

std::string Contact::describe() const {
  if (worker != 0) return fmt::format("worker {:016x}", worker);
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

void write_candidates(Writer& writer, std::span<const SocketAddress> candidates) {
  writer.put(static_cast<std::uint8_t>(candidates.size()));
  for (const SocketAddress& candidate : candidates) {
    writer.put(static_cast<std::uint8_t>(candidate.ip().size())).raw(candidate.ip());
  }
}

std::vector<SocketAddress> read_candidates(Reader& reader, std::uint16_t port) {
  std::vector<SocketAddress> candidates(reader.get<std::uint8_t>());
  for (SocketAddress& candidate : candidates) {
    const auto size = reader.get<std::uint8_t>();
    if (size != 4 && size != 16) fail(Errc::invalid_argument, "an IP address of {} bytes", size);
    candidate = SocketAddress(reader.raw(size), port);
  }
  return candidates;
}

std::string unix_name(std::uint64_t worker) { return fmt::format("weft-{:016x}", worker); }

}  // namespace weft

// Implements greeting.hpp.
#include "front/ucp/greeting.hpp"

namespace weft::ucp {
namespace {

constexpr std::uint32_t mark = 0x01706375;  // "ucp", and the format
constexpr std::uint8_t is_fresh = 1;
constexpr std::uint8_t has_client_id = 2;

Writer begin() { return std::move(Writer().put(mark)); }

Reader begin(ConstSpan data) {
  Reader reader(data);
  if (reader.get<std::uint32_t>() != mark) fail(Errc::unsupported, "the peer does not speak this version of UCP");
  return reader;
}

Buffer finish_with(Writer& writer, const SocketAddress& address) {
  return writer.put(address.port()).blob(address.ip()).take();
}

SocketAddress read_address(Reader& reader) {
  const auto port = reader.get<std::uint16_t>();
  const ConstSpan ip = reader.blob();
  if (ip.size() != 4 && ip.size() != 16) fail(Errc::invalid_argument, "an IP address has {} bytes", ip.size());
  return {ip, port};
}

}  // namespace

Greeting Greeting::read(ConstSpan data) {
  Reader reader = begin(data);
  const auto flags = reader.get<std::uint8_t>();
  const auto client_id = reader.get<std::uint64_t>();
  const auto ticket = reader.get<std::uint64_t>();
  return {read_address(reader), (flags & is_fresh) != 0,
          (flags & has_client_id) != 0 ? std::optional(client_id) : std::nullopt, ticket};
}

Buffer Greeting::bytes() const {
  const std::uint8_t flags = (fresh ? is_fresh : 0) | (client_id ? has_client_id : 0);
  return finish_with(begin().put(flags).put(client_id.value_or(0)).put(ticket), dialled);
}

Buffer acceptance(const SocketAddress& client) {
  Writer writer = begin();
  return finish_with(writer, client);
}

SocketAddress read_acceptance(ConstSpan data) {
  Reader reader = begin(data);
  return read_address(reader);
}

Rejection Rejection::read(ConstSpan data) {
  Reader reader = begin(data);
  const auto ticket = reader.get<std::uint64_t>();
  return {ticket, ticket != 0 ? Contact::from_bytes(reader.rest()) : Contact()};
}

Buffer Rejection::bytes() const {
  Writer writer = begin();
  writer.put(ticket);
  if (ticket == 0) return writer.take();
  const Buffer whole = worker.bytes();
  const bool fits = sizeof mark + sizeof ticket + whole.size() <= max_private_data;
  return (fits ? writer.raw(whole) : writer.put(worker.fixed())).take();
}

}  // namespace weft::ucp

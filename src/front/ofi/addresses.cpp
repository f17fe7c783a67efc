// Implements names and their formats.
#include "front/ofi/addresses.hpp"

#include <netdb.h>

#include <algorithm>

namespace weft::provider {

Format Format::of(const fi_info& info) {
  switch (info.addr_format) {
    case FI_FORMAT_UNSPEC: return {own_format};
    case FI_SOCKADDR:
      return {read_sockaddr(info.src_addr, info.src_addrlen).family() == AF_INET6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN};
    case own_format:
    case FI_SOCKADDR_IN:
    case FI_SOCKADDR_IN6: return {info.addr_format};
    default: refuse(FI_EINVAL, "addr_format is {}, which is not supported", info.addr_format);
  }
}

int Format::family() const {
  if (id == FI_SOCKADDR_IN) return AF_INET;
  return id == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

std::size_t Format::size() const {
  if (id == own_format) return sizeof(Name);
  return id == FI_SOCKADDR_IN ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

Name Format::read(const void* address) const {
  if (address == nullptr) refuse(FI_EINVAL, "the address is null");
  Name name{};
  std::memcpy(name.data(), address, size());
  return name;
}

int Format::write(const Name& name, void* address, std::size_t* room) const {
  const std::size_t fits = std::min(std::exchange(*room, size()), size());
  copy_bytes(static_cast<std::byte*>(address), name.data(), fits);
  return fits == size() ? 0 : -FI_ETOOSMALL;
}

Contact Format::contact(const Name& name, std::size_t receive_context) const {
  if (id == own_format) {
    try {
      Contact contact = Contact::from_bytes(name);
      contact.worker += receive_context;
      return contact;
    } catch (const Error& error) {
      refuse(FI_EINVAL, "{}", cause(error));
    }
  }
  const SocketAddress end = read_sockaddr(name.data(), size());
  if (end.family() == AF_UNSPEC || end.port() == 0) refuse(FI_EINVAL, "the address has the wrong family, or no port");
  if (end.port() + receive_context > UINT16_MAX) refuse(FI_EINVAL, "there is no receive context {}", receive_context);
  return Contact::at(end.with_port(static_cast<std::uint16_t>(end.port() + receive_context)));
}

SocketAddress read_sockaddr(const void* address, std::size_t size) {
  if (address == nullptr || size < sizeof(sockaddr_in)) return {};
  sockaddr_in6 aligned{};
  std::memcpy(&aligned, address, std::min(size, sizeof aligned));
  if (aligned.sin6_family == AF_INET6 && size < sizeof aligned) return {};
  return SocketAddress(reinterpret_cast<const sockaddr*>(&aligned));
}

Name name_of(const SocketAddress& endpoint) {
  Name name{};
  std::memcpy(name.data(), endpoint.raw(), endpoint.raw_size());
  return name;
}

SocketAddress look_up(const char* node, const char* service, int family, int flags) {
  const addrinfo wanted{.ai_flags = flags, .ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(node, service, &wanted, &first); error != 0) {
    refuse(FI_ENODATA, "node \"{}\" and service \"{}\" name no address: {}", printable(node != nullptr ? node : ""),
           printable(service != nullptr ? service : ""), gai_strerror(error));
  }
  const addrinfo* chosen = first;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  const SocketAddress end((chosen != nullptr ? chosen : first)->ai_addr);
  freeaddrinfo(first);
  return end;
}

}  // namespace weft::provider

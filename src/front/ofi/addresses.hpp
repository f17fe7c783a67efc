// Endpoints' names, and their formats: plain values.
#pragma once

#include <rdma/fi_domain.h>

#include "core/front.hpp"
#include "front/ofi/object.hpp"

namespace weft::provider {

// A worker's whole address, or a sockaddr and then zeros.
using Name = Contact::Fixed;

inline constexpr std::uint32_t own_format = FI_PROV_SPECIFIC | 1;

// `own_format`, FI_SOCKADDR_IN or FI_SOCKADDR_IN6.
struct Format {
  static Format of(const fi_info& info);

  int family() const;  // AF_UNSPEC for Weft's own
  std::size_t size() const;
  ConstSpan bytes(const Name& name) const { return {name.data(), size()}; }
  Name read(const void* address) const;
  // As fi_getname does it: cut to fit, with the full size reported.
  int write(const Name& name, void* address, std::size_t* room) const;
  // Refuses one that cannot be dialled. A scalable endpoint's receive context N is the worker whose id, or for a
  // sockaddr whose port, is higher by N.
  Contact contact(const Name& name, std::size_t receive_context = 0) const;

  std::uint32_t id;
};

SocketAddress read_sockaddr(const void* address, std::size_t size);  // of family AF_UNSPEC if it is none
Name name_of(const SocketAddress& endpoint);
// With no `family`, IPv4 is preferred. `flags` are getaddrinfo's.
SocketAddress look_up(const char* node, const char* service, int family, int flags);

}  // namespace weft::provider

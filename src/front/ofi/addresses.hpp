// The formats of endpoints' names, and the address vector, which owns a table of names by fi_addr_t. An address vector
// needs its domain's mutex.
#pragma once

#include <rdma/fi_domain.h>

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "core/front.hpp"
#include "front/ofi/object.hpp"

namespace weft::provider {

class Domain;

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
  Contact contact(const Name& name) const;  // refuses one that cannot be dialled

  std::uint32_t id;
};

SocketAddress read_sockaddr(const void* address, std::size_t size);  // of family AF_UNSPEC if it is none
Name name_of(const SocketAddress& endpoint);
// With no `family`, IPv4 is preferred. `flags` are getaddrinfo's.
SocketAddress look_up(const char* node, const char* service, int family, int flags);

// A table, which serves as a map too. An address is only stored here; an endpoint dials it on first use.
class AddressVector : public Object<fid_av, FI_CLASS_AV> {
 public:
  AddressVector(Domain& owner, fi_av_attr& attributes, void* context);

  const Name& at(fi_addr_t address) const;  // refuses one that is not in use
  // Where the worker with this public id stands, or FI_ADDR_NOTAVAIL. Only Weft's own format has one.
  fi_addr_t find(std::uint64_t worker) const;

  int insert(const void* addresses, std::size_t count, fi_addr_t* numbers, std::uint64_t flags, void* context);
  int insert_service(const char* node, const char* service, fi_addr_t* number, std::uint64_t flags, void* context);
  int remove(fi_addr_t* numbers, std::size_t count, std::uint64_t flags);
  int lookup(fi_addr_t number, void* address, std::size_t* room);

  const Use<Domain> domain;
  const Format format;

 private:
  fi_addr_t add(const Name& name);

  std::vector<std::optional<Name>> names_;
  std::set<fi_addr_t> free_;
  std::set<std::pair<std::uint64_t, fi_addr_t>> by_worker_;  // one worker may have several numbers
};

}  // namespace weft::provider

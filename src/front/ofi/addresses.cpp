// Implements names and AddressVector.
#include "front/ofi/addresses.hpp"

#include <netdb.h>

#include <algorithm>

#include "base/text.hpp"
#include "front/ofi/endpoint.hpp"

namespace weft::provider {
namespace {

const char* address_text(fid_av* handle, const void* address, char* buffer, std::size_t* room) {
  const Format format = behind<AddressVector>(handle).format;
  std::string text = "malformed";
  attempt([&] {
    const Name name = format.read(address);
    text = format.id == own_format ? format.contact(name).describe() : read_sockaddr(name.data(), name.size()).str();
  });
  copy_text(text, buffer, std::exchange(*room, text.size() + 1));
  return buffer;
}

fi_ops av_base_table = object_table(close_entry<AddressVector>);
fi_ops_av av_table = {
    .size = sizeof(fi_ops_av),
    .insert = Entry<&AddressVector::insert>::call,
    .insertsvc = Entry<&AddressVector::insert_service>::call,
    .insertsym = absent,
    .remove = Entry<&AddressVector::remove>::call,
    .lookup = Entry<&AddressVector::lookup>::call,
    .straddr = address_text,
    .av_set = absent,
};

}  // namespace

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

Contact Format::contact(const Name& name) const {
  if (id == own_format) {
    try {
      return Contact::from_bytes(name);
    } catch (const Error& error) {
      refuse(FI_EINVAL, "{}", cause(error));
    }
  }
  const SocketAddress end = read_sockaddr(name.data(), size());
  if (end.family() == AF_UNSPEC || end.port() == 0) refuse(FI_EINVAL, "the address has the wrong family, or no port");
  return Contact::at(end);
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

AddressVector::AddressVector(Domain& owner, fi_av_attr& attributes, void* context)
    : Object(owner.mutex, av_base_table, context), domain(use(owner)), format(owner.format) {
  if (attributes.name != nullptr) refuse(FI_ENOSYS, "fi_av_attr.name: address vectors cannot be shared by name");
  if ((attributes.flags & ~FI_SYMMETRIC) != 0) {
    refuse(FI_ENOSYS, "fi_av_attr.flags is {:#x}; only FI_SYMMETRIC is supported", attributes.flags);
  }
  if (attributes.type == FI_AV_UNSPEC) attributes.type = FI_AV_TABLE;
  ops = &av_table;
}

const Name& AddressVector::at(fi_addr_t address) const {
  if (address >= names_.size() || !names_[address]) refuse(FI_EINVAL, "{} is not in the address vector", address);
  return *names_[address];
}

fi_addr_t AddressVector::find(std::uint64_t worker) const {
  const auto found = by_worker_.lower_bound({worker, 0});
  return found != by_worker_.end() && found->first == worker ? found->second : FI_ADDR_NOTAVAIL;
}

fi_addr_t AddressVector::add(const Name& name) {
  const std::uint64_t worker = format.contact(name).worker;
  const fi_addr_t number = free_.empty() ? names_.size() : free_.extract(free_.begin()).value();
  if (number == names_.size()) names_.emplace_back();
  names_[number] = name;
  if (worker != 0) by_worker_.emplace(worker, number);
  return number;
}

int AddressVector::insert(const void* addresses, std::size_t count, fi_addr_t* numbers, std::uint64_t flags,
                          void* context) {
  check_flags("fi_av_insert", flags, FI_MORE | FI_SYNC_ERR);
  int inserted = 0;
  for (std::size_t i = 0; i < count; ++i) {
    fi_addr_t number = FI_ADDR_NOTAVAIL;
    const int result =
        attempt([&] { number = add(format.read(static_cast<const std::byte*>(addresses) + (i * format.size()))); });
    if (result == 0) ++inserted;
    if (numbers != nullptr) numbers[i] = number;
    if ((flags & FI_SYNC_ERR) != 0) static_cast<int*>(context)[i] = -result;
  }
  return inserted;
}

int AddressVector::insert_service(const char* node, const char* service, fi_addr_t* number, std::uint64_t flags,
                                  void* context) {
  if (format.id == own_format) refuse(FI_EINVAL, "fi_av_insertsvc needs a domain whose addr_format is a sockaddr");
  return insert(name_of(look_up(node, service, format.family(), 0)).data(), 1, number, flags, context);
}

int AddressVector::remove(fi_addr_t* numbers, std::size_t count, std::uint64_t flags) {
  check_flags("fi_av_remove", flags, 0);
  for (const fi_addr_t number : std::span(numbers, count)) {
    by_worker_.erase({format.contact(at(number)).worker, number});
    names_[number].reset();
    free_.insert(number);
    for (ActiveEndpoint* const endpoint : domain->endpoints()) endpoint->peers().forget(*this, number);
  }
  return 0;
}

int AddressVector::lookup(fi_addr_t number, void* address, std::size_t* room) {
  format.write(at(number), address, room);  // here a short buffer is no error
  return 0;
}

}  // namespace weft::provider

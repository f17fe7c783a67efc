#include "front/ofi/port.hpp"

#include <netdb.h>

#include "front/ofi/info.hpp"

namespace weft::provider {

Port::Port(const fi_info& info, const std::string& domain_secret)
    : format(Format::of(info)), secret_(key_of(*info.ep_attr)) {
  if (secret_.empty()) secret_ = domain_secret;
  if (format.id == own_format) return;
  source = read_sockaddr(info.src_addr, info.src_addrlen);
  if (source.family() == AF_UNSPEC) source = look_up(nullptr, "0", format.family(), AI_PASSIVE);
}

Engine& Port::start() {
  if (engine) return *engine;
  const Options options{.listen = format.id == own_format ? "" : source.str(), .secret = secret_};
  engine.reset(new Engine(options), [](Engine* ended) { ended->shut_down(); });
  return *engine;
}

void Port::set_name(const void* address, std::size_t size) {
  if (format.id == own_format) refuse(FI_EINVAL, "a name in Weft's own format is random, and cannot be set");
  if (engine) refuse(FI_EOPBADSTATE, "the endpoint has its name already");
  const SocketAddress wanted = read_sockaddr(address, size);
  if (wanted.family() != format.family()) refuse(FI_EINVAL, "the name is not of the endpoint's addr_format");
  source = wanted;
  start();
}

Name Port::name() {
  const Contact& contact = start().contact();
  if (format.id == own_format) return contact.fixed();
  // A wildcard would tell a peer nothing.
  const auto best = std::ranges::find(contact.candidates, format.family(), &SocketAddress::family);
  return name_of((source.wildcard() && best != contact.candidates.end() ? *best : source).with_port(contact.port));
}

}  // namespace weft::provider

// Implements Port, and opens workers.
#include "front/ofi/port.hpp"

#include <netdb.h>

#include "front/ofi/info.hpp"
#include "front/ofi/outstanding.hpp"

namespace weft::provider {

SharedWorker open_worker(front::Context context, bool conversations) {
  front::Owned worker(context.open_worker({.user_area = sizeof(Posting), .conversations = conversations}));
  return std::make_shared<const front::Owned<front::Worker>>(std::move(worker));
}

SharedWorker open_worker(const Options& options, front::Registry registry, bool conversations) {
  return open_worker(*front::Owned(front::Context::open(options, registry)), conversations);
}

Port::Port(const fi_info& info, const std::string& domain_secret)
    : format_(Format::of(info)), secret_(key_of(*info.ep_attr)) {
  if (secret_.empty()) secret_ = domain_secret;
  if (format_.id == own_format) return;
  source_ = read_sockaddr(info.src_addr, info.src_addrlen);
  if (source_.family() == AF_UNSPEC) source_ = look_up(nullptr, "0", format_.family(), AI_PASSIVE);
}

Options Port::options() const { return {.listen = format_.id == own_format ? "" : source_.str(), .secret = secret_}; }

void Port::set_name(const void* address, std::size_t size) {
  if (format_.id == own_format) refuse(FI_EINVAL, "a name in Weft's own format is random, and cannot be set");
  if (worker_) refuse(FI_EOPBADSTATE, "the endpoint has its name already");
  const SocketAddress wanted = read_sockaddr(address, size);
  if (wanted.family() != format_.family()) refuse(FI_EINVAL, "the name is not of the endpoint's addr_format");
  source_ = wanted;
}

Name Port::name() const {
  const Contact& contact = worker().contact();
  if (format_.id == own_format) return contact.fixed();
  // A wildcard would tell a peer nothing.
  const auto best = std::ranges::find(contact.candidates, format_.family(), &SocketAddress::family);
  return name_of((source_.wildcard() && best != contact.candidates.end() ? *best : source_).with_port(contact.port));
}

}  // namespace weft::provider

// Implements Port, and opens workers.
#include "front/ofi/port.hpp"

#include <fmt/format.h>
#include <netdb.h>

#include <algorithm>
#include <atomic>

#include "base/settings.hpp"
#include "front/ofi/info.hpp"
#include "front/ofi/outstanding.hpp"

namespace weft::provider {
namespace {

// The hosts that `name` has no room for, but for a further IPv6 address of an interface that it does name.
std::vector<std::string> hosts_left_out(const Contact& contact, const Name& name) {
  const std::vector<SocketAddress> kept = Contact::from_bytes(name).candidates;
  const auto is_kept = [&](const SocketAddress& address) {
    return std::ranges::find(kept, address.with_port(contact.port)) != kept.end();
  };
  std::vector<Interface> own;
  std::vector<std::string> hosts;
  for (const SocketAddress& address : contact.candidates) {
    if (is_kept(address) || !address.routable()) continue;
    if (address.family() == AF_INET6 && own.empty()) own = interfaces();
    const auto home = std::ranges::find(own, address.with_port(0), &Interface::address);
    const auto stands_in = [&](const Interface& each) {
      return each.device() == home->device() && is_kept(each.address);
    };
    if (address.family() == AF_INET || home == own.end() || std::ranges::none_of(own, stands_in)) {
      hosts.push_back(address.host());
    }
  }
  return hosts;
}

void warn_of_left_out(const Contact& contact, const Name& name) {
  static std::atomic<bool> checked = false;  // once for a process, not for each connection
  if (checked.exchange(true)) return;
  try {
    const std::vector<std::string> hosts = hosts_left_out(contact, name);
    if (hosts.empty()) return;
    Settings().log().warn(
        "an endpoint's name has no room for {}; if peers need one of those, choose with WEFT_INTERFACES",
        fmt::to_string(fmt::join(hosts, ", ")));
  } catch (const Error&) {
    checked = false;  // the name is good all the same
  }
}

}  // namespace

SharedWorker open_worker(front::Context context, bool conversations, const Contact* identity) {
  front::Owned worker(
      context.open_worker({.user_area = sizeof(Posting), .conversations = conversations, .identity = identity}));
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

// A sockaddr name is what the program has bound, and may be bound again, so `advertise` does not apply to it.
Options Port::options() const {
  if (format_.id == own_format) return {.secret = secret_};
  return {.listen = source_.str(), .secret = secret_, .settings = {{"advertise", "none"}}};
}

void Port::set_name(const void* address, std::size_t size) {
  if (format_.id == own_format) refuse(FI_EINVAL, "a name in Weft's own format is random, and cannot be set");
  if (worker_) refuse(FI_EOPBADSTATE, "the endpoint has its name already");
  const SocketAddress wanted = read_sockaddr(address, size);
  if (wanted.family() != format_.family()) refuse(FI_EINVAL, "the name is not of the endpoint's addr_format");
  source_ = wanted;
}

Name Port::name() const {
  const Contact& contact = worker().contact();
  if (format_.id == own_format) {
    const Name name = contact.fixed();
    warn_of_left_out(contact, name);
    return name;
  }
  // A wildcard would tell a peer nothing.
  const auto best = std::ranges::find(contact.candidates, format_.family(), &SocketAddress::family);
  return name_of((source_.wildcard() && best != contact.candidates.end() ? *best : source_).with_port(contact.port));
}

}  // namespace weft::provider

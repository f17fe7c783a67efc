// Implements shared_port.hpp.
#include "connect/shared_port.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/warn_once.hpp"
#include "connect/advertisement.hpp"
#include "link/link.hpp"

namespace weft {
namespace {

using MakeSocket = Fd (*)(const SocketAddress& local, bool also_ipv4);

constexpr std::array<std::byte, 16> any_ip{};
// A port that the kernel chose for the first address may be taken on another.
constexpr std::size_t tries_for_any_port = 16;

// The `listen` setting, with its name looked up. It has no candidates if it is unset.
Contact asked_place(const Settings& settings) {
  const std::string& listen = settings.text("listen");
  Contact asked;
  if (listen.empty()) return asked;
  try {
    asked = parse_listen(listen);
    if (asked.candidates.empty()) asked.candidates = resolve(asked.host, asked.port, false);
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_resources) throw;
    // A whole address must not be shown.
    const bool may_be_whole = listen.size() >= 60 && listen.find_first_of(".[") == std::string::npos;
    fail(Errc::invalid_argument, "the setting listen (WEFT_LISTEN) is \"{}\": {}",
         may_be_whole ? "..." : printable(listen), cause(error));
  }
  const bool protected_or_open = !settings.text("secret").empty() || settings.flag("open");
  if (!protected_or_open && !std::ranges::all_of(asked.candidates, &SocketAddress::loopback)) {
    fail(Errc::access_denied,
         "listening on {} would admit anyone who can reach it; give all peers one secret (WEFT_SECRET), or set "
         "WEFT_OPEN=1",
         asked.describe());
  }
  return asked;
}

class PortBinder {
 public:
  PortBinder(const Settings& settings, const Log& log, MakeSocket make)
      : settings_(settings),
        log_(log),
        make_(make),
        asked_(asked_place(settings)),
        ports_(asked_.port != 0 ? std::vector{asked_.port} : settings.ports("ports")),
        advertisement_(settings, log, ports_) {}

  OpenPort bind() && {
    port_.shared.admits_by_port = !settings_.text("secret").empty() || !settings_.text("listen").empty();
    const std::vector<Interface> wanted = wanted_addresses();
    try {
      bind_first_free(wanted);
    } catch (const Error& error) {
      // A worker that was told of no port can do without one: it dials, and it has its Unix socket.
      const bool denied = error.code() == Errc::unsupported || error.code() == Errc::access_denied;
      if (!denied || !asked_.candidates.empty() || !ports_.empty() || advertisement_.given()) throw;
      port_.sockets.clear();
      port_.shared.bound = 0;
      tell(fmt::format("peers on other hosts cannot dial this worker: {}", cause(error)));
      return std::move(port_);
    }
    if (wanted.empty()) bound_ = advertisement_.names_hosts() ? advertised_addresses() : own_addresses();
    port_.shared.everywhere = wanted.empty();
    advertisement_.fill(port_.shared, bound_);
    if (!advertisement_.names_hosts()) check_for_loopback();
    return std::move(port_);
  }

 private:
  bool fits_family(const Interface& each) const { return !only_ipv4_ || each.address.family() == AF_INET; }

  // Empty for the wildcard address.
  std::vector<Interface> wanted_addresses() {
    const std::vector<std::string> names = settings_.list("interfaces");
    std::vector<Interface> wanted = names.empty() ? std::vector<Interface>() : interfaces(names);
    if (!asked_.candidates.empty() && !asked_.candidates[0].wildcard()) {
      wanted.clear();
      for (const SocketAddress& address : asked_.candidates) {
        wanted.push_back({.address = address, .asked_for = !address.loopback() || means_loopback(asked_.host)});
      }
      return wanted;
    }
    only_ipv4_ = !asked_.candidates.empty() && asked_.candidates[0].family() == AF_INET;
    std::erase_if(wanted, [&](const Interface& each) { return !fits_family(each); });
    if (wanted.empty() && !names.empty()) {
      fail(Errc::invalid_argument, "WEFT_INTERFACES: none of them has an IPv4 address to listen on");
    }
    return wanted;
  }

  void bind_first_free(const std::vector<Interface>& wanted) {
    const std::size_t tries = ports_.empty() ? tries_for_any_port : ports_.size();
    for (std::size_t index = 0;; ++index) {
      port_.sockets.clear();
      bound_.clear();
      port_.shared.bound = ports_.empty() ? 0 : ports_[index];
      try {
        return wanted.empty() ? bind_everywhere() : bind_each(wanted);
      } catch (const Error& error) {
        if (error.code() != Errc::address_in_use) throw;
        if (index + 1 < tries) continue;
        if (asked_.port != 0 || ports_.empty()) throw;
        fail(Errc::address_in_use, "every port of WEFT_PORTS={} is in use; each context on this host needs one",
             printable(settings_.text("ports")));
      }
    }
  }

  void bind_everywhere() {
    try {
      if (!only_ipv4_) return add(SocketAddress(any_ip, 0), true);
    } catch (const Error& error) {
      if (error.code() != Errc::unsupported) throw;  // else this process has no IPv6
    }
    only_ipv4_ = true;
    add(SocketAddress(std::span(any_ip).first(4), 0), false);
  }

  void bind_each(const std::vector<Interface>& wanted) {
    std::exception_ptr first_absence;
    for (const Interface& each : wanted) {
      const auto same = [&](const Interface& other) {
        return other.address == each.address && other.address.scope() == each.address.scope();
      };
      if (std::ranges::any_of(bound_, same)) continue;
      try {
        add(each.address, false);
        bound_.push_back(each);
      } catch (const Error& error) {
        // "localhost" may name ::1 where IPv6 is off, and a new IPv6 address cannot be bound for a second.
        if (error.code() != Errc::invalid_argument && error.code() != Errc::unsupported) throw;
        if (error.code() == Errc::invalid_argument && !each.name.empty() && each.address.routable()) {
          tell(fmt::format("{} of {} is left out, since it is not ready, or is another host's too", each.address.host(),
                           each.name));
        }
        if (!first_absence) first_absence = std::current_exception();
      }
    }
    if (bound_.empty()) std::rethrow_exception(first_absence);
  }

  void add(const SocketAddress& address, bool also_ipv4) {
    port_.sockets.push_back(make_(address.with_port(port_.shared.bound), also_ipv4));
    port_.shared.bound = SocketAddress::local_end(port_.sockets.back().get()).port();
  }

  // Where a wildcard listener can be reached.
  std::vector<Interface> own_addresses() const {
    try {
      std::vector<Interface> all = interfaces();
      std::erase_if(all, [&](const Interface& each) { return !fits_family(each); });
      return all;
    } catch (const Error& error) {
      if (error.code() == Errc::out_of_resources) throw;
      tell(fmt::format("this worker's address names only loopback, since {}, or set WEFT_ADVERTISE", cause(error)));
      return {{.address = resolve("127.0.0.1", 0, true).front(), .asked_for = true}};
    }
  }

  // Those of them that `advertise` names. Each may be a path.
  std::vector<Interface> advertised_addresses() const try {
    std::vector<Interface> all = interfaces();
    std::erase_if(all,
                  [&](const Interface& each) { return !fits_family(each) || !advertisement_.names(each.address); });
    return all;
  } catch (const Error&) {
    return {};  // a sandbox that forbids the listing is one reason to advertise
  }

  void check_for_loopback() const {
    const auto is_meant = [](const Interface& each) { return !each.address.loopback() || each.asked_for; };
    if (std::ranges::any_of(bound_, is_meant)) return;
    const std::string& listen = settings_.text("listen");
    if (!listen.empty() && !asked_.candidates[0].wildcard()) {
      tell(
          fmt::format("listening on {0}, which is loopback only ({1}), so other hosts cannot connect; listen on "
                      "0.0.0.0:{2}, or correct /etc/hosts",
                      asked_.describe(), bound_[0].address.host(), asked_.port));
    } else if (const std::string& names = settings_.text("interfaces"); !names.empty()) {
      tell(fmt::format("listening on loopback only, which is all that WEFT_INTERFACES={} leaves", printable(names)));
    } else if (!listen.empty()) {
      tell(fmt::format("this worker's address names loopback only, since no other interface is up with an {} address",
                       only_ipv4_ ? "IPv4" : "IP"));
    } else {
      log_.info("this worker's address names loopback only, since no other interface is up");
    }
  }

  // That other hosts cannot reach a worker is no news if its links stay within this one.
  void tell(const std::string& text) const {
    static WarnOnce warn;
    const auto leaves_the_host = [](const LinkType* link) { return link->path != Path::local; };
    if (std::ranges::any_of(allowed_links(settings_), leaves_the_host)) return warn(log_, text);
    log_.info("{}", text);
  }

  const Settings& settings_;
  const Log& log_;
  MakeSocket make_;
  const Contact asked_;
  const std::vector<std::uint16_t> ports_;  // to try in turn; empty for any
  const Advertisement advertisement_;
  bool only_ipv4_ = false;
  std::vector<Interface> bound_;
  OpenPort port_;
};

}  // namespace

OpenPort open_port(const Settings& settings, const Log& log) { return PortBinder(settings, log, listen_tcp).bind(); }

void try_port(const Settings& settings, const Log& log) { PortBinder(settings, log, bind_tcp).bind(); }

Contact parse_listen(std::string_view text) {
  text = unquote(text);
  if (text.starts_with("*:")) text.remove_prefix(1);
  const bool port_alone = text.find_first_not_of("0123456789", text.starts_with(':') ? 1 : 0) == std::string_view::npos;
  Contact asked = Contact::parse(port_alone && !text.empty() ? fmt::format("[::]:{}", text.substr(text.rfind(':') + 1))
                                                             : std::string(text));
  if (asked.worker != 0) fail(Errc::invalid_argument, "give host:port");
  return asked;
}

}  // namespace weft

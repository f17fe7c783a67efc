// The provider once more, under the name in WEFT_PROVIDER_ALIAS, for programs that accept only providers that they
// know. One library can register only one provider, so alias/entry.cpp registers this one.
#include <boost/algorithm/string.hpp>

#include "base/settings.hpp"
#include "base/text.hpp"
#include "front/ofi/addresses.hpp"
#include "front/ofi/info.hpp"

namespace weft::provider {
namespace {

// In "tcp;ofi_rxm" the last part is the provider that libfabric calls, and the first the one that this says it lies on.
// They are set once, while libfabric starts, and never destroyed.
const std::vector<std::string>* alias_parts = nullptr;

// Whether the hints name another provider for it to lie on.
bool wants_another_core(const fi_info& hints) {
  const char* const wanted = or_empty(hints.fabric_attr).prov_name;
  if (wanted == nullptr || alias_parts->size() == 1) return false;
  return std::ranges::any_of(split(wanted, ";"), [](const std::string& part) {
    const auto is_part = [&](const std::string& own) { return boost::iequals(own, part); };
    return !part.starts_with('^') && std::ranges::none_of(*alias_parts, is_part);
  });
}

// Such providers have a domain for each interface. With a name for that, the entry listens only there.
void name_domain(fi_info& info, const char* wanted) {
  const SocketAddress source = read_sockaddr(info.src_addr, info.src_addrlen);
  for (const Interface& each : interfaces()) {
    if (wanted != nullptr && each.name != wanted) continue;
    const bool holds_it = each.address == source.with_port(0) || (each.address.loopback() && source.loopback());
    if (each.address.family() != source.family() || !(holds_it || source.wildcard())) continue;
    if (wanted != nullptr && source.wildcard()) {
      assign(info.src_addr, info.src_addrlen, Format::of(info).bytes(name_of(each.address.with_port(source.port()))));
    }
    return assign(info.domain_attr->name, each.name);
  }
  refuse(FI_ENODATA, "no interface{} has the address {}", wanted != nullptr ? " named " + printable(wanted) : "",
         source.host());
}

int get_aliased_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
                     const fi_info* given, fi_info** result) {
  return guarded([&] {
    fi_info hints = or_empty(given);
    fi_ep_attr endpoint = or_empty(hints.ep_attr);
    fi_domain_attr domain = or_empty(hints.domain_attr);
    hints.ep_attr = &endpoint;
    hints.domain_attr = &domain;
    if (wants_another_core(hints)) return -FI_ENODATA;
    const std::uint32_t protocol = std::exchange(endpoint.protocol, FI_PROTO_UNSPEC);
    const char* const domain_name = std::exchange(domain.name, nullptr);
    endpoint.protocol_version = 0;
    if (hints.addr_format == FI_FORMAT_UNSPEC) hints.addr_format = FI_SOCKADDR;
    fi_info* first = nullptr;
    if (const int error = get_info(version, node, service, flags, &hints, &first); error != 0) return error;
    Info list(first);
    for (fi_info* info = first; info != nullptr; info = info->next) {
      if (protocol != FI_PROTO_UNSPEC) info->ep_attr->protocol = protocol;
      if (alias_parts->size() > 1) assign(info->fabric_attr->prov_name, alias_parts->front());
      name_domain(*info, domain_name);
    }
    *result = list.release();
    return 0;
  });
}

fi_provider aliased;

}  // namespace
}  // namespace weft::provider

// Null if there is no such setting.
extern "C" __attribute__((visibility("default"))) fi_provider* weft_aliased_provider() {
  using namespace weft;
  using namespace weft::provider;
  if (alias_parts != nullptr) return &aliased;
  if (std::getenv("WEFT_PROVIDER_ALIAS") == nullptr) return nullptr;
  attempt([] {
    const std::string text = Settings().text("provider_alias");
    const std::vector<std::string> parts = split(boost::to_lower_copy(text), "; \t");
    if (parts.empty()) return;
    if (parts.size() > 2 || parts.front().starts_with("ofi_") ||
        (parts.size() == 2 && !parts.back().starts_with("ofi_"))) {
      fail(Errc::invalid_argument, R"(WEFT_PROVIDER_ALIAS: "{}" is not a name such as "tcp" or "tcp;ofi_rxm")",
           printable(text));
    }
    alias_parts = new std::vector(parts);
    // Of two providers with one name, libfabric keeps the one with the higher version.
    aliased = {.version = FI_VERSION(0x7fff, 0),
               .fi_version = served_version(),
               .name = alias_parts->back().c_str(),
               .getinfo = get_aliased_info,
               .fabric = description.fabric};
  });
  return alias_parts != nullptr ? &aliased : nullptr;
}

// The table of links. A new link is one folder and one line here.
#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>

#include "link/datagram/datagram.hpp"
#include "link/link.hpp"
#include "link/rc/rc.hpp"
#include "link/self/self.hpp"
#include "link/shm/shm.hpp"
#include "link/tcp/tcp.hpp"

namespace weft {
namespace {

// clang-format off
constexpr LinkType table[] = {
    {"shm", Path::local, true, make_shm_link},
    {"rc", Path::any, false, make_rc_link},
    {"tcp", Path::network, true, make_tcp_link},
    {"ud", Path::any, true, make_ud_link, true},
    {"udp", Path::network, true, make_udp_link, true},
    {"ugni", Path::any, true, make_ugni_link, true},
};
// clang-format on

constexpr LinkType self{"self", Path::any, true, make_self_link};

}  // namespace

std::span<const LinkType> link_table() { return table; }

const LinkType& self_link() { return self; }

std::vector<const LinkType*> allowed_links(const Settings& settings) {
  std::vector<std::string> known;
  for (const LinkType& type : table) known.emplace_back(type.name);
  const std::vector<std::string> asked = settings.list("links");
  std::vector<const LinkType*> allowed;
  for (const std::string& name : asked.empty() ? known : asked) {
    const auto named = [&](const LinkType& type) { return boost::algorithm::iequals(type.name, name); };
    if (named(self)) continue;
    const LinkType* const type = std::ranges::find_if(table, named);
    if (type == std::end(table)) {
      fail(Errc::invalid_argument, "WEFT_LINKS: there is no link \"{}\"; the links are {}{}", printable(name),
           fmt::to_string(fmt::join(known, ", ")), suggestion(name, known));
    }
    if (std::ranges::find(allowed, type) == allowed.end()) allowed.push_back(type);
  }
  return allowed;
}

}  // namespace weft

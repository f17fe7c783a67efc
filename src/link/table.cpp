// The table of links. A new link is one folder and one line here.
#include <fmt/format.h>

#include "base/selection.hpp"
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
    {"rc", Path::any, false, make_rc_link, false, true},
    {"tcp", Path::network, true, make_tcp_link},
    {"ud", Path::any, true, make_ud_link, true, true},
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
  std::vector<Selection::Item> items;
  for (const LinkType& type : table) items.push_back({std::string(type.name)});
  const Selection::Item itself = items.emplace_back(Selection::Item{std::string(self.name)});  // always allowed
  const Selection selection("WEFT_LINKS", settings.list("links"), Selection::Names::fixed);
  if (const std::optional<std::string> name = selection.missing(items)) {
    fail(Errc::invalid_argument, "WEFT_LINKS: there is no link \"{}\"; the links are {}{}", printable(*name),
         fmt::to_string(fmt::join(known, ", ")), suggestion(*name, known));
  }
  std::vector<const LinkType*> allowed;
  for (const std::size_t index : selection.pick(items)) {
    if (index < std::size(table)) allowed.push_back(&table[index]);
  }
  if (allowed.empty() && !selection.asks_for(itself)) {
    fail(Errc::invalid_argument, "WEFT_LINKS: \"{}\" leaves no link; the links are {}",
         printable(settings.text("links")), fmt::to_string(fmt::join(known, ", ")));
  }
  return allowed;
}

}  // namespace weft

#include "run/doors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft::tool {
namespace {

Door find_door(bool wanted, const char* what, const std::filesystem::path& library, const char* headers) {
  if (!wanted) return {.obstacle = fmt::format("--via leaves out {}", what)};
  if (exists(library)) return {.library = library};
  return {.obstacle = fmt::format("{} {} is missing; Weft builds it where {}'s headers are found", what,
                                  library.string(), headers)};
}

// A command that gives its ranks a list of its own replaces the one that `weft run` has extended.
void check_replaced(Door& door, const CommandLine& line, const std::string& list, const std::string& item) {
  const auto given = line.variables.find(list);
  if (door.open() && given != line.variables.end() && given->second.find(item) == std::string::npos) {
    door.obstacle = fmt::format("the command sets {} without {}", list, item);
  }
}

}  // namespace

bool list_allows(std::string_view list, std::string_view name) {
  const auto is_named = [&](const std::string& item) { return boost::algorithm::iequals(item, name); };
  return list.empty() || list.starts_with('^') != std::ranges::any_of(split(list, "^,"), is_named);
}

std::filesystem::path installed_root() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

bool can_preload(const std::filesystem::path& library) {
  return library.string().find_first_of(" :") == std::string::npos;
}

std::string why_not_preloaded(const std::filesystem::path& library) {
  return fmt::format("{} cannot be preloaded, since its path has a space or a colon; move Weft elsewhere",
                     library.string());
}

void preload(const std::vector<std::string>& libraries, Variables& variables) {
  variables.extend("LD_PRELOAD", ":", libraries);
  // AddressSanitizer refuses to start behind any preload, though these hide nothing from it.
  variables.extend("ASAN_OPTIONS", ":", {"verify_asan_link_order=0"});
}

Doors find_doors(Via via, const CommandLine& line) {
  const std::filesystem::path root = installed_root();
  Doors doors{find_door(via != Via::ofi, "the UCP library", root / "lib/weft/libucp.so.0", "UCX"),
              find_door(via != Via::ucp, "the libfabric provider", root / "lib/libfabric/libweft-fi.so", "libfabric"),
              root / "lib/weft/libweft-run.so"};
  auto& [ucp, provider, own] = doors;
  if (!can_preload(root) || !exists(own)) own.clear();
  if (!can_preload(root) && ucp.offered()) {
    ucp = {.obstacle = why_not_preloaded(ucp.library)};
    if (provider.offered()) fmt::print(stderr, "weft run: using only the libfabric provider: {}\n", ucp.obstacle);
  }
  if (!ucp.offered() && !provider.offered()) {
    if (via == Via::either) fail(Errc::unsupported, "{}; and {}", ucp.obstacle, provider.obstacle);
    fail(Errc::unsupported, "{}", via == Via::ucp ? ucp.obstacle : provider.obstacle);
  }

  check_replaced(ucp, line, "LD_PRELOAD", ucp.library);
  check_replaced(provider, line, "FI_PROVIDER_PATH", provider.library.parent_path());
  if (const std::string list = line.value_of("FI_PROVIDER"); provider.open() && !list_allows(list, "weft")) {
    provider.obstacle = fmt::format("FI_PROVIDER={} leaves out weft", printable(list));
  }
  return doors;
}

void offer(const Doors& doors, Variables& variables) {
  std::vector<std::string> preloads;
  if (doors.ucp.offered()) preloads.push_back(doors.ucp.library);
  if (!doors.preload.empty()) preloads.push_back(doors.preload);
  if (!preloads.empty()) preload(preloads, variables);
  if (!doors.provider.offered()) return;
  variables.extend("FI_PROVIDER_PATH", ":", {doors.provider.library.parent_path()});
  // Without the preload, the provider comes first only if it is the only one.
  if (doors.preload.empty()) variables.add_defaults({{"FI_PROVIDER", "weft"}});
}

}  // namespace weft::tool

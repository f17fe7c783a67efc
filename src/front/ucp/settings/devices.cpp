// Implements devices.hpp. RDMA ports are read from sysfs, so that libibverbs stays unloaded.
#include "front/ucp/settings/devices.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/warn_once.hpp"
#include "front/ucp/status.hpp"

namespace weft::ucp {
namespace {

std::vector<std::string> entries_of(const std::filesystem::path& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator each(directory, error), end; each != end; each.increment(error)) {
    names.push_back(each->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

// UCX's "mlx5_[8-11]:1" counts from 8 to 11. In a shell pattern, the brackets would match one character.
std::vector<std::string> expand_ranges(const std::vector<std::string>& words) {
  std::vector<std::string> expanded;
  for (const std::string& word : words) {
    const std::size_t open = std::min(word.find('['), word.size());
    unsigned first = 0;
    unsigned last = 0;
    int length = 0;
    std::sscanf(word.c_str() + open, "[%3u-%3u]%n", &first, &last, &length);
    if (length == 0 || first > last || last > 999) {
      expanded.push_back(word);
      continue;
    }
    for (unsigned number = first; number <= last; ++number) {
      expanded.push_back(fmt::format("{}{}{}", word.substr(0, open), number, word.substr(open + length)));
    }
  }
  return expanded;
}

}  // namespace

NetDevices NetDevices::of_this_host() {
  NetDevices host;
  for (const Interface& each : weft::interfaces()) host.interfaces.push_back({each.name, each.address});
  const std::filesystem::path adapters = "/sys/class/infiniband";
  for (const std::string& device : entries_of(adapters)) {
    for (const std::string& port : entries_of(adapters / device / "ports")) {
      host.ports.push_back({fmt::format("{}:{}", device, port)});
    }
  }
  return host;
}

NetDevices NetDevices::left_by(const AllowList& list, const std::string& variable) const {
  std::vector<Selection::Item> all = interfaces;
  all.insert(all.end(), ports.begin(), ports.end());
  std::vector<std::string> words = expand_ranges(list.words);
  std::vector<std::string> missing;
  for (const std::string& word : words) {
    if (!list.negated && Selection(variable, {&word, 1}).pick(all).empty()) missing.push_back(word);
  }
  static WarnOnce warn;
  if (!missing.empty()) {
    warn(process_log(), fmt::format("{}: this host has no {}; it has {}", variable,
                                    printable(fmt::to_string(fmt::join(missing, ","))), printable(device_list(all))));
  }
  if (list.negated) words.insert(words.begin(), "^");
  // Each kind is picked by itself, since an adapter and its interface may have the same name.
  const Selection selection(variable, words);
  const auto pick = [&](const std::vector<Selection::Item>& items) {
    std::vector<Selection::Item> picked;
    for (const std::size_t index : selection.pick(items)) picked.push_back(items[index]);
    return picked;
  };
  return {pick(interfaces), pick(ports)};
}

std::string device_list(const std::vector<Selection::Item>& devices) {
  std::vector<std::string_view> names;
  for (const Selection::Item& each : devices) {
    if (std::ranges::count(names, each.name) == 0) names.emplace_back(each.name);
  }
  return fmt::to_string(fmt::join(names, ","));
}

}  // namespace weft::ucp

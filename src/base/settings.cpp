// Implements Settings: merges Options, the environment and the defaults.
#include "base/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <boost/algorithm/string/case_conv.hpp>
#include <cstdlib>
#include <ranges>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

// Accepts "peer_timeout", "Peer-Timeout" and "WEFT_PEER_TIMEOUT" alike.
std::size_t index_of(std::string_view typed) {
  std::string name = boost::algorithm::to_lower_copy(std::string(trim(typed)));
  std::ranges::replace(name, '-', '_');
  if (name.starts_with("weft_")) name.erase(0, 5);
  const auto table = setting_table();
  const auto found = std::ranges::find(table, name, &Setting::name);
  if (found != table.end()) return static_cast<std::size_t>(found - table.begin());
  std::vector<std::string> names;
  for (const Setting& setting : table) names.emplace_back(setting.name);
  fail(Errc::invalid_argument, "there is no setting \"{}\"{} (`weft config` lists them)", printable(typed),
       suggestion(name, names));
}

// The named fields come last, so that they win over the same names in `settings`.
std::vector<std::pair<std::string, std::string>> explicit_settings(const Options& options) {
  std::vector<std::pair<std::string, std::string>> all(options.settings.begin(), options.settings.end());
  all.emplace_back("listen", options.listen);
  all.emplace_back("links", options.links);
  all.emplace_back("secret", options.secret);
  if (options.encrypt) all.emplace_back("encrypt", *options.encrypt ? "yes" : "no");
  if (const auto timeout = options.peer_timeout) {
    all.emplace_back("peer_timeout", *timeout == forever ? "inf" : fmt::format("{}ns", timeout->count()));
  }
  return all;
}

template <class Make>
auto for_each_setting(Make make) {
  const auto made = setting_table() | std::views::transform(make);
  return std::vector(made.begin(), made.end());
}

// This table and the next are never destroyed, since a worker may be created while the process exits.
const std::vector<std::string>& variables() {
  static const auto& names = *new auto(for_each_setting(&Setting::variable));
  return names;
}

const std::vector<Settings::Value>& defaults() {
  static const auto& values =
      *new auto(for_each_setting([](const Setting& each) { return parse_setting(each, each.fallback, each.name); }));
  return values;
}

void warn_of_unknown_variables(const Log& log) {
  static std::atomic<bool> warned = false;  // once for a process, not for each worker
  const std::vector<std::string>& known = variables();
  if (warned) return;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    const std::string_view name = assignment.substr(0, assignment.find('='));
    if (!name.starts_with("WEFT_") || std::ranges::find(known, name) != known.end()) continue;
    log.warn("{} is not a setting and has no effect{}", printable(name), suggestion(name, known));
    warned = true;
  }
}

}  // namespace

Settings::Settings(const Options& options) : values_(setting_table().size()) {
  const auto table = setting_table();
  const auto set = [&](std::size_t index, std::string_view text, std::string_view origin, Source source) {
    values_[index] = parse_setting(table[index], text, origin);
    values_[index].source = source;
  };
  for (const auto& [name, text] : explicit_settings(options)) {
    const std::size_t index = index_of(name);
    if (!text.empty()) set(index, text, fmt::format("the setting {}", table[index].name), Source::options);
  }
  for (std::size_t index = 0; index < table.size(); ++index) {
    if (values_[index].source == Source::options) continue;
    const std::string& variable = variables()[index];
    const char* const text = std::getenv(variable.c_str());
    if (text != nullptr && !trim(text).empty()) {
      set(index, text, variable, Source::environment);
    } else {
      values_[index] = defaults()[index];
    }
  }
  warn_of_unknown_variables(log());
}

const Settings::Value& Settings::operator[](std::string_view name) const { return values_[index_of(name)]; }

Duration Settings::duration(std::string_view name) const {
  return Duration(std::min<std::uint64_t>(number(name), forever.count()));
}

Log::Level Settings::log_level(std::string_view name) const {
  using enum Log::Level;
  return choice<Log::Level>(name, {{"off", off}, {"warn", warn}, {"info", info}, {"debug", debug}});
}

std::vector<std::string> Settings::list(std::string_view name) const { return split(text(name), ","); }

std::vector<std::uint16_t> Settings::ports(std::string_view name) const {
  return read_ports(text(name)).value_or(std::vector<std::uint16_t>());
}

}  // namespace weft

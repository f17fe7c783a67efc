// Implements Settings: merges Options, the environment and the defaults.
#include "base/settings.hpp"

#include <fcntl.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <cstdlib>
#include <ranges>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/text.hpp"
#include "base/warn_once.hpp"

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

// Kubernetes describes a service called "weft" or "weft-cache" to every pod with such variables.
bool describes_a_service(const char* assignment) {
  return std::ranges::any_of(
      std::array{"*_SERVICE_HOST=*", "*_SERVICE_PORT*=*", "*_PORT=*://*", "*_PORT_[0-9]*_[TUS][CD]*=*"},
      [&](const char* pattern) { return fnmatch(pattern, assignment, 0) == 0; });
}

void warn_of_unknown_variables(const Log& log) {
  static std::atomic<bool> warned = false;  // once for a process, not for each worker
  const std::vector<std::string>& known = variables();
  if (warned) return;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    const std::string_view name = assignment.substr(0, assignment.find('='));
    // The first line of an env file may bring a byte order mark along.
    const std::string_view meant = trim(name);
    const auto is_meant = [&](const std::string& each) { return boost::algorithm::iequals(each, meant); };
    if (!boost::algorithm::istarts_with(meant, "WEFT_") || std::ranges::find(known, name) != known.end()) continue;
    if (meant.starts_with("WEFT_") ? describes_a_service(*entry) : std::ranges::none_of(known, is_meant)) continue;
    log.warn("{} is not a setting and has no effect{}", printable(name), suggestion(meant, known));
    warned = true;
  }
}

// An env file's `NAME=""` may arrive with its quotes. Those of a secret count, as all its bytes do.
bool is_unset(const Setting& setting, std::string_view text) {
  return (setting.type == Setting::Type::secret ? trim(text) : unquote(text)).empty();
}

std::string read_secret(const std::string& path) {
  constexpr std::size_t longest = 4096;
  const auto refuse = [&](Errc code, std::string_view why) {
    fail(code, "the setting secret_file (WEFT_SECRET_FILE) is \"{}\": {}", printable(path), why);
  };
  const auto refuse_errno = [&](int error) {
    const Errc code = code_of_errno(error);
    refuse(code == Errc::unsupported ? Errc::invalid_argument : code, errno_text(error));
  };
  std::string bytes(longest + 1, '\0');
  // Opening a named pipe must not wait, since it holds off fork().
  const Fd file([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  if (!file) refuse_errno(errno);
  const ssize_t size = read(file.get(), bytes.data(), bytes.size());
  if (size < 0) refuse_errno(errno);
  bytes.resize(static_cast<std::size_t>(size));
  if (bytes.size() > longest) refuse(Errc::invalid_argument, "it is longer than 4KiB");
  if (trim(bytes).empty()) refuse(Errc::invalid_argument, "it is empty");
  return std::string(trim(bytes));
}

// Peers of every release derive their key from all of its bytes, so it cannot be tidied here.
void warn_of_untidy_secret(const Settings::Value& secret, const Log& log) {
  const std::string_view tidy = unquote(secret.text);
  const bool is_text = secret.source == Settings::Source::environment ||
                       std::ranges::all_of(tidy, [](unsigned char letter) { return std::isprint(letter) != 0; });
  if (tidy == secret.text || !is_text) return;
  static WarnOnce warn;
  warn(log, fmt::format("the secret (WEFT_SECRET) has {}, which count as part of it, so peers without them are "
                        "refused; remove them, or read a mounted secret with WEFT_SECRET_FILE",
                        trim(secret.text) == secret.text ? "quotes around it" : "a newline or blanks at an end"));
}

// A rank's launcher ends the job if a process or a host is lost, so a silent peer is only stopped, as by a debugger.
// And MPI lets any number of sends come before their receives.
constexpr std::pair<std::string_view, std::string_view> defaults_of_a_rank[] = {{"peer_timeout", "inf"},
                                                                                {"unexpected_growth", "yes"}};

// Slurm also sets its variables for a batch script or a shell, which is a step of one task.
bool is_launched_rank() {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  const char* const tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  return std::ranges::any_of(std::array{"PMIX_RANK", "PMI_RANK", "PMI_ID", "OMPI_COMM_WORLD_RANK"}, is_set) ||
         (tasks != nullptr && std::string_view(tasks) != "1");
}

bool lacks_port(std::string_view listen) {
  if (listen.ends_with(']')) return true;
  return listen.find(':') == std::string_view::npos && listen.find_first_not_of("0123456789") != std::string_view::npos;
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
    if (text != nullptr && !is_unset(table[index], text)) {
      set(index, text, variable, Source::environment);
    } else {
      values_[index] = defaults()[index];
    }
  }
  for (const auto& [name, text] : defaults_of_a_rank) {
    const std::size_t index = index_of(name);
    if (values_[index].source == Source::fallback && is_launched_rank())
      set(index, text, "the launcher", Source::fallback);
  }
  take_secret();
  if (!text("ports").empty() && lacks_port(text("listen"))) values_[index_of("listen")].text += ":0";
  warn_of_unknown_variables(log());
}

void Settings::take_secret() {
  Value& secret = values_[index_of("secret")];
  const Value& file = (*this)["secret_file"];
  if (file.text.empty() || file.source < secret.source) return warn_of_untidy_secret(secret, log());
  if (file.source == secret.source) {
    fail(Errc::invalid_argument, "give either secret (WEFT_SECRET) or secret_file (WEFT_SECRET_FILE), not both");
  }
  secret = {.text = read_secret(file.text), .source = file.source};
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

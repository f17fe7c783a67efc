// `weft run` has checked the settings with the full parser, which needs the C++ library, and has put them in canonical
// form. This reads that form, in any case and with blanks.
#include "sockets/options.hpp"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <utility>

#include "base/setting.hpp"
#include "sockets/log.hpp"

namespace weft::sockets {
namespace {

using Word = std::array<char, 16>;

// The only word of `text`, in lower case; empty if it has none.
std::optional<Word> read_word(const char* text) {
  Word word{};
  char more = 0;
  if (std::sscanf(text, "%15s %c", word.data(), &more) == 2) return std::nullopt;
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return word;
}

// The word's position among the setting's choices.
std::optional<std::uint64_t> read_choice(const Setting& setting, const char* text) {
  const std::optional<Word> word = read_word(text);
  std::string_view rest = setting.words;
  for (std::uint64_t position = 0; word && !rest.empty(); ++position) {
    const std::string_view choice(rest.begin(), std::ranges::find(rest, ' '));
    if (choice == word->data()) return position;
    rest.remove_prefix(std::min(choice.size() + 1, rest.size()));
  }
  return std::nullopt;
}

std::optional<std::uint64_t> read_number(const Setting& setting, const char* text) {
  constexpr std::pair<std::string_view, Nanoseconds> units[] = {{"", 1s},  {"ns", 1ns},   {"us", 1us}, {"ms", 1ms},
                                                                {"s", 1s}, {"min", 1min}, {"h", 1h}};
  char* end = nullptr;
  std::uint64_t number = std::strtoull(text, &end, 10);
  const std::optional<Word> word = read_word(end);
  if (end == text || !word || number > setting.max) return std::nullopt;
  if (setting.type == Setting::Type::duration) {
    const auto unit = std::ranges::find_if(units, [&](auto& each) { return each.first == word->data(); });
    if (unit == std::end(units) || __builtin_mul_overflow(number, unit->second.count(), &number)) return std::nullopt;
  } else if (word->front() != '\0') {
    return std::nullopt;
  }
  return number >= setting.min && number <= setting.max ? std::optional(number) : std::nullopt;
}

std::uint64_t value_of(std::string_view name, const char* variable) {
  const Setting& setting = *std::ranges::find(setting_table(), name, &Setting::name);
  const auto parse = setting.type == Setting::Type::choice ? read_choice : read_number;
  const char* const fallback = setting.fallback.data();  // NOLINT(bugprone-suspicious-stringview-data-usage): a literal
  if (const char* const text = std::getenv(variable); text != nullptr && *text != '\0') {
    if (const auto value = parse(setting, text)) return *value;
    log(LogLevel::warn, "%s is not understood, so %s is used; `weft config` says why", variable, fallback);
  }
  return *parse(setting, fallback);
}

}  // namespace

void read_options() {
  options.log = static_cast<LogLevel>(value_of("log", "WEFT_LOG"));
  options.upgrade_after = value_of("sockets_after", "WEFT_SOCKETS_AFTER");
  options.limit = value_of("sockets_limit", "WEFT_SOCKETS_LIMIT");
  options.spin = Nanoseconds(value_of("sockets_spin", "WEFT_SOCKETS_SPIN"));
  options.timeout = Nanoseconds(value_of("sockets_timeout", "WEFT_SOCKETS_TIMEOUT"));
  if (const char* const relay = std::getenv(relay_variable)) {
    int shared_memory = 1;
    std::sscanf(relay, "%u %d %63s", &options.relay_user, &shared_memory, options.relay_name.data());
    options.shared_memory = shared_memory != 0;
  }
}

}  // namespace weft::sockets

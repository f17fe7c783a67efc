// Parses the value of one setting, formats it in canonical form, and suggests names for typos. No state.
#include <fmt/format.h>

#include <algorithm>
#include <bitset>
#include <boost/algorithm/string/case_conv.hpp>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>
#include <ranges>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

using Type = Setting::Type;
constexpr std::uint64_t largest = std::numeric_limits<std::uint64_t>::max();

struct Unit {
  std::uint64_t factor;
  std::string_view name;
  std::string_view spellings;
};

// Largest first. Sizes are binary however they are spelt.
constexpr Unit size_units[] = {{1ULL << 40, "TiB", "t tb ti tib"},
                               {1ULL << 30, "GiB", "g gb gi gib"},
                               {1ULL << 20, "MiB", "m mb mi mib"},
                               {1ULL << 10, "KiB", "k kb ki kib"},
                               {1, "", "b byte bytes"}};
constexpr Unit time_units[] = {{86'400'000'000'000, "d", "d day days"},
                               {3'600'000'000'000, "h", "h hr hour hours"},
                               {60'000'000'000, "min", "m min mins minute minutes"},
                               {1'000'000'000, "s", "s sec secs second seconds"},
                               {1'000'000, "ms", "ms msec millisecond milliseconds"},
                               {1'000, "us", "us \u00b5s usec microsecond microseconds"},
                               {1, "ns", "ns nsec"}};

bool has_word(std::string_view words, std::string_view word) {
  const std::vector<std::string> all = split(words, " ");
  return std::ranges::find(all, word) != all.end();
}

std::string with_unit(std::uint64_t number, std::span<const Unit> units) {
  if (number == 0) return "0";
  const Unit& unit = *std::ranges::find_if(units, [&](const Unit& each) { return number % each.factor == 0; });
  return fmt::format("{}{}", number / unit.factor, unit.name);
}

std::string number_text(Type type, std::uint64_t number) {
  if (type == Type::count) return std::to_string(number);
  return type == Type::size ? with_unit(number, size_units) : with_unit(number, time_units);
}

std::optional<std::uint64_t> read_count(std::string_view text) {
  const bool hexadecimal = text.starts_with("0x");
  if (hexadecimal) text.remove_prefix(2);
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, hexadecimal ? 16 : 10);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

std::optional<std::uint64_t> read_quantity(std::string_view text, std::span<const Unit> units, std::string_view bare) {
  double amount = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), amount);
  std::string_view spelling = trim({end, text.data() + text.size()});
  if (spelling.empty()) spelling = bare;
  const auto unit = std::ranges::find_if(units, [&](const Unit& each) { return has_word(each.spellings, spelling); });
  if (error != std::errc() || unit == units.end()) return std::nullopt;
  amount = std::round(amount * static_cast<double>(unit->factor));
  return amount >= 0 && amount < 0x1p63 ? std::optional(static_cast<std::uint64_t>(amount)) : std::nullopt;
}

std::string ports_text(std::span<const std::uint16_t> ports) {
  std::vector<std::string> ranges;
  for (auto first = ports.begin(); first != ports.end();) {
    auto last = std::adjacent_find(first, ports.end(), [](int one, int next) { return next != one + 1; });
    if (last == ports.end()) --last;
    ranges.push_back(first == last ? std::to_string(*first) : fmt::format("{}-{}", *first, *last));
    first = last + 1;
  }
  return fmt::to_string(fmt::join(ranges, ","));
}

std::optional<Settings::Value> read_value(const Setting& setting, std::string_view typed) {
  const std::string plain = plain_text(typed);
  const std::string text = boost::algorithm::to_lower_copy(std::string(unquote(plain)));
  const bool is_word = has_word(setting.words, text);
  std::optional<std::uint64_t> number;
  switch (setting.type) {
    case Type::secret: return {{.text = std::string(typed)}};
    case Type::text: return {{.text = std::string(unquote(typed))}};
    case Type::list: return {{.text = fmt::format("{}", fmt::join(split(plain, ",; \""), ","))}};
    case Type::ports:
      if (const auto ports = read_ports(text)) return {{.text = ports_text(*ports)}};
      return std::nullopt;
    case Type::flag:
      if (has_word("yes y true on 1", text)) return {{.text = "yes", .number = 1}};
      if (has_word("no n false off 0", text)) return {{.text = "no", .number = 0}};
      return std::nullopt;
    case Type::choice:
      if (is_word) return {{.text = text}};
      return std::nullopt;
    case Type::count: number = read_count(text); break;
    case Type::size: number = read_quantity(text, size_units, "b"); break;
    case Type::duration: number = read_quantity(text, time_units, "s"); break;
  }
  if (is_word) return {{.text = text, .number = largest}};
  if (!number || *number < setting.min || *number > setting.max) return std::nullopt;
  return {{.text = number_text(setting.type, *number), .number = *number}};
}

// Damerau-Levenshtein distance, ignoring case: swapping two adjacent letters counts as one edit.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  const auto same = [&](std::size_t i, std::size_t j) {
    return std::tolower(static_cast<unsigned char>(from[i - 1])) == std::tolower(static_cast<unsigned char>(to[j - 1]));
  };
  std::vector<std::size_t> row(to.size() + 1), last(row.size()), before_last(row.size());
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= from.size(); ++i) {
    before_last = std::exchange(last, row);
    row[0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) row[j] = std::min(row[j], before_last[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string Setting::variable() const { return "WEFT_" + boost::algorithm::to_upper_copy(std::string(name)); }

std::string_view Setting::type_name() const {
  switch (type) {
    case Type::flag: return "flag";
    case Type::count: return "count";
    case Type::size: return "size";
    case Type::duration: return "duration";
    case Type::choice: return "choice";
    case Type::list: return "list";
    case Type::ports: return "port list";
    case Type::text: return "text";
    case Type::secret: return "secret";
  }
  return "";
}

std::string Setting::range() const {
  const std::string choices = fmt::format("{}", fmt::join(split(words, " "), ", "));
  switch (type) {
    case Type::flag: return "yes or no";
    case Type::choice: return "one of " + choices;
    case Type::list: return "names separated by commas";
    case Type::ports: return "ports from 1 to 65535 and ranges of them, as 7400-7409,7500";
    case Type::text:
    case Type::secret: return "any text";
    default:
      return fmt::format("{} to {}{}{}", number_text(type, min), number_text(type, max), words.empty() ? "" : ", or ",
                         choices);
  }
}

Settings::Value parse_setting(const Setting& setting, std::string_view text, std::string_view origin) {
  std::optional<Settings::Value> value = read_value(setting, text);
  if (!value) {
    fail(Errc::invalid_argument, "{}: \"{}\" is not a {} that it accepts; give {}", origin, printable(text),
         setting.type_name(), setting.range());
  }
  return std::move(*value);
}

std::optional<std::vector<std::uint16_t>> read_ports(std::string_view text) {
  constexpr std::size_t highest = std::numeric_limits<std::uint16_t>::max();
  std::vector<std::uint16_t> ports;
  std::bitset<highest + 1> seen;
  // Firewalls write a range with a hyphen or a colon.
  const std::vector<std::string> words = split(text, ",; \"", "-:");
  const auto joins = [&](std::size_t at) { return at < words.size() && (words[at] == "-" || words[at] == ":"); };
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::uint64_t first = read_count(words[at]).value_or(0);
    if (joins(at + 1)) at += 2;
    const std::uint64_t last = at < words.size() ? read_count(words[at]).value_or(0) : 0;
    if (first == 0 || last < first || last > highest) return std::nullopt;
    for (std::size_t port = first; port <= last; ++port) {
      if (!seen[port]) ports.push_back(static_cast<std::uint16_t>(port));
      seen[port] = true;
    }
  }
  return ports;
}

std::string size_text(std::uint64_t bytes) { return number_text(Type::size, bytes); }

std::string duration_text(Duration duration) {
  return duration == forever ? "inf" : number_text(Type::duration, static_cast<std::uint64_t>(duration.count()));
}

std::string suggestion(std::string_view typed, std::span<const std::string> names) {
  const auto distance = [&](const std::string& name) { return edit_distance(typed, name); };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  if (nearest == names.end() || distance(*nearest) > std::max<std::size_t>(2, nearest->size() / 3)) return "";
  return fmt::format("; did you mean {}?", *nearest);
}

}  // namespace weft

// Settings: one table behind the environment, Options, `weft config` and the settings page of the docs.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/setting.hpp"
#include "weft/values.hpp"

namespace weft {

// The value of every setting, checked. Asking for a name that is not in the table is a bug, and throws.
class Settings {
 public:
  enum class Source : std::uint8_t { fallback, environment, options };

  struct Value {
    std::string text;          // in canonical form
    std::uint64_t number = 0;  // of a flag, count, size or duration; "auto" and "inf" give UINT64_MAX
    Source source = Source::fallback;
  };

  // Options take precedence over the environment, and the environment over the defaults. A bad value, or an unknown
  // name in `options`, throws Error. An unknown WEFT_* variable only causes a warning, since a newer release may know
  // it.
  explicit Settings(const Options& options = {});

  const Value& operator[](std::string_view name) const;
  const std::string& text(std::string_view name) const { return (*this)[name].text; }
  std::uint64_t number(std::string_view name) const { return (*this)[name].number; }
  std::uint64_t number_or(std::string_view name, std::uint64_t if_auto) const {
    return text(name) == "auto" ? if_auto : number(name);
  }
  bool flag(std::string_view name) const { return number(name) != 0; }
  Duration duration(std::string_view name) const;  // `forever` for "inf"
  std::vector<std::string> list(std::string_view name) const;
  std::vector<std::uint16_t> ports(std::string_view name) const;  // in the order given; empty if it is unset
  // Translates the word of a choice setting. `meanings` must list every word that the setting accepts.
  template <class T>
  T choice(std::string_view name, std::initializer_list<std::pair<std::string_view, T>> meanings) const {
    const std::string& chosen = text(name);
    for (const auto& [word, meaning] : meanings) {
      if (word == chosen) return meaning;
    }
    fail(Errc::unsupported, "the setting {} accepts \"{}\", but nothing implements it", name, chosen);
  }
  Log::Level log_level(std::string_view name) const;
  Log log() const { return Log(log_level("log")); }

 private:
  void take_secret();

  std::vector<Value> values_;  // in the table's order
};

// Parses `text`, ignoring case, and spaces and quotes around it. Throws Error that names `origin` and the accepted
// range.
Settings::Value parse_setting(const Setting& setting, std::string_view text, std::string_view origin);

// Every port of "7400-7409,7500", once. Nothing if the text is malformed.
std::optional<std::vector<std::uint16_t>> read_ports(std::string_view text);

// The shortest exact text for a size or a duration: "64KiB", "1500ms".
std::string size_text(std::uint64_t bytes);
std::string duration_text(Duration duration);

// "; did you mean NAME?" if one of `names` is close to `typed`, else nothing.
std::string suggestion(std::string_view typed, std::span<const std::string> names);

}  // namespace weft

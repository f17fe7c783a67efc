// The one table of settings. It is constant data, so the socket library can hold it without the C++ library.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>

namespace weft {

struct Setting {
  enum class Type : std::uint8_t {
    flag,      // yes or no
    count,     // a whole number, decimal or 0x hexadecimal
    size,      // bytes, with an optional binary unit
    duration,  // with a unit; kept in nanoseconds
    choice,    // one of `words`
    list,      // names separated by commas
    ports,     // port numbers and ranges of them, separated by commas
    text,
    secret,  // text that is never shown
  };

  std::string_view name;  // lower case; its variable is WEFT_ and the name in upper case
  Type type;
  std::string_view fallback;  // the default, as a user would type it
  std::string_view help;
  std::uint64_t min = 0;
  std::uint64_t max = std::numeric_limits<std::uint64_t>::max();
  std::string_view words{};  // separated by spaces: the choices, or what may stand for a number ("auto", "inf")

  std::string variable() const;
  std::string_view type_name() const;
  std::string range() const;  // the accepted values, for messages
};

std::span<const Setting> setting_table();

}  // namespace weft

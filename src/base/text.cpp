// Implements text.hpp. All text is taken for UTF-8.
#include "base/text.hpp"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

namespace weft {
namespace {

constexpr std::string_view blanks[] = {" ",      "\t",     "\r",     "\n",     "\v",     "\f",    "\u00a0",
                                       "\u2009", "\u200b", "\u202f", "\u2060", "\u3000", "\ufeff"};
constexpr std::string_view dashes[] = {"\u2010", "\u2011", "\u2013", "\u2014", "\u2212"};

struct Quotes {
  std::string_view open, close;
};
constexpr Quotes quotes[] = {{"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};

}  // namespace

std::string_view trim(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : blanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string_view unquote(std::string_view text) {
  const auto encloses = [&](const Quotes& pair) {
    return text.starts_with(pair.open) && text.substr(pair.open.size()).ends_with(pair.close);
  };
  for (;;) {
    text = trim(text);
    const Quotes* const pair = std::ranges::find_if(quotes, encloses);
    if (pair == std::end(quotes)) return text;
    text.remove_prefix(pair->open.size());
    text.remove_suffix(pair->close.size());
  }
}

std::string plain_text(std::string_view text) {
  std::string plain(text);
  const auto replace = [&](std::string_view from, std::string_view to) {
    if (from != to && plain.find(from) != std::string::npos) boost::algorithm::replace_all(plain, from, to);
  };
  for (const std::string_view blank : blanks) replace(blank, " ");
  for (const std::string_view dash : dashes) replace(dash, "-");
  for (const Quotes& pair : quotes) {
    replace(pair.open, "\"");
    replace(pair.close, "\"");
  }
  return plain;
}

}  // namespace weft

// Trimming and splitting text.
#pragma once

#include <boost/tokenizer.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

inline std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

// The non-empty words between any of `separators`. Each of `marks` also ends a word, and is a word itself.
inline std::vector<std::string> split(std::string_view text, const char* separators, const char* marks = "") {
  using Separator = boost::char_separator<char>;
  const boost::tokenizer<Separator, std::string_view::const_iterator> words(text, Separator(separators, marks));
  return {words.begin(), words.end()};
}

}  // namespace weft

// Trimming, splitting and copying text, as people type and paste it.
#pragma once

#include <boost/tokenizer.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// Removes blanks at both ends, and those that cannot be seen: a byte order mark, no-break and zero-width spaces.
std::string_view trim(std::string_view text);

// The same, and the quotes around the whole text, which some readers of env files keep.
std::string_view unquote(std::string_view text);

// Replaces a word processor's spaces, quotes and dashes with those of ASCII.
std::string plain_text(std::string_view text);

// Copies what fits, with a terminating zero.
inline void copy_text(std::string_view text, char* buffer, std::size_t room) {
  if (room != 0) buffer[text.copy(buffer, room - 1)] = '\0';
}

// The non-empty words between any of `separators`. Each of `marks` also ends a word, and is a word itself.
inline std::vector<std::string> split(std::string_view text, const char* separators, const char* marks = "") {
  using Separator = boost::char_separator<char>;
  const boost::tokenizer<Separator, std::string_view::const_iterator> words(text, Separator(separators, marks));
  return {words.begin(), words.end()};
}

}  // namespace weft

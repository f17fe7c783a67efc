// Bytes written out, for fixtures.
#pragma once

#include <boost/algorithm/hex.hpp>
#include <boost/algorithm/string/erase.hpp>
#include <string>

namespace weft::test {

// "01 ff" gives two bytes.
inline std::string hex(const std::string& digits) {
  return boost::algorithm::unhex(boost::erase_all_copy(digits, " "));
}

}  // namespace weft::test

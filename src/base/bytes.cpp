// Implements the parts of bytes.hpp that are not inline.
#include "base/bytes.hpp"

#include <unistd.h>

namespace weft {

void fill_random(Span bytes) {
  if (getentropy(bytes.data(), bytes.size()) != 0) fail_errno("getrandom");
}

Writer& Writer::raw(ConstSpan bytes) {
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  return *this;
}

std::string Reader::text() {
  const ConstSpan bytes = blob();
  return printable({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace weft

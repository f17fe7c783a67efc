// How a wrapper is declared. Each is a function of this namespace whose symbol is libc's, so that it need not repeat
// the attributes and parameter names of libc's own declaration.
#pragma once

#include "sockets/libc.hpp"

#define WEFT_WRAPPER(result, name, parameters)                                   \
  [[gnu::visibility("default")]] result name parameters asm(#name); /* NOLINT */ \
  result name parameters

// A second symbol for a wrapper of the same file.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declarator
#define WEFT_TWIN(twin, name) [[gnu::visibility("default"), gnu::alias(#name)]] decltype(name) twin asm(#twin)

extern "C" [[noreturn]] void __chk_fail();

namespace weft::sockets::wrap {

// What a fortified twin does first.
inline void check_room(std::size_t needed, std::size_t room) {
  if (needed > room) __chk_fail();
}

}  // namespace weft::sockets::wrap

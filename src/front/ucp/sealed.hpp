// The form of the addresses and keys that a program carries to its peers. UCP is given these with no length, so each
// delimits itself, and one of another library or a damaged one is found out. docs/wire.md has the format. No state.
#pragma once

#include "base/bytes.hpp"

namespace weft::ucp {

enum class Sealed : char { address = 'A', key = 'K' };

// The caller gives the result to std::free(). Zeros follow it, up to `room` bytes in all.
Span seal(Sealed kind, ConstSpan body, std::size_t room = 0);
// Returns the body, or refuses. It reads no further than the first byte that is not Weft's.
ConstSpan unseal(Sealed kind, const void* sealed);

}  // namespace weft::ucp

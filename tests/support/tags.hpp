// For tests to which the numbers do not matter.
#pragma once

#include "weft/values.hpp"

namespace weft::test {

inline constexpr Tag tag{1};
inline constexpr Tag other_tag{2};
inline constexpr HandlerId handler{7};

}  // namespace weft::test
